"""Settings that act on the default model's network leave it the refitted blend that it was."""

import numpy as np
import pandas as pd
import pytest

import mlcore
from mlcore.config import load_config
from tests.pipelines import LAST_DAY, days_ago, write_project

METRICS = "def metrics():\n    return {'bias': lambda targets, predictions, weights: (predictions - targets).mean()}\n"


def jumps(day, rows=300):
    """Trees find the jump, and only the last days show the whole trend."""
    random = np.random.default_rng(day.toordinal())
    a, b, c = random.normal(size=(3, rows))
    y = 2.0 * ((a > 0) & (b > 0.5)) + 0.2 * day.day * c + random.normal(0, 0.4, rows)
    return pd.DataFrame({"a": a, "b": b, "c": c, "y": y})


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("composed")
    (folder / "mine.py").write_text(METRICS)
    settings = {"task": "regression", "label": "y", "features": dict.fromkeys("abc", "number")}
    file = write_project(folder, jumps, **settings)
    mlcore.run(file, days_ago(1))
    return file


def served_after(project, *overrides):
    config = load_config(project, overrides)
    result = mlcore.run(config, LAST_DAY, skip_gate=True)
    assert (result.went_live, result.trained_through) == (True, LAST_DAY)
    return result, mlcore.predict(config, jumps(days_ago(-1), 3000)).prediction


@pytest.fixture(scope="module")
def plain(project):
    return served_after(project)[1]


def test_a_module_with_only_metrics_serves_the_same_model(project, plain):
    result, predictions = served_after(project, "module_file=mine.py")
    assert "bias" in result.metrics
    np.testing.assert_array_equal(predictions, plain)


def test_a_warm_start_serves_one_as_good(project, plain):
    result, predictions = served_after(project, "train.warm_start=true")
    truth = jumps(days_ago(-1), 3000).y
    assert result.base_model
    assert np.linalg.norm(predictions - truth) < 1.05 * np.linalg.norm(plain - truth)
