"""A TFX-style tabular module, from files to a live version."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlcore.config import load_config
from mlcore.config.loading import with_form_overrides
from mlcore.errors import ConfigError
from mlcore.learners import learner_of
from mlcore.pipeline.commands.check import cached_stages, drafted_through
from mlcore.pipeline.commands.score import explain
from mlcore.pipeline.stages.plan import draft_plan
from mlcore.records.training import Trained, Transformed
from mlcore.serving.batch import predict_file
from mlcore.serving.model_choice import ChosenModel
from mlcore.storage import locate
from tests.pipelines import LAST_DAY, days_ago, run_to, sales, write_project

MODULE = Path(__file__).with_name("modules") / "sales_trainer.py"


def patchy_sales(day):
    frame = sales(day).drop(columns="sold").assign(weekday=lambda rows: rows.index % 7, shop="north")
    frame.loc[::17, "size"] = None
    frame.loc[::23, "colour"] = None
    return frame


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfx") / "shop [new]"
    folder.mkdir()
    shutil.copy(MODULE, folder / "trainer.py")
    return write_project(
        folder,
        patchy_sales,
        module_file="trainer.py",
        features={"size": "number", "colour": "category", "weekday": "number"},
        label_inputs={"appeal": "number"},
        model={},
        train={"train_steps": 40, "eval_steps": 2, "custom_config": {"usual_size": 50.0}},
        gate={"slices": ["shop"]},
    )


@pytest.fixture(scope="module")
def first(project):
    return run_to(project, "publish", date=days_ago(1))


def history_of(run):
    return json.loads((run.output("train", Trained).files / "logs/history.json").read_bytes())


def test_it_goes_live_and_serves_examples_through_its_own_signature(first, tmp_path):
    import tensorflow as tf

    result = first.result()
    assert result.status == "live"
    assert result.metrics["auc"] > 0.9
    assert result.metrics["log_loss"] < 0.4, "the output holds logits"
    assert history_of(first)["steps"] == 40

    example = tf.train.Example()
    example.features.feature["weekday"].int64_list.value.append(2)
    example.features.feature["colour"].bytes_list.value.append(b"red")
    signatures = tf.saved_model.load(shutil.copytree(result.model_path, str(tmp_path / "moved"))).signatures
    assert list(signatures) == ["serving_default"]
    assert signatures["serving_default"](examples=tf.constant([example.SerializeToString()]))["outputs"][0, 0] > 0


def test_its_features_are_explained(first):
    importance = explain(first.config, first.result().version).importance
    assert min(importance["size"], importance["colour"]) > 0.05 > abs(importance["weekday"])


def test_tensors_are_typed_by_the_schema_and_sparse_where_values_are_missing(first):
    raw = {
        each["name"]: (each["type"], each["shape"])
        for each in learner_of(first.plan).preprocessor.describe(first)["raw"]
    }
    assert raw == {
        "size": ("FLOAT", "sparse"),
        "colour": ("BYTES", "sparse"),
        "weekday": ("INT", [1]),
        "appeal": ("FLOAT", [1]),
    }


def test_the_tfrecords_hold_every_transformed_row_in_order(first):
    files = first.output("transform", Transformed)
    assert (files.files / files.value.files["test"][0].name).read_bytes()[:2] == b"\x1f\x8b"
    (table,) = learner_of(first.plan).preprocessor.rows(first, "test")
    assert table["sold"].to_pylist() == (patchy_sales(days_ago(1)).appeal > 0).astype(int).tolist()


def test_batch_prediction_needs_no_column_that_only_the_label_needs(first, project, tmp_path):
    rows = patchy_sales(LAST_DAY)
    rows.drop(columns=["appeal", "shop"]).to_csv(tmp_path / "in.csv", index=False)
    predict_file(
        load_config(project), tmp_path / "in.csv", tmp_path / "out.csv", ChosenModel(locate(first.result().model_path))
    )
    assert np.mean(pd.read_csv(tmp_path / "out.csv").prediction == (rows.appeal > 0)) > 0.85


def test_a_wrong_signature_is_named_and_costs_no_training(first, project):
    with pytest.raises(ConfigError, match=r"model\.signature: .* no 'predict'.*serving_default"):
        run_to(project, "export", "model.signature=predict", date=days_ago(1))
    config = load_config(project, ["model.signature=predict"])
    assert list(cached_stages(draft_plan(config, days_ago(1))).done) == ["validate", "transform", "train", "select"]


def test_run_fn_gets_the_base_model_and_the_splits_that_the_form_asks_for(first, project):
    config = with_form_overrides(load_config(project), ["train.train_splits=[train, eval]", "train.train_steps=2"])
    # On the same day's rows, which saves a second transform.
    warm = draft_plan(config, days_ago(1)).model_copy(update={"base_model": first.result().version})
    second = drafted_through(warm, "train")

    trained = second.output("train", Trained).value
    assert trained.base_model == first.result().version
    assert history_of(second)["steps"] == 2
    assert history_of(second)["loss"][0] < 0.4, "two steps from nothing would leave about 0.7"
    assert [each.days for each in trained.trained_rows] == [[(days_ago(5), days_ago(2))]]


@pytest.mark.parametrize(
    ("override", "message"),
    [("train.custom_config={a: 1}", "cannot be changed"), ("train.train_splits=[test]", "Choose from: train, eval")],
)
def test_the_form_reaches_neither_custom_config_nor_the_test_split(project, override, message):
    with pytest.raises(ConfigError, match=message):
        with_form_overrides(load_config(project), [override])


def test_an_estimator_module_is_told_to_move_to_run_fn(project):
    (project.parent / "estimator.py").write_text(
        "def preprocessing_fn(inputs): ...\ndef trainer_fn(args, schema): ...\n"
    )
    with pytest.raises(ConfigError, match=r"Estimator.*run_fn\(fn_args\)"):
        cached_stages(draft_plan(load_config(project, ["module_file=estimator.py"]), LAST_DAY))
