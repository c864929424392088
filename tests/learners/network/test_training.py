import subprocess
import sys

import numpy as np
import pytest

from mlcore.errors import DataError, MlcoreError, TrainingError
from mlcore.evaluation.metrics import compute_metrics
from mlcore.evaluation.scoring import score
from mlcore.learners.checkpoints import Checkpoints
from mlcore.learners.labelled import labelled
from mlcore.pipeline.stages.train import train_key
from mlcore.records.training import Exported, Selected, Trained
from mlcore.serving.predictor import load_model
from tests.pipelines import NETWORK, run_to


@pytest.fixture(scope="module")
def project(cached_project, tmp_path_factory):
    return cached_project(tmp_path_factory.mktemp("training"), **NETWORK)


def store_of(run):
    return Checkpoints(run.workspace.checkpoints(train_key(run)))


def last_arrays(run):
    return store_of(run).load(store_of(run).listed()[-1])


@pytest.mark.parametrize("cut_short", [False, True])
def test_an_interrupted_training_ends_as_an_undisturbed_one(project, monkeypatch, cut_short):
    run = run_to(project, "train")
    expected, history = last_arrays(run), run.output("train", Trained).value.checkpoints
    store_of(run).folder.parent.delete()

    commit = Checkpoints.commit

    def failing(store, arrays, step, **fields):
        if step == history[2].step:
            raise RuntimeError("killed")
        return commit(store, arrays, step, **fields)

    with monkeypatch.context() as patch, pytest.raises(MlcoreError, match="killed"):
        patch.setattr(Checkpoints, "commit", failing)
        run_to(project, "train")
    first, second = store_of(run).listed()
    if cut_short:
        file = store_of(run).folder / second.file
        file.write_bytes(file.read_bytes()[:100])

    resumed = run_to(project, "train").output("train", Trained).value.checkpoints
    assert resumed[0] == first
    assert (resumed[1].file == second.file) != cut_short
    assert [each.scores for each in resumed] == [each.scores for each in history]
    for name, values in last_arrays(run).items():
        np.testing.assert_array_equal(values, expected[name], name)


def test_the_export_is_the_chosen_checkpoint_and_training_stops_early(project):
    run = run_to(project, "export", "train.epochs=50", "train.patience=2", "select.metric=log_loss")
    trained, chosen = run.output("train", Trained), run.output("select", Selected).value.checkpoint
    assert trained.value.checkpoints[-3] == chosen
    assert chosen.scores["log_loss"] == min(each.scores["log_loss"] for each in trained.value.checkpoints)
    model = load_model(run.output("export", Exported).files / "model")
    again = compute_metrics(score(model, labelled(run, "eval")))
    assert again["log_loss"] == pytest.approx(chosen.scores["log_loss"], rel=1e-4)
    assert "tfevents" in (trained.files / "logs").children()[0]


def test_a_loss_that_is_never_finite_fails_the_run(project):
    with pytest.raises(TrainingError, match="learning_rate"):
        run_to(project, "export", "train.learning_rate=1e30")


def test_max_steps_ends_training_between_checkpoints_and_without_an_eval_split_the_latest_is_chosen(project):
    run = run_to(project, "select", "split.eval_days=0", "train.max_steps=25", "train.checkpoint_steps=10")
    checkpoints = run.output("train", Trained).value.checkpoints
    assert [each.step for each in checkpoints] == [10, 20, 25]
    assert run.output("select", Selected).value.checkpoint == checkpoints[-1]


def test_an_empty_eval_split_is_refused_before_training(project):
    with pytest.raises(DataError, match="eval split has no examples"):
        run_to(project, "train", "split={eval: 0.000001, test: 0.1}")


MIRRORED = """
import tensorflow as tf

def two_devices():
    if not tf.config.get_logical_device_configuration(cpu := tf.config.list_physical_devices("CPU")[0]):
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
"""


@pytest.mark.integration
def test_two_devices_reach_the_weights_of_one_and_can_use_mixed_precision(project):
    (project.parent / "mirrored.py").write_text(MIRRORED)
    plain = ["model.dropout=0", "train.epochs=1"]
    mirrored = [*plain, "train.strategy=mirrored.py:two_devices"]
    mixed = ["train.strategy=mirrored.py:two_devices", "train.mixed_precision=true"]
    alone = run_to(project, "train", *plain)
    # Logical devices can only be set up in a fresh interpreter.
    script = (
        f"from tests.pipelines import run_to\nfor each in {[mirrored, mixed]}: run_to({str(project)!r}, 'train', *each)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    expected = last_arrays(alone)
    for name, values in last_arrays(run_to(project, "train", *mirrored)).items():
        np.testing.assert_allclose(values, expected[name], atol=1e-4, err_msg=name)
    assert run_to(project, "publish", *mixed).result().metrics["auc"] > 0.9
