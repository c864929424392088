"""Each kind of export gives a batch's answers over HTTP, to KServe's client, and in TensorFlow Java."""

import base64
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mlcore
from mlcore.serving.model_choice import choose_model
from mlcore.serving.predictor import Predictor, tf
from tests.data.events import shop
from tests.encoders import write_bert
from tests.pipelines import LAST_DAY, NEXT_DAY, SMALL_NETWORK, days_ago, sales, write_project
from tests.programs import TOOLS, program
from tests.serving.server.servers import predict, serving
from tests.sharing import built_once

pytestmark = pytest.mark.engine
HERE = Path(__file__).parent
NETWORK = {"model": SMALL_NETWORK, "train": {"epochs": 2, "refit": False}}
BASIC = {"size": "number", "colour": "category"}
KINDS = {
    "blend": {},
    "trees with quantiles": {
        "task": "regression",
        "label": "appeal",
        "quantiles": [0.1, 0.9],
        "features": BASIC | {"at": "timestamp", "pair": {"type": "number", "shape": [2]}},
        "model": {"type": "trees"},
    },
    "multilabel of text and tags": {
        "task": "multilabel",
        "label": "traits",
        "features": {"text": "text", "tags": "tags"},
    }
    | NETWORK,
    "ranking": {"task": "ranking", "group": "search"} | NETWORK,
    "images and an encoder": {
        "task": "multiclass",
        "label": "colour",
        "features": {"photo": "image", "text": {"type": "text", "encoder": "bert"}},
    }
    | NETWORK,
    "student": {
        "features": BASIC | {"text": "text"},
        "model": {"type": "trees", "student": True},
        "train": {"epochs": 2},
    },
    "forecast": {
        "task": "forecast",
        "label": "size",
        "features": {"size": "number", "at": "timestamp"},
        "data": {"path": "data/{date}/*.csv", "window_days": 5, "time_column": "at"},
        "forecast": {"input_window": 6, "horizon": 2, "series_key": "shop"},
        "train": {"epochs": 1},
    },
    "run_fn": {
        "module_file": "trainer.py",
        "features": BASIC | {"weekday": "number"},
        "label_inputs": {"appeal": "number"},
        "train": {"train_steps": 10, "eval_steps": 2, "custom_config": {"usual_size": 50.0}},
    },
    "history": NETWORK,
}


def rich_sales(day):
    rows = sales(day, 96)
    photos = (tf.io.encode_png(np.full((8, 8, 3), int(size), np.uint8)).numpy() for size in rows["size"])
    return rows.assign(
        at=[f"{day}T{row // 4:02}:00:00" for row in rows.index],
        shop=[f"s{row % 4}" for row in rows.index],
        search=[f"{day}-{row // 6}" for row in rows.index],
        weekday=rows.index % 7,
        pair=[[size, 1.0] for size in rows["size"]],
        text=np.where(rows.sold, "the film was good", "awful film"),
        tags=[[colour, "big"][: 1 + (size > 50)] for colour, size in zip(rows.colour, rows["size"], strict=True)],
        traits=rows.colour + np.where(rows.sold, "|sold", ""),
        photo=[base64.b64encode(each).decode() for each in photos],
    )


def patchy_sales(day):
    """The `run_fn` expects sparse tensors, which only columns with blanks are."""
    rows = rich_sales(day).drop(columns="sold")
    return rows.assign(**{name: rows[name].mask(rows.index % 17 == 0) for name in BASIC})


@dataclass
class Case:
    file: Path
    model: Predictor
    location: str
    columns: dict
    """A request, in the column form."""
    table: pa.Table
    outputs: dict
    """What the batch gave the model, and what that returned."""


def train(kind, folder):
    if kind == "history":
        shop.write_days(folder / "orders", shop.made_up(0, days=16))
        mlcore.run(shop.pipeline(folder, **KINDS[kind]), shop.day(15), skip_gate=True)
        return
    write_bert(folder / "bert")
    shutil.copy(HERE.parents[1] / "learners/tfx/modules/sales_trainer.py", folder / "trainer.py")
    mlcore.run(
        write_project(folder, patchy_sales if kind == "run_fn" else rich_sales, **KINDS[kind]), LAST_DAY, skip_gate=True
    )


def rows_and_request(kind, model):
    if kind == "history":
        rows = pd.DataFrame({"customer": ["hot", "c1", "c2", "new"], "date": str(shop.day(16))})
        return rows, rows.to_dict("list")
    if kind == "forecast":
        rows = rich_sales(days_ago(0))
        series = [each for _, each in rows.groupby("shop")]
        known = {
            "size": [[*each["size"][-6:]] for each in series],
            "at": [[*each["at"][-6:]] for each in series],
        }
        known["shop"] = [each.shop.iloc[0] for each in series]
        return rows, {each.name: known[each.name] for each in model.spec.inputs}
    rows = rich_sales(NEXT_DAY)[:12]
    sent = rows.assign(photo=[{"b64": each} for each in rows.photo], tags=[[*each, ""][:2] for each in rows.tags])
    return rows, sent[[each.name for each in model.spec.inputs]].to_dict("list")


@pytest.fixture(scope="module", params=KINDS)
def case(request, tmp_path_factory):
    kind, calls, scoring = request.param, [], Predictor.predict
    file = built_once(tmp_path_factory, kind.replace(" ", "-"), lambda folder: train(kind, folder)) / "pipeline.yaml"
    chosen = choose_model(mlcore.load_config(file))
    rows, columns = rows_and_request(kind, chosen)

    def noted(self, table):
        calls.append((self, table, scoring(self, table)))
        return calls[-1][2]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Predictor, "predict", noted)
        mlcore.predict(file, rows)
    ((model, table, outputs),) = calls
    return Case(file, model, chosen.location.url, columns, table, outputs)


@pytest.fixture(scope="module")
def client(case):
    with serving(case.file) as client:
        yield client


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        if values.dtype == object:
            assert list(map(tf.compat.as_bytes, found[name])) == values.tolist()
        else:
            assert np.shape(found[name]) == values.shape
            np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-5)


def examples_of(case):
    arguments = case.model.arguments(case.table)
    if case.model.spec.call:
        return arguments["examples"]
    examples = [tf.train.Example() for _ in range(len(case.table))]
    for name, tensor in arguments.items():
        for example, values in zip(examples, tensor.numpy().reshape(len(examples), -1).tolist(), strict=True):
            feature = example.features.feature[name]
            (feature.bytes_list if tensor.dtype == tf.string else feature.float_list).value.extend(values)
    return tf.constant([each.SerializeToString() for each in examples])


def test_served_answers_equal_a_batchs(case, client):
    rows = [dict(zip(case.columns, values, strict=True)) for values in zip(*case.columns.values(), strict=True)]
    response = predict(client, rows)
    assert response.status_code == 200, response.text
    given = response.json()["predictions"]
    named = given if isinstance(given[0], dict) else [{"prediction": each} for each in given]
    assert_same({name: [each[name] for each in named] for name in named[0]}, case.outputs)
    assert {each["name"] for each in client.get("/v2/models/shop").json()["outputs"]} == case.outputs.keys()

    if "photo" in rows[0]:
        for photo in (str(case.file), {"b64": base64.b64encode(str(case.file).encode()).decode()}, {"b64": "/9j/AAAA"}):
            error = predict(client, [rows[0] | {"photo": photo}]).json()["error"]
            assert "'photo'" in error and "JPEG or PNG" in error
    if "customer" in rows[0]:
        assert response.headers["mlcore-history-day"] == str(shop.day(16))
        stale = predict(client, [{"customer": "hot"}])
        assert (stale.status_code, "only up to" in stale.text) == (503, True)
        assert (
            predict(client, case.table.select([each.name for each in case.model.spec.inputs]).to_pylist()).json()
            == response.json()
        )
    if case.model.spec.call:
        examples = [{"b64": base64.b64encode(each).decode()} for each in examples_of(case).numpy()]
        np.testing.assert_allclose(predict(client, examples).json()["predictions"], case.model.returned(case.table))


@pytest.fixture(scope="session")
def kserve():
    """Its pins conflict with mlcore's."""
    folder, uv = TOOLS / "kserve", [sys.executable, "-m", "uv", "--quiet", "--no-config"]
    if not list(folder.glob("lib/*/site-packages/kserve")):
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, "kserve==0.21.0"], check=True)
    return folder / "bin/python"


def test_kserves_client_gets_them_over_both_protocols(case, client, kserve):
    command = [kserve, "-I", HERE / "kserve_client.py", str(client.base_url)]
    done = subprocess.run(command, input=json.dumps(case.columns), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, as_json, as_binary = json.loads(done.stdout.splitlines()[-1])
    for answer in (first, as_json, as_binary):
        assert_same(answer, case.outputs)


@pytest.fixture(scope="session")
def java(tmp_path_factory):
    jars, classes = TOOLS / "tensorflow-java", tmp_path_factory.mktemp("classes")
    if len(list(jars.glob("*.jar"))) < 4:
        fetch = ["--file", HERE / "pom.xml", "dependency:copy-dependencies", f"-DoutputDirectory={jars}"]
        subprocess.run([program("mvn"), "--quiet", "--batch-mode", *fetch], check=True)
    subprocess.run([program("javac"), "-cp", f"{jars}/*", "-d", classes, HERE / "Score.java"], check=True)
    return [program("java"), f"-Dorg.bytedeco.javacpp.cachedir={jars}/native", "-cp", f"{jars}/*:{classes}", "Score"]


def test_tensorflow_java_gets_them_through_each_signature(case, java, tmp_path):
    signatures = case.model.signatures
    for name, function in signatures.items():
        takes_examples = list(function.structured_input_signature[1]) == ["examples"]
        for key, tensor in (
            {"examples": examples_of(case)} if takes_examples else case.model.arguments(case.table)
        ).items():
            (tmp_path / f"{name}.in.{key}").write_bytes(tf.io.serialize_tensor(tensor).numpy())
    done = subprocess.run([*java, case.location, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    for name, function in signatures.items():
        found = {
            key: tf.io.parse_tensor((tmp_path / f"{name}.out.{key}").read_bytes(), each.dtype).numpy()
            for key, each in function.structured_outputs.items()
        }
        assert_same(found, {"outputs": case.model.returned(case.table)} if case.model.spec.call else case.outputs)
