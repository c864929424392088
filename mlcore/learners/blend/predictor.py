"""The served form of a blend."""

from collections.abc import Mapping, Sequence
from typing import Any

from mlcore.environment import heavy_imports

with heavy_imports():
    import tensorflow as tf


class Blend:
    """The weighted mean of some predictors' outputs, and of the quantiles of those that have any."""

    def __init__(self, members: Sequence[tuple[float, Any]]) -> None:
        self._members, self._last = [each for each in members if each[0]], members[-1][1]
        self.is_custom = any(each.is_custom for _, each in members)
        self.state = [each.state for _, each in members]

    def outputs(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return _mean([(weight, each.outputs(tensors)) for weight, each in self._members])

    def quantiles(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        members = [each for each in self._members if hasattr(each[1], "quantiles")] or [(1.0, self._last)]
        return _mean([(weight, each.quantiles(tensors)) for weight, each in members])


def _mean(parts: Sequence[tuple[float, tf.Tensor]]) -> tf.Tensor:
    # In float32 the weights may add up to a little over 1, and so might a probability.
    return tf.add_n([weight * each for weight, each in parts]) / tf.add_n([tf.constant(weight) for weight, _ in parts])
