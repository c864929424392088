"""Keras's own callbacks, in mlcore's loop."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from mlcore.learners.network.recipe import Schedule
from tests.pipelines import SMALL_NETWORK, run_to

MODULE = """
from keras import callbacks as standard

def callbacks():
    return [
        standard.LearningRateScheduler(lambda epoch, rate: rate / 2),
        standard.ReduceLROnPlateau(patience=0, min_delta=100, factor=0.1),
        standard.ModelCheckpoint("{folder}/{{epoch}}.weights.h5", save_weights_only=True),
        standard.ModelCheckpoint("{folder}/best.keras", save_best_only=True),
        standard.TensorBoard("{folder}/board"),
    ]
"""


def test_the_standard_callbacks_change_the_rate_and_write_their_files(cached_project, tmp_path):
    (tmp_path / "model.py").write_text(MODULE.format(folder=tmp_path))
    train = {"max_steps": 6, "checkpoint_steps": 2, "learning_rate": 0.1}
    run_to(cached_project(tmp_path, model=SMALL_NETWORK, module_file="model.py", train=train), "train")

    def logged(side, name):
        events = EventAccumulator(str(tmp_path / "board" / side)).Reload().Tensors(name)
        return [float(make_ndarray(each.tensor_proto)) for each in events]

    decay = Schedule(batch_size=1, steps=6, checkpoint_steps=2, learning_rate=0.1, rows=1).decay
    # Halved as each epoch begins, and cut to a tenth as each but the first ends.
    rates = [0.05 * decay(2), 0.0025 * decay(4), 0.000125 * decay(6)]
    assert logged("train", "epoch_learning_rate") == pytest.approx(rates, rel=1e-3)
    assert len(logged("validation", "epoch_auc")) == 3
    assert sorted(each.name for each in tmp_path.glob("*.h5")) == [f"{epoch}.weights.h5" for epoch in (1, 2, 3)]

    import keras

    assert keras.saving.load_model(tmp_path / "best.keras").output_shape == (None, 1)
