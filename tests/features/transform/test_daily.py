"""Nights that keep an earlier analysis."""

import datetime as dt
import shutil

import numpy as np
import pyarrow as pa
import pytest

from mlcore.config import load_config
from mlcore.data.columns.vocabulary import read_vocabulary
from mlcore.features.transform.files import place_of, read_lanes
from mlcore.learners import learner_of
from mlcore.learners.trained_on import lineage_digests, run_digests
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.stages.plan import plan
from mlcore.records.training import Transformed
from mlcore.registry.lineage import find_stale
from mlcore.storage import locate
from tests.pipelines import LAST_DAY, days_ago, network_project, run_to, sales, write_day

FIRST, SECOND = days_ago(2), days_ago(1)
OLDEST = days_ago(6)
"""The first night trained on it, and it has left the window of the second."""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("daily")
    project = network_project(folder / "project", days=8, train={"max_steps": 40, "learning_rate": 0.03})
    runs = [run_to(project, "publish", date=date, skip_gate=True) for date in (FIRST, SECOND)]
    shutil.copytree(folder / "project", folder / "copy")
    return project, runs


@pytest.fixture
def project(written):
    shutil.rmtree(written[0].parent)
    shutil.copytree(written[0].parent.with_name("copy"), written[0].parent)
    return written[0]


def transformed(run):
    return run.output("transform", Transformed)


def places(run):
    output = transformed(run)
    return {place_of(file, output.files).url for files in output.value.files.values() for file in files}


def rows(run, split):
    return pa.concat_tables(learner_of(run.plan).preprocessor.rows(run, split))


def test_the_next_night_transforms_only_its_new_day(written, project):
    first, second = written[1]
    assert transformed(second).value.choice.reason == f"Kept the analysis of {FIRST}."
    assert f"Kept the analysis of {FIRST}." in second.report.read_bytes().decode()
    assert len(places(second) - places(first)) == 1
    anew = run_to(project, "transform", "transform.max_age_days=0", date=SECOND)
    assert not places(anew) & places(second)
    for split in ("train", "eval", "test"):
        assert rows(second, split)["sold"] == rows(anew, split)["sold"]


def test_every_process_writes_a_days_columns_in_one_order(written, project):
    for url in places(written[1][1]):
        names = [name for name in read_lanes(locate(url), [0]).column_names if not name.startswith("_")]
        assert len(names) > 3
        assert names == sorted(names)


def test_a_backfill_sees_no_later_analysis_and_changes_no_rerun(written, project):
    earlier = run_to(project, "publish", date=days_ago(3), skip_gate=True)
    assert transformed(earlier).value.choice.analysis.date == days_ago(3)
    for run in written[1]:
        again = run_to(project, "transform", date=run.plan.date).stage("transform")
        assert (again.key, again.cached) == (run.stage("transform").key, True)


def test_a_new_value_is_learned_once_its_day_is_trained_on(project):
    day = sales(days_ago(2))
    write_day(project.parent, days_ago(2), day.assign(colour=[*["amber"] * 8, *day.colour[8:]]))
    output = transformed(run_to(project, "transform"))
    assert "values of 'colour' are unknown" in output.value.choice.reason
    assert b"0:amber" in read_vocabulary(output.files / "graph", "categories")


def test_a_refit_takes_the_stored_examples_of_every_split(written, project):
    second = written[1][1]
    refit, own = learner_of(second.plan).preprocessor.transform_for_refit(second), transformed(second)
    assert {place_of(file, refit.files).url for file in refit.value.files["train"]} == places(second)
    assert (refit.files, refit.value.label, refit.value.rule.has_eval) == (own.files, own.value.label, False)
    assert refit.value.trained_rows.days == [(days_ago(5), SECOND)]
    assert refit.value.files["eval"] == own.value.files["eval"], "A fitted threshold is carried over on these."


def test_a_refit_learns_a_value_that_only_the_held_out_days_have(project):
    day = sales(LAST_DAY)
    write_day(project.parent, LAST_DAY, day.assign(colour=[*["amber"] * 8, *day.colour[8:]]))
    run = run_to(project, "transform")
    refit = learner_of(run.plan).preprocessor.transform_for_refit(run)
    knows = [b"0:amber" in read_vocabulary(each.files / "graph", "categories") for each in (transformed(run), refit)]
    assert (knows, refit.value.rows["train"]) == ([False, True], 1000)


def test_a_correction_outside_the_window_reaches_the_nights_that_kept_its_analysis(project):
    write_day(project.parent, OLDEST, sales(OLDEST, 150))
    config = load_config(project)
    assert [(each.date, each.inherited) for each in find_stale(config).stale] == [(FIRST, False), (SECOND, True)]
    for date in (SECOND, LAST_DAY):
        planned = plan(config, date).plan
        assert planned.analysis is None
        assert f"the files of {OLDEST} have changed" in planned.analysis_reason


@pytest.mark.parametrize(
    ("change", "reason"), [("transform.max_age_days=1", "older than"), ("data.window_days=6", "settings have changed")]
)
def test_the_plan_says_why_it_offers_no_analysis(project, change, reason):
    planned = plan(load_config(project, [change]), LAST_DAY).plan
    assert planned.analysis is None
    assert reason in planned.analysis_reason


def test_gc_frees_the_examples_that_no_whole_output_lists_and_a_rerun_makes_them_again(written, project):
    first, second = written[1]
    wanted, stored = places(second), first.workspace.home / "outputs/examples"
    collect(first.config, now=dt.datetime.now(dt.UTC) + dt.timedelta(days=10))
    assert {each.url for each in stored.files() if each.url.endswith(".arrow")} == wanted
    assert first.find("transform", Transformed) is None
    assert rows(run_to(project, "transform", date=FIRST), "train").num_rows == 600


def test_a_warm_night_digests_its_new_day_and_inherits_the_rest(written, project):
    run = run_to(project, "train", "train.warm_start=true")
    expected = np.union1d(run_digests(run).digests, run_digests(written[1][1]).digests)
    np.testing.assert_array_equal(lineage_digests(run).digests, expected)
