"""A Keras 2 windowed RNN with a tuner_fn, from files to a live version."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlcore.learners import learner_of
from mlcore.records.training import Trained, Tuned
from tests.pipelines import days_ago, run_to, write_project

MODULE = Path(__file__).with_name("modules") / "temperature_rnn.py"


def readings(day):
    """Two stations, in no order, with a cycle of ten hours that the naive forecast cannot follow."""
    times = pd.date_range(str(day), periods=24, freq="60min")
    hours = (times - pd.Timestamp("2024-01-01")).total_seconds().to_numpy() / 3600
    cycle = 3 * np.sin(hours * np.pi / 5) + np.random.default_rng(day.toordinal()).normal(0, 0.02, 24)
    stations = [
        pd.DataFrame({"time": times, "station": name, "temp": (level + cycle).round(3)})
        for name, level in (("hill", 10), ("town", 11))
    ]
    return pd.concat(stations).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    file = write_project(
        tmp_path_factory.mktemp("rnn"),
        readings,
        days=8,
        task="forecast",
        label="temp",
        features={"temp": "number"},
        data={"path": "data/{date}/*.csv", "window_days": 8, "time_column": "time"},
        split={"eval_days": 2, "test_days": 2},
        forecast={"input_window": 12, "horizon": 3, "series_key": "station"},
        module_file=str(MODULE),
        model={"signature": "serving_raw", "output": "forecast"},
        tune={},
        train={"train_steps": 60, "eval_steps": 2},
    )
    return run_to(file, "publish")


def test_it_goes_live_with_its_raw_signature(run):
    import tensorflow as tf

    result = run.result()
    assert result.status == "live"
    assert result.metrics["mae"] < result.metrics["naive_mae"] / 3
    signatures = tf.saved_model.load(result.model_path).signatures
    assert list(signatures) == ["serving_raw"]
    assert signatures["serving_raw"](temp=tf.fill([2, 12], 10.0))["forecast"].shape == (2, 3)


def test_its_own_tuner_hands_the_best_values_to_run_fn(run):
    tuned = run.output("tune", Tuned).value
    assert sorted(each.values["learning_rate"] for each in tuned.trials) == [1e-6, 0.05]
    assert tuned.metric == "val_loss"
    assert run.output("train", Trained).value.settings["hyperparameters"] == {"learning_rate": 0.05}


def test_rows_reach_it_in_order_of_series_and_time(run):
    (table,) = learner_of(run.plan).preprocessor.rows(run, "eval")
    expected = pd.concat([readings(days_ago(3)), readings(days_ago(2))]).sort_values(["station", "time"])
    assert table["station"].to_pylist() == expected.station.tolist()
    np.testing.assert_allclose(table["temp"].to_numpy(), expected.temp, rtol=1e-6)
