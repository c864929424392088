"""What the gate has to remember from one night to the next, on real models."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest

import mlcore
from mlcore.config import Pipeline
from mlcore.config.loading import with_overrides
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.stages.plan import draft_plan
from mlcore.records.evaluation import DIGESTS_FILE

ASKEW = """
import keras
import numpy as np

def build_model(inputs, hyperparameters):
    angle = np.radians(hyperparameters["degrees"])
    weights = keras.initializers.Constant(4 * np.array([[np.cos(angle)], [np.sin(angle)]]))
    return keras.Model(inputs.inputs, keras.layers.Dense(1, kernel_initializer=weights)(inputs.joined(["numbers"])))
"""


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


def rows(seed):
    """Only `a` tells the label."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, 3000))
    return pd.DataFrame({"a": a, "b": b, "y": rng.logistic(size=3000) < 4 * a})


@pytest.fixture(scope="module")
def worsening(tmp_path_factory, models_loaded_once):
    """Four nights on the same rows, each with a model that is turned a little further from the truth."""
    folder = tmp_path_factory.mktemp("worsening")
    (folder / "askew.py").write_text(ASKEW)
    rows(0).to_csv(folder / "test.csv", index=False)
    rows(1).to_csv(folder / "train.csv", index=False)
    settings = {"module_file": str(folder / "askew.py"), "model": {}, "train": {"max_steps": 1, "learning_rate": 1e-9}}
    settings |= {"gate.tolerance": 0.04, "retention.days": 0, "retention.work_days": 0}
    config, results = with_overrides(pipeline(folder, test_path="test.csv"), settings), []
    for number, degrees in enumerate([0, 12, 19, 29], 1):
        tonight = {"train.hyperparameters": {"degrees": degrees}, "split.hash_version": 1 if number == 1 else None}
        results.append(mlcore.run(with_overrides(config, tonight), date=night(number)))
        collect(config)
    return results


def test_small_losses_do_not_add_up_even_after_a_clean_up(worsening):
    assert [each.status for each in worsening] == ["live", "live", "live", "rejected"]
    assert worsening[-1].reason.startswith(f"The model is worse than version {worsening[0].version}, the best recent")


def test_a_new_unused_column_does_not_pass_training_rows_off_as_test_rows(tmp_path, caplog):
    config = with_overrides(pipeline(tmp_path), {"train.warm_start": True})
    rows(0).to_csv(tmp_path / "train.csv", index=False)
    first = mlcore.run(config, date=night(1))
    next(tmp_path.rglob(DIGESTS_FILE)).unlink()  # As for a version that stored none.
    rows(0).assign(exported_at="2024-01-02").to_csv(tmp_path / "train.csv", index=False)
    second = mlcore.run(config, date=night(2))
    assert (second.status, second.base_model) == ("live", None)
    assert f"test rows were not compared, because version {first.version} has trained on them" in caplog.text


def test_a_pipeline_keeps_the_hash_that_its_models_were_split_by(worsening, tmp_path):
    """Only the first night asked for the older hash, which is not that of a new pipeline."""
    for seed, name in enumerate(("train.csv", "test.csv")):
        rows(seed).to_csv(tmp_path / name, index=False)
    assert draft_plan(pipeline(tmp_path, test_path="test.csv"), night(1)).config.split.hash_version == 2
    assert len({each.stages["transform"].key for each in worsening}) == 1
