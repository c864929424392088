"""For each task: the loss of a network's raw outputs, and the predictions that they stand for."""

from typing import Any, Protocol

from mlcore.environment import heavy_imports
from mlcore.records.design import Scaling
from mlcore.records.model import LabelSpec

with heavy_imports():
    import tensorflow as tf


class Head(Protocol):
    def losses(self, raw: Any, targets: tf.Tensor) -> tf.Tensor:
        """One for each example."""

    def outputs(self, raw: Any) -> tf.Tensor:
        """Class probabilities [batch, classes], or values [batch, *label.shape] in the label's own units."""


class BinaryHead:
    def losses(self, raw: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(targets > 0, tf.float32), tf.reshape(raw, [-1]))

    def outputs(self, raw: tf.Tensor) -> tf.Tensor:
        logits = tf.reshape(raw, [-1])
        return tf.sigmoid(tf.stack([-logits, logits], axis=1))


class MulticlassHead:
    def losses(self, raw: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        # A class that the training split lacks is -1, and adds nothing.
        return -tf.reduce_sum(tf.one_hot(targets, raw.shape[-1]) * tf.nn.log_softmax(raw), axis=1)

    def outputs(self, raw: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(raw)


class RegressionHead:
    """The model predicts each label's z-score."""

    def __init__(self, label: LabelSpec, scaling: Scaling) -> None:
        self._scaling = scaling
        self._shape = label.shape

    def losses(self, raw: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        scores = (tf.reshape(targets, [-1, len(self._scaling.mean)]) - self._scaling.mean) / self._scaling.scale
        errors = tf.reshape(raw, tf.shape(scores)) - tf.where(tf.math.is_finite(scores), scores, 0.0)
        return tf.reduce_mean(tf.where(tf.math.is_finite(scores), tf.square(errors), 0.0), axis=1)

    def outputs(self, raw: tf.Tensor) -> tf.Tensor:
        scores = tf.reshape(raw, [-1, len(self._scaling.mean)])
        return tf.reshape(scores * self._scaling.scale + self._scaling.mean, [-1, *self._shape])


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


def head_of(label: LabelSpec, scaling: Scaling | None = None) -> Head:
    """For a table's label. `scaling` replaces the label's own."""
    if label.task == "regression":
        return RegressionHead(label, scaling or Scaling(mean=label.mean, scale=label.scale))
    return BinaryHead() if label.task == "binary" else MulticlassHead()
