"""One small run of the default model, with quantiles, holidays and two labels, which the tests here share."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mlcore
from mlcore.config import Pipeline
from mlcore.config.loading import with_overrides
from mlcore.pipeline.commands.monitor import monitor_through
from mlcore.records.training import Selected, Transformed
from mlcore.runs.run import latest_run
from mlcore.serving.batch import predict_file
from tests.series import START, day, settings_of

pytestmark = pytest.mark.usefixtures("models_loaded_once")

WINDOW, HORIZON, DAYS = 14, 3, 70


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A promotion doubles the sales. Returns are rare."""
    folder, random, frames = tmp_path_factory.mktemp("auto"), np.random.default_rng(0), []
    for number, size in enumerate(np.geomspace(1, 1000, 30)):
        promotion = (random.random(DAYS + HORIZON) < 0.15).astype(int)
        labels = {"sales": size * (1 + promotion) * random.normal(1, 0.05, len(promotion))}
        labels["returns"] = random.poisson(0.3, len(promotion))
        columns = {"shop": f"s{number}", "time": pd.date_range(START, periods=len(promotion)), "promotion": promotion}
        frames.append(pd.DataFrame(columns).join(pd.DataFrame(labels)[:DAYS]))
    pd.concat(frames).to_csv(folder / "sales.csv", index=False)
    forecast = {"input_window": WINDOW, "horizon": HORIZON, "known_future": ["promotion"], "holidays": "US"}
    settings = settings_of(
        root=str(folder),
        label=["sales", "returns"],
        features={"promotion": "number", "time": "timestamp"},
        data={"path": str(folder / "sales.csv")},
        forecast=forecast | {"quantiles": [0.1, 0.5, 0.9]},
        train={"max_steps": 400, "checkpoint_steps": 200},
        select={"metric": "quantile_loss"},
        gate={"min": {"coverage": 0.7}, "max": {"mase": 1}},
    )
    config = Pipeline.model_validate(settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mlcore.learners.statistical.FEWEST_WINDOWS_FOR_TREES", 1000)
        result = mlcore.run(config, day(DAYS - 1))
    predict_file(config, folder / "sales.csv", folder / "out.csv")
    rows, written = pd.read_csv(folder / "sales.csv"), pd.read_csv(folder / "out.csv")
    return SimpleNamespace(config=config, run=latest_run(config), result=result, rows=rows, written=written)


@pytest.fixture(scope="module")
def served(project):
    """For three windows: a constant one, the same with a promotion ahead, and one with a negative sale."""
    import tensorflow as tf

    sales, promotion = np.full((3, WINDOW), 50.0), np.zeros((3, WINDOW + HORIZON))
    sales[2], promotion[1, WINDOW + 1] = -50, 1
    inputs = {"sales": sales, "returns": sales * 0, "promotion": promotion}
    times = tf.constant([pd.date_range("2030-03-01", periods=WINDOW).astype(str).tolist()] * 3)
    model = tf.saved_model.load(project.result.model_path)
    outputs = model.signatures["serving_default"](
        time=times, **{n: tf.constant(v, tf.float32) for n, v in inputs.items()}
    )
    return {name: each.numpy() for name, each in outputs.items()}


def test_the_default_is_a_refitted_blend_that_beats_the_statistical_baseline(project):
    result, members = project.result, project.run.output("select", Selected).value.checkpoint.members
    assert (result.status, result.trained_through) == ("live", day(DAYS - 1))
    assert [each.name for each in members] == ["statistical", "seasonal", "trend", "trees", "network"]
    assert result.metrics["mae"] < 0.6 * result.metrics["statistical_mae"] < result.metrics["naive_mae"]
    assert 0.75 < result.metrics["coverage"] < 0.92


def test_the_blend_is_no_worse_than_its_best_member(project):
    blend = project.run.output("select", Selected).value.checkpoint
    assert 0 < blend.scores["loss"] <= min(each.scores["loss"] for each in blend.members)


def test_predict_writes_quantiles_that_do_not_cross_or_go_below_0(project):
    written = project.written
    kinds = ["prediction", "p10", "p50", "p90"]
    assert list(written)[3:] == [f"{kind}_{label}" for kind in kinds for label in ("sales", "returns")]
    for label in ("sales", "returns"):
        point, low, median, high = (written[f"{kind}_{label}"] for kind in kinds)
        assert ((low >= 0) & (low <= median) & (median <= high)).all()
        assert_allclose(point, median, rtol=1e-6)


def test_a_data_frame_gets_the_forecast_that_a_file_does(project):
    found = mlcore.predict(project.config, project.rows)
    pd.testing.assert_frame_equal(found.astype({"time": str}), project.written, check_dtype=False, atol=1e-5)


def test_the_monitor_scores_the_first_day_of_a_longer_horizon(project, tmp_path):
    """The day's sales are as forecast and then 10% more, and it has no returns."""
    rows, first = project.rows.copy(), project.written.query("step == 1")
    sales = 1.1 * first.prediction_sales.to_numpy()
    rows.loc[rows.time == str(day(DAYS)), ["sales", "returns"]] = np.stack([sales, sales * 0], axis=1)
    rows.to_csv(tmp_path / "later.csv", index=False)
    config = with_overrides(project.config, {"data.path": str(tmp_path / "later.csv")})
    (scored,) = monitor_through(config, day(DAYS)).days
    assert (scored.rows, scored.metric) == (len(first), "quantile_loss")
    errors = 0.1 * first.prediction_sales + first.prediction_returns
    assert scored.metrics["mae"] == pytest.approx(errors.mean() / 2, rel=1e-3)
    assert scored.score > 0


def test_a_label_of_mostly_zeros_points_to_the_mean(project):
    (note,) = [each for each in project.run.output("transform", Transformed).value.notes if "point: mean" in each]
    assert "of the values of 'returns' are 0" in note


def test_a_constant_window_responds_to_a_known_promotion(served):
    assert served["quantiles"].shape == (3, HORIZON, 2, 3)
    assert_allclose(served["prediction"][0, :, 0], 50, rtol=0.15)
    assert served["prediction"][1, 1, 0] > 1.4 * served["prediction"][0, 1, 0]


def test_a_window_with_negative_values_is_not_held_at_0(served):
    assert (served["prediction"][2, :, 0] < 0).all()
