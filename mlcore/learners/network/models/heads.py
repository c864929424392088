"""A head gives the loss of a network's raw outputs, and the predictions that they stand for.

Every `Task` is one. Those here wrap a task, for networks whose outputs need a step before it.
"""

from typing import Any, Protocol

from mlcore.libraries import tf


class Head(Protocol):
    def losses(self, raw: Any, targets: tf.Tensor) -> tf.Tensor:
        """One for each example."""

    def outputs(self, raw: Any) -> tf.Tensor:
        """Class probabilities [batch, classes], or values [batch, *label.shape] in the label's own units."""

    def quantiles(self, raw: Any) -> tf.Tensor:
        """Asked only if the label has some."""


class MembersHead:
    """For raw outputs of [batch, members, units]. Each member has a loss of its own, and their mean predicts."""

    def __init__(self, head: Head) -> None:
        self._head = head

    def losses(self, raw: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        _, members, units = raw.shape
        losses = self._head.losses(tf.reshape(raw, [-1, units]), tf.repeat(targets, members, axis=0))
        return tf.reduce_mean(tf.reshape(losses, [-1, members]), axis=1)

    def outputs(self, raw: tf.Tensor) -> tf.Tensor:
        return self._head.outputs(tf.reduce_mean(raw, axis=1))

    def quantiles(self, raw: tf.Tensor) -> tf.Tensor:
        return self._head.quantiles(tf.reduce_mean(raw, axis=1))


class StudentHead:
    """A classifier that trains on its teacher's probabilities. Its raw outputs are logits over the temperature."""

    def __init__(self, head: Head, temperature: float) -> None:
        self._head, self._temperature = head, temperature

    def losses(self, raw: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        if targets.dtype.is_integer:  # The true classes of the eval split.
            return self._head.losses(raw * self._temperature, targets)
        logits = tf.reshape(raw, [-1, raw.shape[-1]])
        if logits.shape[1] == 1:
            logits = tf.pad(logits, [[0, 0], [1, 0]])
        softened = targets ** (1 / self._temperature)
        # Rows that only fill up a batch are all zeros.
        softened = tf.math.divide_no_nan(softened, tf.reduce_sum(softened, axis=1, keepdims=True))
        return -tf.reduce_sum(softened * tf.nn.log_softmax(logits), axis=1)

    def outputs(self, raw: tf.Tensor) -> tf.Tensor:
        return self._head.outputs(raw * self._temperature)

    def quantiles(self, raw: tf.Tensor) -> tf.Tensor:
        return self._head.quantiles(raw * self._temperature)
