"""Keras's Adam, with each variable's update as one operation."""

from collections.abc import Mapping
from typing import Any

from mlcore.environment import heavy_imports

with heavy_imports():
    import keras
    import tensorflow as tf


class Adam(keras.optimizers.Adam):
    """Keras writes the same arithmetic in twenty operations, which take long to trace and pass over a table each."""

    shares: Mapping[int, float] = {}
    """For some variables, by their position: the share of the learning rate that they get."""

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        index, dtype = self._get_variable_index(variable), variable.dtype
        step = tf.cast(self.iterations.value + 1, dtype)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=tf.cast(learning_rate, dtype) * self.shares.get(index, 1.0),
            beta1=tf.constant(self.beta_1, dtype),
            beta2=tf.constant(self.beta_2, dtype),
            epsilon=tf.constant(self.epsilon, dtype),
            grad=gradient,
        )
