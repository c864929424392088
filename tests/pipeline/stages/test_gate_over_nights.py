"""What the gate has to remember from one night to the next, on real models."""

import datetime as dt

import numpy as np
import pandas as pd

import mlcore
from mlcore.config import Pipeline
from mlcore.config.loading import with_overrides
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.stages.plan import draft_plan
from mlcore.records.evaluation import DIGESTS_FILE


def night(number):
    return dt.date(2024, 1, number)


def pipeline(folder, **data):
    settings = {
        "name": "p",
        "task": "binary",
        "label": "y",
        "features": {"a": "number", "b": "number"},
        "data": {"path": "train.csv", **data},
        "model": {"type": "network", "hidden_units": [4]},
        "train": {"max_steps": 100, "learning_rate": 0.03},
    }
    return Pipeline.model_validate(settings, context={"folder": folder})


def rows(seed, degrees=0):
    rng, angle = np.random.default_rng(seed), np.radians(degrees)
    a, b = rng.normal(size=(2, 3000))
    return pd.DataFrame({"a": a, "b": b, "y": rng.logistic(size=3000) < 4 * (np.cos(angle) * a + np.sin(angle) * b)})


def test_small_losses_do_not_add_up_even_after_a_clean_up(tmp_path):
    config = pipeline(tmp_path, test_path="test.csv")
    config = with_overrides(config, {"gate.tolerance": 0.04, "retention.days": 0, "retention.work_days": 0})
    rows(0).to_csv(tmp_path / "test.csv", index=False)
    results = []
    for number, degrees in enumerate([0, 12, 19, 29], 1):
        rows(1, degrees).to_csv(tmp_path / "train.csv", index=False)
        results.append(mlcore.run(config, date=night(number)))
        collect(config)
    assert [each.status for each in results] == ["live", "live", "live", "rejected"]
    assert results[-1].reason.startswith(f"The model is worse than version {results[0].version}, the best recent one")


def test_a_new_unused_column_does_not_pass_training_rows_off_as_test_rows(tmp_path, caplog):
    config = with_overrides(pipeline(tmp_path), {"train.warm_start": True})
    rows(0).to_csv(tmp_path / "train.csv", index=False)
    first = mlcore.run(config, date=night(1))
    next(tmp_path.rglob(DIGESTS_FILE)).unlink()  # As for a version that stored none.
    rows(0).assign(exported_at="2024-01-02").to_csv(tmp_path / "train.csv", index=False)
    second = mlcore.run(config, date=night(2))
    assert (second.status, second.base_model) == ("live", None)
    assert f"test rows were not compared, because version {first.version} has trained on them" in caplog.text


def test_a_pipeline_keeps_the_hash_that_its_models_were_split_by(tmp_path):
    config = pipeline(tmp_path)
    rows(0).to_csv(tmp_path / "train.csv", index=False)
    assert draft_plan(config, night(1)).config.split.hash_version == 2
    first = mlcore.run(with_overrides(config, {"split.hash_version": 1}), date=night(1))
    assert mlcore.run(config, date=night(1)).version == first.version
