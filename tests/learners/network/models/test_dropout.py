import numpy as np
import pytest
import tensorflow as tf

from mlcore.learners.network.models.inputs import Dropout


@pytest.mark.parametrize(("rate", "shape"), [(0.1, (4000, 64)), (0.5, (4000, 3, 7))])
def test_dropout_drops_its_share_keeps_the_mean_and_draws_anew(rate, shape):
    layer, ones = Dropout(rate, seed=0), tf.ones(shape)
    first, second = (layer(ones, training=True).numpy() for _ in range(2))
    np.testing.assert_allclose((first == 0).mean(axis=0), rate, atol=0.04)
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert (first != second).any()
    assert (layer(ones).numpy() == 1).all()
