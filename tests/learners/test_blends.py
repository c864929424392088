"""`auto` and `trees`, through the real stages."""

import json

import numpy as np
import pyarrow as pa
import pytest
from tensorflow.core.protobuf import saved_model_pb2

from mlcore.learners import learner_of
from mlcore.learners.from_run import dataset_of
from mlcore.pipeline.commands.continuous_eval import watch
from mlcore.pipeline.stages.export import export_checkpoint
from mlcore.records.evaluation import Evaluation
from mlcore.records.training import Exported, Selected, Trained, Tuned
from mlcore.serving.predictor import load_model
from mlcore.storage import locate
from tests.pipelines import BRIEF_TRAINING, LAST_DAY, days_ago, run_to, sales, write_project

pytestmark = pytest.mark.usefixtures("models_loaded_once")

AUTO = {"type": "auto", "hidden_units": [8]}
MEMBERS = ["trees", "extra_trees", "network"]


def gappy_sales(day):
    rows = sales(day)
    # An exception that trees find at once and a small network does not, so that the blend needs both.
    rows.loc[rows["size"].between(56, 58), "sold"] = 0
    rows.loc[::9, "size"] = np.nan
    return rows.assign(
        never=np.nan, note=np.where(rows.appeal > 0, "much wanted", "left over"), cost=rows["size"] * 1e4
    )


def predicted(run, rows, export=None):
    model = load_model((export or run.output("export", Exported)).files / "model")
    return model.outputs(pa.Table.from_pandas(rows))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    features = {"size": "number", "colour": "category"}
    return write_project(
        tmp_path_factory.mktemp("auto"), gappy_sales, days=7, model=AUTO, train=BRIEF_TRAINING, features=features
    )


@pytest.fixture(scope="module")
def run(project):
    return run_to(project, "publish", date=days_ago(1))


def test_the_export_is_the_blend_that_was_scored(run):
    checkpoint = run.output("select", Selected).value.checkpoint
    assert [each.name for each in checkpoint.members] == MEMBERS
    assert sum(each.weight for each in checkpoint.members) == pytest.approx(1)
    assert checkpoint.members[0].weight and checkpoint.members[-1].weight
    assert all(each.scores["auc"] > 0.8 for each in checkpoint.members)
    rows = gappy_sales(days_ago(2))
    likelihood = predicted(run, rows)[np.arange(len(rows)), rows.sold]
    assert -np.log(likelihood).mean() == pytest.approx(checkpoint.scores["loss"], rel=1e-4)
    assert run.output("evaluate", Evaluation).value.passed


def test_the_export_holds_only_ops_that_need_no_xla_or_python(run):
    saved = saved_model_pb2.SavedModel.FromString(
        (run.output("export", Exported).files / "model/saved_model.pb").read_bytes()
    )
    functions = saved.meta_graphs[0].graph_def.library.function
    ops = {node.op for each in functions for node in each.node_def}
    assert "BitwiseAnd" in ops
    assert not [name for name in ops if "Xla" in name or "PyFunc" in name]
    assert not any(each.attr["_XlaMustCompile"].b for each in functions)


def test_any_checkpoint_is_a_whole_blend(run):
    first = run.output("train", Trained).value.checkpoints[0]
    rows = gappy_sales(days_ago(2))
    outputs = predicted(run, rows, export_checkpoint(run, first.step))
    assert -np.log(outputs[np.arange(len(rows)), rows.sold]).mean() == pytest.approx(first.scores["loss"], rel=1e-4)


def test_describe_lists_the_trees_and_the_layers(run):
    types = [each["type"] for each in learner_of(run.plan).parts(dataset_of(run, "train"))]
    assert types[:2] == ["LightGBM"] * 2
    assert "NumberCodes" in types


def test_trees_learn_several_labels_in_their_own_units_from_text_and_weighted_rows(tmp_path):
    def rows_of(day):
        rows = gappy_sales(day).assign(counts=np.arange(200) % 2)
        return rows.assign(appeal=rows.appeal.where(rows.counts == 1, 100), cost=rows.cost.fillna(0))

    features = {"size": "number", "never": "number", "note": "text"}
    settings = {"task": "regression", "label": ["appeal", "cost"], "weight": "counts", "features": features}
    run = run_to(write_project(tmp_path, rows_of, model={"type": "trees"}, train=BRIEF_TRAINING, **settings), "export")
    rows = gappy_sales(LAST_DAY).fillna({"cost": 0})
    appeal, cost = predicted(run, rows).T
    assert np.mean((appeal > 0) == (rows.appeal > 0)) > 0.95
    assert np.median(abs(cost - rows.cost)) < 1e4
    assert "Only a network reads train.epochs" in run.output("train", Trained).value.start_reason
    settings = run.output("export", Exported).files / "model/assets.extra/mlcore_spec.json"
    assert json.loads(settings.read_bytes())["family"] == "trees"


def test_auto_blends_a_users_model_on_their_preprocessing_equally_without_an_eval_split(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import keras\n"
        "def preprocessing_fn(inputs):\n"
        "    return {'z': (inputs['size'] - 50) / 10}\n"
        "def build_model(inputs, hyperparameters):\n"
        "    return keras.Model(inputs.inputs, keras.layers.Dense(inputs.units)(inputs.joined()))\n"
    )

    def rows_of(day):
        return sales(day).assign(grade=lambda rows: np.digitize(rows["size"], [45, 55]))

    settings = {"task": "multiclass", "label": "grade", "split": {"eval_days": 0}, "module_file": "mine.py"}
    run = run_to(write_project(tmp_path, rows_of, model={"type": "auto"}, train=BRIEF_TRAINING, **settings), "export")
    assert [each.weight for each in run.output("select", Selected).value.checkpoint.members] == [1 / 3] * 3
    rows = rows_of(LAST_DAY)
    outputs = predicted(run, rows)
    assert np.mean(outputs.argmax(axis=1) == rows.grade) > 0.95
    np.testing.assert_allclose(outputs.sum(axis=1), 1, atol=1e-5)


def test_a_search_tunes_the_network_of_a_blend_that_can_be_watched(project, tmp_path):
    settings = ("tune.trials=1", "train.epochs=1", "train.mixed_precision=true")
    run = run_to(project, "train", *settings, run_id="tuned")
    trained = run.output("train", Trained).value
    assert trained.settings["learning_rate"] == run.output("tune", Tuned).value.values["train.learning_rate"]
    (watched,) = watch(run.config, run_id="tuned", output=locate(tmp_path))
    assert watched.sets["eval"].metrics["log_loss"] == pytest.approx(trained.checkpoints[0].scores["loss"], rel=0.02)
