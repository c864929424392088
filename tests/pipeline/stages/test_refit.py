"""`train.refit`, through the real stages."""

import logging
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mlcore
from mlcore.config import load_config
from mlcore.config.loading import with_overrides
from mlcore.errors import MlcoreError
from mlcore.learners.checkpoints import Checkpoints
from mlcore.learners.trained_on import seen_test_rows
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.commands.intervene import rollback
from mlcore.pipeline.commands.score import explain, score_model
from mlcore.pipeline.stages.plan import draft_plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.records.data import last_day_of
from mlcore.records.evaluation import Evaluation
from mlcore.records.training import Exported, Refitted
from mlcore.registry.log import Registry
from mlcore.runs.run import Run
from mlcore.serving.predictor import load_model
from mlcore.storage import locate
from tests.pipelines import BRIEF_TRAINING, LAST_DAY, days_ago, run_to, sales, write_day, write_project

pytestmark = pytest.mark.usefixtures("models_loaded_once")


def with_a_new_colour(day):
    """From the eval day of the first night on, a third of the rows are purple, and always sell."""
    rows = sales(day)
    if day >= days_ago(2):
        rows.loc[::3, ["colour", "sold"]] = "purple", 1
    return rows


def run_of(result):
    return Run.open(str(Path(result.report_path).parent))


def chance_of_small_purple(model):
    return load_model(model).outputs(pa.table({"size": [38.0], "colour": ["purple"]}))[0, 1]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    settings = {"model": {"type": "auto", "hidden_units": [8]}, "train": BRIEF_TRAINING, "threshold": {"recall": 0.8}}
    settings["validate"] = {"drift": False}  # The new colour would stop the run.
    return write_project(tmp_path_factory.mktemp("refit"), with_a_new_colour, days=7, **settings)


@pytest.fixture(scope="module")
def first(project):
    return mlcore.run(load_config(project), date=days_ago(1))


def test_the_served_model_knows_the_last_days_and_the_held_out_one_does_not(first):
    assert (first.status, first.trained_through) == ("live", days_ago(1))
    assert chance_of_small_purple(locate(first.model_path)) > 0.5
    assert chance_of_small_purple(run_of(first).output("export", Exported).files / "model") < 0.3
    assert f"<dt>Trained through</dt><dd>{days_ago(1)}" in Path(first.report_path).read_text()


def test_a_rejected_model_is_not_refitted_until_it_passes(project, first, tmp_path):
    shutil.copytree(project.parent / ".mlcore/shop/outputs", tmp_path / "shop/outputs")
    config = load_config(project, [f"root={tmp_path}", "gate.min.auc=1.1"])
    rejected = mlcore.run(config, date=days_ago(1))
    assert (rejected.status, rejected.trained_through, "refit" in rejected.stages) == ("rejected", days_ago(3), False)
    forced = mlcore.run(config, date=days_ago(1), skip_gate=True)
    assert (forced.status, forced.version, forced.trained_through) == ("live", rejected.version, days_ago(1))
    assert chance_of_small_purple(locate(forced.model_path)) > 0.5
    # Rejected again, the live version keeps the model that it serves.
    assert mlcore.run(config, date=days_ago(1)).trained_through == days_ago(1)


def test_a_model_refitted_on_labels_that_were_corrected_during_the_run_is_not_served(project, first, tmp_path):
    shutil.copytree(project.parent, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".mlcore"))
    shutil.copytree(project.parent / ".mlcore/shop/outputs", tmp_path / ".mlcore/shop/outputs")
    run = run_to(tmp_path / "pipeline.yaml", "refit", date=days_ago(1), skip_gate=True)
    rows = with_a_new_colour(days_ago(1))
    write_day(tmp_path, days_ago(1), rows.assign(sold=rows.sold.mask(rows.colour == "purple", 0)))
    with pytest.raises(MlcoreError, match="refitted model does not suit the new ones"):
        run_stage(run, "publish")
    assert Registry(run.workspace).state().live is None


def test_the_splits_are_scored_with_the_model_that_has_not_seen_them(project, first):
    scores = score_model(load_config(project), first.version, None, None, ["test"])
    assert scores.sets["test"].metrics == pytest.approx(first.metrics)


def test_importance_is_that_of_the_model_that_has_not_seen_the_test_rows(project, first, monkeypatch):
    loading = mock.Mock(wraps=load_model)
    monkeypatch.setattr("mlcore.serving.predictor.load_model", loading)
    found = explain(load_config(project), first.version, rows=1000)
    held_out = run_of(first).output("export", Exported).files / "model"
    assert [call.args[0].url for call in loading.call_args_list] == [held_out.url]
    assert (found.rows, next(iter(found.importance))) == (200, "size")


def test_every_test_row_is_known_to_the_refitted_model_and_none_to_the_held_out_one(first):
    run = run_of(first)
    version = Registry(run.workspace).state().versions[first.version]
    assert seen_test_rows(run, version, version.trained_rows) == (200, 200)
    assert seen_test_rows(run, version, version.held_out.trained_rows) == (0, 200)


def test_the_gate_compares_held_out_models_and_a_rollback_serves_the_refitted_one_again(project, first):
    config = load_config(
        project, ["retention.days=0", "retention.work_days=0", "split.test_days=2", "model.type=trees"]
    )
    collect(config)
    second = mlcore.run(config, date=LAST_DAY, skip_gate=True)
    evaluation = run_of(second).output("evaluate", Evaluation).value
    # The first version's served model has trained on one of these two days.
    assert (evaluation.baseline, evaluation.compared_rows) == (first.version, 400)
    collect(config)
    assert rollback(config).live == first.version
    assert chance_of_small_purple(locate(first.model_path)) > 0.5
    assert mlcore.run(with_overrides(config, ["train.refit=false"]), LAST_DAY, skip_gate=True).status == "withdrawn"


@pytest.mark.parametrize(
    ("overrides", "refits"),
    [
        ([], True),
        (["model.type=trees"], True),
        (["train.refit=false"], False),
        (["model.type=network"], False),
        (["model.type=network", "train.refit=true"], True),
        (["split.test=0.2"], True),
        (["data.eval_path=data/2024-03-01/sales.csv", "data.test_path=data/2024-03-02/sales.csv"], False),
    ],
)
def test_it_is_on_for_trees_and_blends_where_it_adds_rows(project, overrides, refits):
    assert draft_plan(load_config(project, overrides), LAST_DAY).refits == refits


def test_a_forecasts_refit_resumes_after_a_kill(tmp_path, monkeypatch, caplog):
    def rows_of(day):
        times = pd.date_range(day, periods=24, freq="60min")
        noise = np.random.default_rng(day.toordinal()).normal(0, 0.3, 24)
        return pd.DataFrame({"time": times, "load": np.sin(np.arange(24) / 24 * 2 * np.pi) + noise})

    settings = {
        "task": "forecast",
        "label": "load",
        "features": {"time": "timestamp"},
        "forecast": {"input_window": 6, "horizon": 2},
        "model": {"type": "gru", "hidden_units": [8]},
        "train": {"epochs": 8, "checkpoint_steps": 2, "early_stopping": False, "refit": True},
    }
    run, commit = run_to(write_project(tmp_path, rows_of, **settings), "evaluate", skip_gate=True), Checkpoints.commit

    def commit_and_die(*arguments, **fields):
        commit(*arguments, **fields)
        raise MlcoreError("killed")

    with monkeypatch.context() as patch, pytest.raises(MlcoreError, match="killed"):
        patch.setattr(Checkpoints, "commit", commit_and_die)
        run_stage(run, "refit")
    with caplog.at_level(logging.INFO, "mlcore"):
        run_stage(run, "refit")
    assert "resuming at step 2" in caplog.text
    refitted = run.output("refit", Refitted).value
    assert (refitted.fault, last_day_of(refitted.trained_rows)) == (None, LAST_DAY)
