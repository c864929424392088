"""A value in a request is read as the same value in a file is, or is refused."""

import csv
import datetime as dt
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlcore
from mlcore.data.columns import tensors_of
from mlcore.data.columns.tensors import tf
from mlcore.records.model import Spelling
from mlcore.serving.batch import predict_file
from tests.pipelines import LAST_DAY, network_project

pytestmark = pytest.mark.usefixtures("models_loaded_once")

MARKERS = ["-999", "unknown", "0000-00-00", "1970-01-01"]
FEATURES = {"x": "number", "v": {"type": "number", "shape": [2]}, "c": "category", "w": "text", "t": "timestamp"}
USUAL = {"x": 20.0, "v": [1.0, 2.0], "c": "red", "w": "good", "t": "2024-01-01T06:00:00"}
# The hash of the very bytes shows any difference between the strings of training and of serving.
MODULE = """
import tensorflow as tf

def preprocessing_fn(inputs):
    strings = {name: tf.strings.to_hash_bucket_fast(inputs[name], 997) for name in "cw"}
    numbers = tf.concat([inputs["x"][:, None], inputs["v"]], 1)
    return {
        "marks": tf.cast(tf.stack([*strings.values(), inputs["t"] % 997], 1), tf.float32) / 997,
        "numbers": tf.asinh(numbers),
        "missing": tf.math.is_nan(numbers),
    }
"""

SPACES = st.text([each for each in map(chr, range(0x3001)) if each.isspace()] + ["\u200b"], max_size=2)
NUMBERS = st.sampled_from([-999.0, -999.5, np.nan, np.inf, -np.inf, 1e39]) | st.floats(-100, 100)
WORDS = st.sampled_from(
    [*MARKERS, "", r"\N", "NA", "Unknown", "-999.0", "7", "7.0", "7.00", "07", "7.5", "true", "True", "TRUE", "red"]
) | st.text("aé7.% \n\"',", max_size=4)
LAYOUTS = ["%Y-%m", "%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dt%H%M%S"]
ZONES = ["", "Z", " UTC", " gmt", "+09:00", "-0530", "+02", " -08:00", " GMT+01:00"]
TIMES = st.sampled_from([*MARKERS, "", r"\N", "NaT", "null", "N/A"]) | st.builds(
    lambda moment, layout, zone: moment.strftime(layout) + zone * ("%H" in layout),
    st.datetimes(dt.datetime(1950, 1, 1), dt.datetime(2050, 1, 1)),
    st.sampled_from(LAYOUTS),
    st.sampled_from(ZONES),
)


def padded(values):
    return st.tuples(SPACES.map(lambda text: text.replace("\u200b", "")), values, SPACES).map("".join)


ROWS = st.fixed_dictionaries(
    {
        "x": NUMBERS,
        "v": st.lists(NUMBERS, min_size=2, max_size=2),
        "c": padded(WORDS),
        "w": padded(WORDS),
        "t": padded(TIMES).map(lambda text: text.replace("\u200b", "")),
    }
)


def training_rows(day):
    random = np.random.default_rng(day.toordinal())
    rows = pd.DataFrame(
        {
            "x": random.choice([-999, 10, 20, 30], 200),
            "v": [json.dumps(each) for each in random.choice([-999, 1, 2], (200, 2)).tolist()],
            "c": random.choice(["7", "true", "red", "unknown"], 200),
            "w": random.choice(["good", "red", "unknown"], 200),
            "t": [f"{day} {hour:02}:30:00.123 UTC" for hour in random.integers(0, 24, 200)],
        }
    )
    return rows.assign(y=rows.x.abs() % 7 + rows.c.str.len() + random.normal(size=200))


@pytest.fixture(scope="module", params=["mlcore's transform", "a preprocessing_fn"])
def served(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    (folder / "module.py").write_text(MODULE)
    file = network_project(
        folder,
        training_rows,
        days=3,
        task="regression",
        label="y",
        features=FEATURES,
        data={"path": "data/{date}/*.csv", "window_days": 3, "csv": {"missing": MARKERS}},
        module_file="module.py" if "preprocessing_fn" in request.param else None,
    )
    config = mlcore.load_config(file)
    result = mlcore.run(config, LAST_DAY, skip_gate=True)
    return config, folder, tf.saved_model.load(result.model_path)


def by_default_signature(model, rows):
    with np.errstate(over="ignore"):
        numbers = {name: np.array([row[name] for row in rows], np.float32) for name in "xv"}
    inputs = numbers | {name: [row[name] for row in rows] for name in "cwt"}
    return model.signatures["serving_default"](**{name: tf.constant(each) for name, each in inputs.items()})


def by_examples_signature(model, rows):
    examples = [tf.train.Example() for _ in rows]
    for example, row in zip(examples, rows, strict=True):
        for name in "xv":
            example.features.feature[name].float_list.value.extend(np.ravel(row[name]))
        for name in "cwt":
            example.features.feature[name].bytes_list.value.append(tf.compat.as_bytes(row[name]))
    return model.signatures["serving_examples"](examples=tf.constant([each.SerializeToString() for each in examples]))


def test_the_bare_model_gives_what_predict_gives(served):
    config, folder, model = served
    rows = []

    @settings(max_examples=300, derandomize=True, database=None, deadline=None)
    @given(ROWS)
    def collect(row):
        rows.append(row)

    collect()
    with (folder / "in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([FEATURES, *([row[n] for n in FEATURES] for row in rows)])
    predict_file(config, folder / "in.csv", folder / "out.parquet")
    expected = pd.read_parquet(folder / "out.parquet").prediction.to_numpy()
    assert len(set(expected)) > len(rows) / 3
    for call in (by_default_signature, by_examples_signature):
        assert call(model, rows)["prediction"].numpy() == pytest.approx(expected, abs=1e-5)


def test_a_marker_is_a_missing_value_and_no_other_is(served):
    changes = [{"x": -999.0}, {"x": np.nan}, {"x": -998.0}, {"c": "unknown\u00a0"}, {"c": ""}, {"c": "red"}]
    outputs = by_default_signature(served[2], [USUAL | each for each in changes])["prediction"].numpy()
    for marked, missing, other in outputs.reshape(2, 3):
        assert marked == pytest.approx(missing, abs=1e-5)
        assert marked != pytest.approx(other, abs=1e-5)


@pytest.mark.parametrize("call", [by_default_signature, by_examples_signature])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(({"t": text}, f"ISO timestamp.*{text[:5]}") for text in ["01/02/2024", "1709164800", "2023-02-29"]),
        ({"t": "2024-01-01 08:30 PM"}, "ISO timestamp"),
        ({"c": "Köln".encode("cp1252")}, "Expected UTF-8"),
    ],
)
def test_what_the_export_cannot_read_is_refused(served, call, change, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        call(served[2], [USUAL | change])


def test_a_date_format_that_looks_like_iso_is_not_misread():
    times, spelling = tensors_of("timestamp"), Spelling(date_format="%Y-%d-%m")
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot be taken for %Y-%d-%m"):
        times.from_request(tf.constant(["2024-01-02"]), spelling)
    parsed = pa.array([1_706_745_600_500_000, -500_000, None], pa.timestamp("us", "UTC"))
    sent = tf.constant(times.request_values(parsed).to_pylist())
    assert times.from_request(sent, spelling).numpy().tolist() == times.graph_values(parsed).to_pylist()
