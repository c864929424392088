"""One small run from files to a live forecast, which the tests here share."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose

import mlcore
from mlcore.config import load_config
from mlcore.errors import DataError
from mlcore.records.evaluation import Evaluation
from mlcore.runs.run import latest_run
from mlcore.serving.batch import predict_file
from tests.series import START, day, settings_of

WINDOW, HORIZON, DAYS, SHOPS = 14, 3, 60, 12
MODULE = """
import keras
import tensorflow_transform as tft


def preprocessing_fn(inputs):
    return {"offer": tft.scale_to_0_1(inputs["promotion"])}


def build_model(inputs, hyperparameters):
    hidden = keras.layers.Dense(32, activation="relu")(inputs.joined())
    return keras.Model(inputs.inputs, keras.layers.Dense(inputs.units)(hidden))
"""


def shops():
    """From 1 to 1,000 sales a day, and twice that on a promotion. The last days are planned, and have no sales yet."""
    random, steps = np.random.default_rng(0), np.arange(DAYS + HORIZON)
    frames = []
    for number, size in enumerate(np.geomspace(1, 1000, SHOPS)):
        promotion = (random.random(len(steps)) < 0.2).astype(int)
        sales = size * (1 + 0.2 * (steps % 7 > 4)) * (1 + promotion) * random.normal(1, 0.02, len(steps))
        columns = {"shop": f"s{number:02}", "time": pd.date_range(START, periods=len(steps)), "promotion": promotion}
        columns |= {"size": "small" if size < 30 else "large", "sky": random.choice(["sun", "rain"], len(steps))}
        frames.append(pd.DataFrame({**columns, "sales": np.where(steps < DAYS, sales, np.nan)}))
    return pd.concat(frames, ignore_index=True)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    shops().to_csv(folder / "sales.csv", index=False)
    settings = settings_of(
        features={"promotion": "number", "sky": "category", "size": "category", "time": "timestamp"},
        forecast={"input_window": WINDOW, "horizon": HORIZON, "known_future": ["promotion"], "static": ["size"]},
        model={"type": "gru", "hidden_units": [4]},
        train={"epochs": 16, "learning_rate": 0.01},
        gate={"slices": ["size", "sky"]},
    )
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(settings))
    config = load_config(folder / "pipeline.yaml")
    result = mlcore.run(config, day(DAYS - 1))
    evaluation = latest_run(config).output("evaluate", Evaluation).value
    return SimpleNamespace(folder=folder, config=config, result=result, evaluation=evaluation)


@pytest.fixture(scope="module")
def moved(project, tmp_path_factory):
    import tensorflow as tf

    return tf.saved_model.load(shutil.copytree(project.result.model_path, tmp_path_factory.mktemp("away") / "model"))


@pytest.fixture(scope="module")
def predicted(project):
    return predict(project, shops())


def predict(project, rows, **options):
    rows.to_csv(project.folder / "history.csv", index=False)
    predict_file(project.config, project.folder / "history.csv", project.folder / "out.csv", **options)
    return pd.read_csv(project.folder / "out.csv")


def request():
    def matrix(name):
        return shops()[name].to_numpy().reshape(SHOPS, -1)[:, DAYS - WINDOW :]

    return {
        "sales": matrix("sales")[:, :WINDOW].astype(np.float32),
        "sky": matrix("sky")[:, :WINDOW],
        "time": matrix("time")[:, :WINDOW].astype("datetime64[D]").astype(str),
        "promotion": matrix("promotion").astype(np.float32),
        "size": matrix("size")[:, 0],
    }


def call(model, signature="serving_default", **inputs):
    import tensorflow as tf

    tensors = {name: tf.constant(values) for name, values in inputs.items()}
    return model.signatures[signature](**tensors)["prediction"].numpy()


def test_the_forecast_beats_the_naive_one_and_goes_live(project):
    assert project.result.status == "live"
    assert project.result.metrics["mae"] < project.result.metrics["naive_mae"] / 2
    assert {each.value for each in project.evaluation.slices} == {"small", "large", "sun", "rain"}


def test_predict_writes_one_row_for_each_series_and_step(predicted):
    assert list(predicted) == ["shop", "time", "step", "prediction"]
    assert len(predicted) == SHOPS * HORIZON
    assert predicted[:4].to_numpy()[:, :3].tolist() == [
        ["s00", "2024-03-01", 1],
        ["s00", "2024-03-02", 2],
        ["s00", "2024-03-03", 3],
        ["s01", "2024-03-01", 1],
    ]


@pytest.mark.parametrize("signature", ["serving_default", "serving_raw"])
def test_the_moved_export_agrees_with_predict(moved, predicted, signature):
    served = call(moved, signature, **request())
    assert served.shape == (SHOPS, HORIZON, 1)
    assert_allclose(served.ravel(), predicted.prediction, rtol=1e-5)


def test_serialized_examples_and_the_reports_request_are_served(moved, project):
    import tensorflow as tf

    (instance,) = json.loads(project.evaluation.request)["instances"]
    example = tf.train.Example()
    for name, values in instance.items():
        feature, values = example.features.feature[name], np.ravel(values)
        if values.dtype.kind == "U":
            feature.bytes_list.value.extend(map(str.encode, values))
        else:
            feature.float_list.value.extend(values)
    raw = call(moved, **{name: [values] for name, values in instance.items()})
    assert_allclose(call(moved, "serving_examples", examples=[example.SerializeToString()]), raw, rtol=1e-5)


def test_a_series_of_a_size_never_seen_is_forecast_as_well(moved):
    inputs = request()
    assert_allclose(call(moved, **inputs | {"sales": inputs["sales"] * 1e6}), call(moved, **inputs) * 1e6, rtol=1e-4)


def test_a_planned_promotion_raises_the_forecast_of_small_and_large_series(moved):
    inputs = request()
    inputs["promotion"][:, WINDOW:] = [0, 0, 0]
    without = call(moved, **inputs)
    inputs["promotion"][:, WINDOW:] = [0, 1, 0]
    ratios = (call(moved, **inputs) / without)[..., 0]
    for half in np.split(ratios, 2):
        assert_allclose(np.median(half, axis=0), [1, 2, 1], rtol=0.2)


def test_constant_gappy_and_empty_histories_give_finite_forecasts(moved):
    inputs = request()
    inputs["sales"][0], inputs["sales"][1], inputs["sales"][2, ::2], inputs["sales"][3, -1] = (
        7.1,
        np.nan,
        np.nan,
        np.inf,
    )
    served = call(moved, **inputs)
    assert np.isfinite(served).all()
    assert (served[0] == np.float32(7.1)).all()


def test_shards_joined_are_the_whole_prediction(project, predicted):
    parts = [predict(project, shops(), shard=f"{index}/2") for index in range(2)]
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), predicted, check_exact=True)


def test_short_and_unlabelled_series_are_named(project, caplog):
    rows = shops().query("shop == 's00'")
    written = predict(project, pd.concat([rows[-5:].assign(shop="new"), rows.assign(shop="planned", sales=np.nan)]))
    assert written.shop.tolist() == ["new"] * HORIZON
    assert "poor forecast for 1 series ('new')" in caplog.text
    assert "no forecast is written for 1 series ('planned')" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:-1], r"needs 'promotion' over the horizon.*1 series \('s11'\).*add 3 rows, 1d apart"),
        (lambda rows: rows.assign(promotion=rows.promotion.where(rows.sales.notna())), "needs 'promotion'"),
        (lambda rows: rows.drop(columns="shop"), "lacks 'shop'"),
        (lambda rows: rows.assign(sales=np.nan), "no value of 'sales'"),
        (lambda rows: rows[:0], "no value of 'sales'"),
    ],
)
def test_predict_says_what_the_input_lacks(project, change, message):
    with pytest.raises(DataError, match=message):
        predict(project, change(shops()))


def test_user_preprocessing_and_an_own_model_forecast_in_the_labels_units(project):
    (project.folder / "model.py").write_text(MODULE)
    config = load_config(project.folder / "pipeline.yaml", ["module_file=model.py", "model.type=null"])
    result = mlcore.run(config, day(DAYS - 1), promote=False)
    assert result.baseline == project.result.version
    assert result.metrics["mae"] < result.metrics["naive_mae"]
