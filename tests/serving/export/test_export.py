"""One multiclass model with every type of feature, under awkward names, moved away from its store."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import mlcore
from mlcore.serving.batch import predict_file
from tests.pipelines import BRIEF_TRAINING, LAST_DAY, sales, write_project

FEATURES = {
    "Size (cm)": "number",
    "colour": "category",
    "class": "category",
    "créé": "timestamp",
    "note": "text",
    "vector": {"type": "number", "shape": [2]},
}

# Runs with TensorFlow alone: the first line makes any import of the other libraries fail. It ends as saved_model_cli.
CALLER = """
import json, runpy, sys
sys.modules.update(dict.fromkeys(["mlcore", "tensorflow_transform", "tfx_bsl", "apache_beam"]))
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

folder, columns = sys.argv.pop(1), json.load(sys.stdin)
model = tf.saved_model.load(folder)
spec = json.load(open(folder + "/assets.extra/mlcore_spec.json"))
keywords = {each["name"]: each["argument"] or each["name"] for each in spec["inputs"]}
raw = model.signatures["serving_default"](**{keywords[name]: tf.constant(each) for name, each in columns.items()})

examples = []
for row in zip(*columns.values()):
    example = tf.train.Example()
    for name, value in zip(columns, row):
        if isinstance(value, str) and value:
            example.features.feature[name].bytes_list.value.append(value.encode())
        elif not isinstance(value, str) and value == value:
            example.features.feature[name].float_list.value.extend(value if isinstance(value, list) else [value])
    examples.append(example.SerializeToString())
parsed = model.signatures["serving_examples"](examples=tf.constant(examples))

warmups = tf.data.TFRecordDataset(folder + "/assets.extra/tf_serving_warmup_requests").as_numpy_iterator()
for request in (prediction_log_pb2.PredictionLog.FromString(each).predict_log.request for each in warmups):
    inputs = {keywords.get(name, name): tf.constant(tf.make_ndarray(each)) for name, each in request.inputs.items()}
    assert 0 < model.signatures[request.model_spec.signature_name](**inputs)["probability"][0] <= 1

print(json.dumps(tf.nest.map_structure(lambda each: each.numpy().tolist(), [raw, parsed]), default=bytes.decode))
runpy.run_module("tensorflow.python.tools.saved_model_cli", run_name="__main__")
"""


def graded(day):
    rows = sales(day)
    return pd.DataFrame(
        {
            "Size (cm)": rows["size"].mask(rows.index % 10 == 0),
            "colour": rows.colour,
            "class": rows.index % 3,
            "créé": [f"{day}T{row % 24:02}:30:00+02:00" for row in rows.index],
            "note": np.where(rows.appeal > 1, "Très bien", "bof"),
            "vector": [json.dumps([appeal, 1.5]) for appeal in rows.appeal],
            "grade": pd.cut(rows.appeal, [-99, -1, 1, 99], labels=["poor", "fair", "très bon"]),
        }
    )


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    config = mlcore.load_config(
        write_project(
            folder,
            graded,
            task="multiclass",
            label="grade",
            features=FEATURES,
            model={"hidden_units": [8]},
            train=BRIEF_TRAINING,
        )
    )
    result = mlcore.run(config, LAST_DAY)
    rows = graded(LAST_DAY).head(12).drop(columns="grade")
    rows.loc[1, ["colour", "créé", "note"]] = ""
    rows.loc[2, "colour"] = "never\nseen"
    rows.to_csv(folder / "rows.csv", index=False)
    predict_file(config, folder / "rows.csv", folder / "scored.csv")
    shutil.move(result.model_path, folder / "moved")
    shutil.rmtree(config.root)
    return result, folder / "moved", rows, pd.read_csv(folder / "scored.csv")


def test_the_model_learns(moved):
    assert moved[0].metrics["accuracy"] > 0.85


@pytest.fixture(scope="module")
def called(moved, tmp_path_factory):
    """What each signature gives for all the rows, and the probability that saved_model_cli gives for the fourth."""
    (_, model, rows, _), folder = moved, tmp_path_factory.mktemp("called")
    columns = rows.assign(vector=rows.vector.map(json.loads), **{"class": rows["class"].astype(str)}).to_dict("list")
    inputs = ";".join(f"{name}={json.dumps(values[3:4])}" for name, values in columns.items())
    options = ["--dir", model, "--tag_set", "serve", "--signature_def", "serving_default", "--outdir", folder]
    command = [sys.executable, "-c", CALLER, model, "run", *options, "--input_exprs", inputs]
    done = subprocess.run(command, input=json.dumps(columns), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[0]), np.load(folder / "probability.npy")


def test_both_signatures_give_the_numbers_of_predict(moved, called):
    scored = moved[3]
    for outputs in called[0]:
        assert outputs["prediction"] == scored.prediction.tolist()
        assert outputs["probability"] == pytest.approx(scored.probability.tolist(), abs=1e-6)
        assert np.sum(outputs["probabilities"], axis=1) == pytest.approx(np.ones(12), abs=1e-6)


def test_saved_model_cli_takes_the_features_by_their_own_names(moved, called):
    assert called[1] == pytest.approx([moved[3].probability[3]], abs=1e-6)


def test_the_export_says_what_it_predicts_and_how_it_was_trained(moved):
    spec, settings = (
        json.loads((moved[1] / f"assets.extra/mlcore_{name}.json").read_text()) for name in ("spec", "settings")
    )
    assert spec["label"]["classes"] == ["fair", "poor", "très bon"]
    assert (settings["training"]["hidden_units"], settings["training"]["batch_size"]) == ([8], 64)
