"""MLflow's own loaders on the package of an export."""

import importlib
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

from mlcore.records.model import SPEC_FILE, ModelSpec
from mlcore.registry.targets.mlflow_package import packaged
from mlcore.serving.batch import predict_file
from mlcore.serving.predictor import load_model
from mlcore.storage import locate
from tests.pipelines import LAST_DAY, network_project, run_to, sales

pytestmark = pytest.mark.usefixtures("models_loaded_once")


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    return importlib.import_module("mlflow")


def awkward_sales(day):
    rows = sales(day).assign(aisle=lambda rows: rows.index % 3, gift=lambda rows: rows.index % 2 == 0)
    rows["seen at"] = pd.Timestamp(day) + pd.to_timedelta(rows.index * 7, "min")
    rows.loc[::9, ["size", "colour", "aisle", "seen at"]] = None
    rows["postcode"], rows["country"] = (
        np.where(rows.appeal > 1, "02116", "2116"),
        np.where(rows.appeal > 0, "NA", "DE"),
    )
    return rows.assign(sold=rows["sold"].map({0: "no", 1: "yes"}))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A live model's package, and what `mlcore predict` adds to the last day's rows."""
    folder = tmp_path_factory.mktemp("shop")
    kinds = dict.fromkeys(["colour", "aisle", "gift", "postcode", "country"], "category")
    file = network_project(folder, awkward_sales, features={"size": "number", "seen at": "timestamp", **kinds})
    run = run_to(file, "publish", skip_gate=True)
    predict_file(run.config, folder / f"data/{LAST_DAY}/sales.csv", folder / "scored.parquet")
    with packaged(locate(run.result().model_path), "run") as package:
        yield package, pd.read_parquet(folder / "scored.parquet")


def invoked(model, body, content_type):
    """What MLflow's server answers."""
    from mlflow.pyfunc.scoring_server import invocations

    return json.loads(invocations(body, content_type, model, model.metadata.get_input_schema()).response)["predictions"]


def test_the_server_keeps_leading_zeros_and_never_takes_a_category_for_a_blank(mlflow, shop):
    model, rows = mlflow.pyfunc.load_model(str(shop[0])), awkward_sales(LAST_DAY).astype({"seen at": str})
    answers = invoked(model, f'{{"dataframe_split": {rows.to_json(orient="split")}}}', "application/json")
    np.testing.assert_allclose(pd.DataFrame(answers).probability, shop[1].probability, atol=1e-6)
    with pytest.raises(mlflow.MlflowException, match="may be a blank or the category 'NA'"):
        invoked(model, rows.to_csv(index=False), "text/csv")
    answers = invoked(model, rows.replace("NA", " NA").to_csv(index=False), "text/csv")
    np.testing.assert_allclose(pd.DataFrame(answers).probability, shop[1].probability, atol=1e-6)
    assert "mlflow" in (shop[0] / "requirements.txt").read_text()
    assert model.metadata.get_output_schema().input_names() == ["prediction", "probability"]


def test_a_run_fns_forecast_bridges_a_gap_as_mlcore_does(mlflow, tmp_path):
    export, windows = locate(tmp_path), np.array([[1, np.nan, 3], [np.nan, 5, np.nan]], np.float32)
    function = tf.function(lambda y: {"next": y[:, :2]}, [tf.TensorSpec([None, 3], name="y")], autograph=False)
    tf.saved_model.save(tf.Module(), export.url, function)
    steps = {"input_window": 3, "horizon": 2, "step": {"count": 1, "unit": "d"}, "season": 1, "max_gap": 1}
    columns = {"time_column": "t", "series_key": None, "labels": ["y"], "shapes": {"y": [3]}}
    ModelSpec(
        family="tfx",
        inputs=[{"name": "y", "type": "number", "shape": [3]}],
        label={"task": "forecast", "names": ["y"], "shape": [2, 1]},
        windowing={**steps, **columns, "min_history": 1},
        output="next",
        call={"takes": "tensors"},
    ).write(export / SPEC_FILE)
    with packaged(export, "run") as folder:
        model = mlflow.pyfunc.load_model(str(folder))
    lists = pa.FixedSizeListArray.from_arrays(pa.array(windows.ravel(), from_pandas=True), 3)
    assert (
        model.predict({"y": windows})["prediction"].tolist()
        == invoked(model, '{"inputs": {"y": [[1, null, 3], [null, 5, null]]}}', "application/json")["prediction"]
        == load_model(export).outputs(pa.table({"y": lists})).tolist()
        == [[[1], [1]], [[5], [5]]]
    )


def test_pyfunc_gives_the_columns_and_numbers_of_predict(mlflow, shop):
    (folder, expected), rows = shop, awkward_sales(LAST_DAY)
    model = mlflow.pyfunc.load_model(str(folder))
    assert "serving_default" in mlflow.tensorflow.load_model(str(folder)).signatures
    pd.testing.assert_frame_equal(model.predict(rows), expected[["prediction", "probability"]], atol=1e-6)
    assert model.predict(rows[:0]).empty
    with pytest.raises(mlflow.MlflowException, match="lacks colour"):
        model.predict(rows.drop(columns="colour"))


@pytest.mark.parametrize("takes", ["examples", "tensors", "stacked"])
def test_pyfunc_calls_a_run_fns_signature_as_mlcore_does(mlflow, tmp_path, takes):
    def parsed(examples):
        features = {"a": tf.io.FixedLenFeature([], tf.float32, 0.5), "b": tf.io.FixedLenFeature([], tf.int64)}
        row = tf.io.parse_example(examples, features)
        return {"logit": row["a"] - tf.cast(row["b"], tf.float32)}

    function, *arguments = {
        "examples": (parsed, tf.TensorSpec([None], tf.string, "examples")),
        "tensors": (lambda a, b: {"logit": a - b}, *(tf.TensorSpec([None, 1], name=name) for name in "ab")),
        "stacked": (lambda x: {"logit": x[:, 0] - x[:, 1]}, tf.TensorSpec([None, 2], name="x")),
    }[takes]
    export = locate(tmp_path / "export")
    tf.saved_model.save(tf.Module(), export.url, tf.function(function, input_signature=arguments, autograph=False))
    ModelSpec(
        family="tfx",
        inputs=[{"name": name, "type": "number"} for name in "ab"],
        label={"task": "binary", "names": ["y"], "classes": ["0", "1"]},
        output="logit",
        call={"takes": takes, "types": {"a": "FLOAT", "b": "INT"}, "logits": True, "columns": [0, 1]},
    ).write(export / SPEC_FILE)
    rows = pd.DataFrame({"a": [2.5, -1.0, None if takes == "examples" else 0.0], "b": [1.0, 0.0, 0.0]})
    with packaged(export, "run") as folder:
        scored = mlflow.pyfunc.load_model(str(folder)).predict(rows)
    expected = load_model(export).predict(pa.Table.from_pandas(rows))
    for name in scored:
        np.testing.assert_allclose(scored[name], expected[name])
