import numpy as np

from mlcore.learners.network.steps import Adam, keras, tf


def test_it_takes_the_steps_of_kerass_own():
    gradients = np.random.default_rng(0).normal(size=(5, 3, 2)).astype("f")
    found = []
    for optimizer in (Adam(0.1, weight_decay=0.5), keras.optimizers.Adam(0.1, weight_decay=0.5)):
        variable = keras.Variable(np.ones((3, 2), "f"))
        for gradient in gradients:
            optimizer.apply([tf.constant(gradient)], [variable])
        found.append(variable.numpy())
    np.testing.assert_allclose(*found, rtol=1e-4)
