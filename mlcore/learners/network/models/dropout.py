"""Dropout for the built-in networks."""

import math

from mlcore.environment import heavy_imports

with heavy_imports():
    import keras
    import tensorflow as tf

_LEVELS = 256


@keras.saving.register_keras_serializable("mlcore")
class Dropout(keras.layers.Dropout):
    """Draws one random byte for each unit, so the rate is rounded to 256ths.

    Keras draws a float for each, which on a CPU makes a step 15% longer.
    """

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and self.rate):
            return inputs
        units, dropped = math.prod(inputs.shape[1:]), min(round(self.rate * _LEVELS), _LEVELS - 1)
        shape = (tf.shape(inputs)[0], math.ceil(units / 4))
        words = tf.random.stateless_uniform(shape, self.seed_generator.next(), None, None, tf.int32, alg="philox")
        draws = tf.reshape(tf.bitcast(words, tf.uint8), (-1, 4 * shape[1]))[:, :units]
        kept = tf.cast(tf.reshape(draws >= dropped, (-1, *inputs.shape[1:])), inputs.dtype)
        return inputs * (kept * (_LEVELS / (_LEVELS - dropped)))
