"""MLflow's own loaders on the package of an export."""

import importlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

from mlcore.records.model import SPEC_FILE, ModelSpec
from mlcore.registry.targets.mlflow_package import packaged
from mlcore.serving.batch import predict_file
from mlcore.serving.export.client import load_model
from mlcore.storage import locate
from tests.pipelines import LAST_DAY, run_to, sales, write_project


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    return importlib.import_module("mlflow")


def awkward_sales(day):
    rows = sales(day).assign(aisle=lambda rows: rows.index % 3, gift=lambda rows: rows.index % 2 == 0)
    rows["seen at"] = pd.Timestamp(day) + pd.to_timedelta(rows.index * 7, "min")
    rows.loc[::9, ["size", "colour", "aisle", "seen at"]] = None
    return rows.assign(sold=rows["sold"].map({0: "no", 1: "yes"}))


def test_pyfunc_gives_the_columns_and_numbers_of_predict(mlflow, tmp_path):
    kinds = {"size": "number", "colour": "category", "aisle": "category", "gift": "category", "seen at": "timestamp"}
    run = run_to(write_project(tmp_path, awkward_sales, features=kinds), "publish", skip_gate=True)
    predict_file(run.config, tmp_path / f"data/{LAST_DAY}/sales.csv", tmp_path / "scored.parquet")
    expected, rows = pd.read_parquet(tmp_path / "scored.parquet"), awkward_sales(LAST_DAY)
    with packaged(locate(run.result().model_path), "run") as folder:
        model = mlflow.pyfunc.load_model(str(folder))
        assert "serving_default" in mlflow.tensorflow.load_model(str(folder)).signatures
    pd.testing.assert_frame_equal(model.predict(rows), expected[["prediction", "probability"]], atol=1e-6)
    assert model.predict(rows[:0]).empty
    with pytest.raises(ValueError, match="lacks colour"):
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
