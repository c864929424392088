"""The evaluate stage and the report, on real models."""

import datetime as dt
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import mlcore
from mlcore.config import Pipeline
from mlcore.config.features import Feature
from mlcore.config.loading import with_overrides
from mlcore.learners.labelled import labelled
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.records.evaluation import Evaluation
from mlcore.registry.log import Registry
from mlcore.runs.run import Run
from mlcore.serving.predictor import load_model
from mlcore.storage import locate
from mlcore.storage.workspace import Workspace

pytestmark = pytest.mark.usefixtures("models_loaded_once")

FIRST_DAY, DAY = dt.date(2024, 5, 1), dt.date(2024, 5, 4)
MODULE = """
def metrics():
    return {"brier": lambda targets, predictions, weights: ((targets - predictions) ** 2).mean()}
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("gate"), np.random.default_rng(0)
    for day in pd.date_range(FIRST_DAY, DAY).date:
        x, z = rng.normal(size=(2, 600))
        # An untrained network cannot get a product right by luck.
        y = x * z + rng.normal(size=600) / 8 > 0
        rows = {
            "x": x,
            "z": z,
            "y": y.astype(int),
            "shop": rng.choice(["<north>", "south"], 600),
            "w": rng.integers(1, 4, 600),
        }
        pd.DataFrame(rows).to_csv(folder / f"{day}.csv", index=False)
    (folder / "own.py").write_text(MODULE)
    settings = {
        "name": "gate",
        "task": "binary",
        "label": "y",
        "features": {"x": "number", "z": "number"},
        "weight": "w",
        "threshold": {"recall": 0.6},
        "data": {"path": "{date}.csv"},
        "model": {"type": "network"},  # Trees would learn under the settings of `untrained`.
        "train": {"epochs": 6, "refit": False},
        "gate": {"slices": ["shop"], "max": {"brier": 0.5}},
        "module_file": "own.py",
    }
    return Pipeline.model_validate(settings, context={"folder": folder})


@pytest.fixture(scope="module")
def live(config):
    return mlcore.run(config, date=DAY)


@pytest.fixture(scope="module")
def untrained(config, live):
    """Settings under which the model learns nothing: a limit of one step, and too small a step to matter."""
    return with_overrides(config, {"train.max_steps": 1, "train.learning_rate": 1e-9})


def run_of(result):
    return Run.open(str(Path(result.report_path).parent))


def evaluated(config, **options):
    run = plan(config, DAY, **options)
    run_stage(run, "evaluate")
    return run.output("evaluate", Evaluation).value


def test_the_metrics_are_the_exported_models_on_the_weighted_test_rows(live):
    (rows,) = labelled(run_of(live), "test")
    scores = load_model(locate(live.model_path)).predict(rows)["probability"]
    expected = roc_auc_score(rows["y"].to_numpy() == "1", scores, sample_weight=rows["w"].to_numpy())
    assert live.status == "live"
    assert live.metrics["auc"] == pytest.approx(expected)
    assert live.metrics["recall"] == pytest.approx(0.6, abs=0.12)
    assert 0 < live.metrics["brier"] < 0.25


def test_the_sample_request_holds_the_models_inputs_alone(live):
    (instance,) = json.loads(run_of(live).output("evaluate", Evaluation).value.request)["instances"]
    assert list(instance) == ["x", "z"]


def test_an_unchanged_rerun_is_not_compared_with_itself(config, live):
    again = mlcore.run(config, date=DAY)
    assert (again.version, again.baseline, again.stages["evaluate"].cached) == (live.version, None, True)


def test_a_worse_model_is_rejected_and_its_report_says_why(untrained, live):
    result = mlcore.run(untrained, date=DAY)
    assert (result.status, result.baseline) == ("rejected", live.version)
    page = Path(result.report_path).read_text()
    assert f"is worse than version {live.version}" in page
    assert "&lt;north&gt;" in page and "<north>" not in page


def test_a_skipped_gate_is_recorded(untrained):
    evaluation = evaluated(untrained, skip_gate=True)
    assert (evaluation.passed, evaluation.gate_skipped) == (True, True)


def test_days_that_the_baseline_trained_on_are_not_compared(config, live):
    evaluation = evaluated(with_overrides(config, {"split": {"eval": 0.1, "test": 0.2}}))
    # The baseline trained on two of the four days.
    assert evaluation.compared_rows == pytest.approx(evaluation.rows / 2, rel=0.2)
    assert f"because version {live.version} has trained on them" in evaluation.notes[0]


def test_a_baseline_whose_files_are_gone_is_met_by_its_recorded_score(untrained, live, tmp_path):
    shutil.copytree(untrained.root, tmp_path / "store")
    moved = with_overrides(untrained, {"root": str(tmp_path / "store"), "gate.beat_trivial": False})
    workspace = Workspace.of(moved)
    (workspace.home / Registry(workspace).state().versions[live.version].model).delete()
    workspace.serving.delete()
    evaluation = evaluated(moved)
    assert not evaluation.passed
    assert f"its files are gone. The model is worse than version {live.version}'s recorded score" in evaluation.reason


def test_the_live_model_still_gets_a_feature_that_was_removed_and_one_that_was_retyped(untrained, live):
    evaluation = evaluated(untrained.model_copy(update={"features": {"z": Feature(type="category")}}))
    assert (evaluation.passed, evaluation.compared_rows) == (False, evaluation.rows)
    assert evaluation.comparisons[0].other == pytest.approx(live.metrics["auc"])
    assert "--skip-gate" in evaluation.reason
