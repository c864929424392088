import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mlcore
from mlcore.cli.drafting.sample import guess_column
from mlcore.config import load_config
from mlcore.data.columns.tensors import tf
from mlcore.errors import ConfigError, DataError
from mlcore.records.evaluation import Evaluation
from mlcore.records.training import Selected
from mlcore.registry.targets.mlflow_package import packaged
from mlcore.runs.run import latest_run
from mlcore.serving.standalone.pyfunc import Pyfunc
from mlcore.storage import locate
from tests.data.columns.cells import read_column
from tests.pipelines import LAST_DAY, run_to, write_day, write_project

TAGS = {"type": "category", "list": True}
LISTS = [["é a", "7", "it's"], ["true"], None, None]
WRITTEN = {
    "json": [json.dumps(["é a", 7.0, "it's", None]), "[true]", "[]", ""],
    "python": [repr(["é a", 7, "it's"]), "[True]", "[None]", ""],
    "numpy": [str(np.array(["é a", "7", "it's"])), "['True']", "[]", ""],
    "postgres": ['{"é a",7,it\'s,NULL}', "{true}", "{}", r"\N"],
    "spark": ["[é a, 7, it's]", "[true]", "[]", ""],
    "bars": ["é a|7.0|it's|", "TRUE", "|", ""],
    "commas": [" é a , 7, it's", "true", " ", ""],
}


def example(**features):
    listed = {name: tf.train.Feature(bytes_list={"value": [*map(str.encode, tags)]}) for name, tags in features.items()}
    return tf.train.Example(features={"feature": listed}).SerializeToString()


def tags_in(file, **options):
    return [tags for batch in read_column(file, "tags", options) for tags in batch.table["cell"].to_pylist()]


@pytest.mark.parametrize("form", WRITTEN)
def test_each_way_to_write_a_list_gives_the_same_tags(tmp_path, form):
    pd.DataFrame({"cell": WRITTEN[form], "other": 1}).to_csv(tmp_path / "a.csv", index=False)

    assert tags_in(tmp_path / "a.csv") == LISTS


def test_list_columns_keep_a_delimiter_within_a_tag(tmp_path):
    lists = [["a,b"], ["c", " ", "d\ne"], []]
    pq.write_table(pa.table({"cell": lists}), tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"cell": each}) for each in lists))
    (tmp_path / "a.csv").write_text('cell,other\n"a,b",1\n"c/ /d\ne",1\n,1\n')
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        for each in lists:
            writer.write(example(cell=each))

    for file in tmp_path.iterdir():
        assert tags_in(file, delimiter="/") == [["a,b"], ["c", "d e"], None], file


@pytest.mark.parametrize("cell", ['["a", "b"', '[["a"], ["b"]]', '{"a": 1}'])
def test_what_is_no_flat_list_is_refused(tmp_path, cell):
    pd.DataFrame({"cell": ["a", cell], "other": 1}).to_csv(tmp_path / "a.csv", index=False)

    with pytest.raises(DataError, match=r"line 3.*is not a list of tags"):
        tags_in(tmp_path / "a.csv")


def test_init_tells_tags_from_names_numbers_and_arrays():
    random = np.random.default_rng(0)
    lists = [random.choice(20, random.integers(1, 5), replace=False).tolist() for _ in range(200)]
    columns = {
        "tags": [
            [json.dumps(each) for each in lists],
            [json.dumps([f"tag {tag}" for tag in each]) for each in lists],
            *([mark.join(f"tag{tag}" for tag in each) for each in lists] for mark in ("|", "; ", ", ")),
        ],
        "number": [
            [f"[{each[0]}.5e-3 nan 1.]" for each in lists],
            [f"[{each[0]}, NA]" for each in lists],
            [json.dumps(each[:1] * 3) for each in lists],
            [f"{7 ** each[0]:,}" for each in lists],
        ],
        "category": [[f"Town{each[0]}, S{len(each)}" for each in lists]],
    }

    for kind, samples in columns.items():
        assert [guess_column("x", pa.array(each), np.zeros(200)).type for each in samples] == [kind] * len(samples)


def test_only_a_category_is_a_list(tmp_path):
    with pytest.raises(ConfigError, match="`list` applies to a category"):
        load_config(write_project(tmp_path, days=0, features={"size": {"type": "number", "list": True}}))


def tagged(day, prefix="t", most=6):
    random = np.random.default_rng(day.toordinal())
    lists = [[f"{prefix}{tag}" for tag in random.permutation(12)[: random.integers(most)]] for _ in range(200)]
    sold = [int(f"{prefix}3" in each or f"{prefix}7" in each) for each in lists]
    return pd.DataFrame({"tags": ["|".join(each) for each in lists], "other": "x|y", "sold": sold})


def test_trees_and_the_network_learn_from_tags_and_serve_them(tmp_path):
    file = write_project(tmp_path, tagged, days=5, features={"tags": TAGS, "other": TAGS})

    result = mlcore.run(file, LAST_DAY)

    run = latest_run(load_config(file))
    members = run.output("select", Selected).value.checkpoint.members
    assert len(members) > 1 and all(each.scores["auc"] > 0.99 for each in members)
    lists = [["t1", "t3"], [" t3", "t1", "t3"], [], ["new"], [*(f"n{number}" for number in range(500)), "t7"]]
    rows = pd.DataFrame({"tags": lists, "other": [["x"]] * len(lists)})
    predicted = mlcore.predict(file, rows)
    assert predicted.prediction.tolist() == [1, 1, 0, 0, 1]
    assert predicted.probability[0] == pytest.approx(predicted.probability[1], abs=1e-6)
    moved = str(shutil.copytree(result.model_path, tmp_path / "moved"))
    signatures = tf.saved_model.load(moved).signatures
    padded = tf.ragged.constant(lists).to_tensor()
    examples = tf.constant([example(tags=each, other=["x"]) for each in lists])
    with packaged(locate(moved), "run") as package:
        pyfunc = Pyfunc(package / "saved_model")
    for served in (
        signatures["serving_default"](tags=padded, other=tf.fill([len(lists), 1], "x")),
        signatures["serving_examples"](examples=examples),
        pyfunc.predict(rows),
    ):
        assert np.allclose(served["probability"], predicted.probability, atol=1e-6)
    (instance,) = json.loads(run.output("evaluate", Evaluation).value.request)["instances"]
    assert signatures["serving_default"](**{name: tf.constant([each]) for name, each in instance.items()})
    assert signatures["serving_examples"](examples=tf.constant([b""]))["prediction"].numpy().tolist() == [0]

    for change, message in [({"prefix": "u"}, r"new value .* of \d+ tags"), ({"most": 2}, "number of tags of 'tags'")]:
        write_day(tmp_path, LAST_DAY, tagged(LAST_DAY, **change))
        with pytest.raises(DataError, match=message):
            run_to(file, "validate")
