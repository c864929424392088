"""Run without a GPU: the tests that need one tell TensorFlow or Keras that there is one."""

import os
import sys

import pytest

from mlcore.errors import ConfigError
from mlcore.pipeline import launchers
from mlcore.pipeline.stages.process import claim_gpus
from mlcore.pipeline.stages.runner import run_stage
from mlcore.storage.workspace import Workspace

RECURRENT = """
import keras

def build_model(inputs, hyperparameters):
    state = keras.layers.LSTM(2)(keras.layers.RepeatVector(2)(inputs.joined()))
    return keras.Model(inputs.inputs, keras.layers.Dense(inputs.units)(state))
"""


@pytest.mark.parametrize(("stage", "visible"), [("train", "0"), ("tune", "0"), ("export", "-1"), ("evaluate", "-1")])
def test_only_stages_that_train_see_gpus(planned, monkeypatch, stage, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    claim_gpus(planned(), stage)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


def test_a_stage_that_asks_for_a_gpu_does_not_fall_back_to_the_cpu(planned):
    run = planned({"stages.train.gpus": 1})
    assert launchers.runs_elsewhere(run.config, "train")
    with pytest.raises(ConfigError, match="asks for a GPU, and TensorFlow sees none"):
        launchers.start(run, "train", on_line=print, env={"CUDA_VISIBLE_DEVICES": "-1"}).wait()


def test_training_beside_a_gpu_is_deterministic_and_its_export_runs_without_one(planned, tmp_path, monkeypatch):
    import tensorflow as tf
    from tensorflow.python.framework import config

    (tmp_path / "module.py").write_text(RECURRENT)
    run = planned({"module_file": "module.py", "model": {}, "train.epochs": 1})
    run_stage(run, "transform")
    gpu = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
    try:
        with monkeypatch.context() as patch:
            patch.setattr(tf.config, "list_physical_devices", lambda kind: [gpu])
            run_stage(run, "select")
        assert config.is_op_determinism_enabled()
    finally:
        config.disable_op_determinism()
    monkeypatch.setitem(vars(sys.modules["keras.src.backend.tensorflow.rnn"]), "_is_gpu_available", lambda: True)
    run_stage(run, "export")
    [graph] = (Workspace.of(run.config).home.path / "outputs/export").rglob("saved_model.pb")
    assert b"CudnnRNN" not in graph.read_bytes()
