"""On a large table the default model builds on last night's, while nothing calls for a fresh start."""

import datetime as dt
from dataclasses import replace

import pytest

import mlcore
from mlcore.config import load_config
from mlcore.learners.from_run import dataset_of, warm_start_of
from mlcore.pipeline.stages import train
from mlcore.pipeline.stages.plan import plan
from mlcore.records.training import Trained
from tests.pipelines import LAST_DAY, NEXT_DAY, days_ago, run_to, sales, write_day


@pytest.fixture
def project(cached_project, tmp_path, monkeypatch):
    """With a version for LAST_DAY, whose 600 training rows count as many."""
    monkeypatch.setattr(train, "LARGE_TABLE_ROWS", 600)
    file = cached_project(tmp_path)
    return file, mlcore.run(file, LAST_DAY, skip_gate=True).version


def test_the_next_night_continues_the_held_out_model_and_a_rerun_finds_its_outputs(project):
    file, first = project
    run = run_to(file, "publish", date=NEXT_DAY, skip_gate=True)
    assert run.result().base_model == first
    # Last night's refit has seen LAST_DAY, which is tonight's eval day.
    assert [each.days for each in run.output("train", Trained).value.trained_rows] == [[(days_ago(4), days_ago(1))]]
    # A blend's trees have a record of their own, which lists no rows.
    init = warm_start_of(run)[0]
    of_trees = replace(init, model=replace(init.model, record=init.model.record.members["trees"]))
    assert [file.days[0] for file in of_trees.divided(dataset_of(run, "train"))[1]] == [days_ago(1)]
    assert run.result().metrics["auc"] > 0.95
    assert run_to(file, "train", date=NEXT_DAY).stage("train").cached


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["train.warm_start=false"], ""),
        (["transform.max_age_days=0"], ""),
        (["train.learning_rate=0.1"], "The settings or the code have changed"),
    ],
)
def test_it_can_be_switched_off_and_a_new_setting_starts_afresh(project, overrides, reason):
    planned = plan(load_config(project[0], overrides), NEXT_DAY).plan
    assert planned.base_model is None
    assert reason in planned.base_reason


def test_a_small_table_starts_afresh(project, monkeypatch):
    monkeypatch.setattr(train, "LARGE_TABLE_ROWS", 601)
    assert plan(load_config(project[0]), NEXT_DAY).plan.base_model is None


def test_a_new_analysis_starts_afresh(project):
    file, first = project
    days = [NEXT_DAY + dt.timedelta(days=each) for each in range(3)]
    for day in days:
        write_day(file.parent, day, sales(day).replace("red", "amber"))
    run = run_to(file, "transform", "validate.drift=false", date=days[-1])
    assert run.plan.base_model == first
    assert warm_start_of(run) == (None, f"Cold start, not from version {first}: the window has been analysed again.")
