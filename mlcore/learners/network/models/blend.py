"""The served form of a blend."""

from collections.abc import Mapping, Sequence
from typing import Any

from mlcore.environment import heavy_imports

with heavy_imports():
    import tensorflow as tf


class Blend:
    """The weighted mean of some predictors' outputs."""

    def __init__(self, members: Sequence[tuple[float, Any]]) -> None:
        self._members = members
        self.is_custom = any(each.is_custom for _, each in members)
        self.state = [each.state for _, each in members]

    def outputs(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        total = tf.add_n([weight * each.outputs(tensors) for weight, each in self._members])
        # In float32 the weights may add up to a little over 1, and so might a probability.
        return total / tf.add_n([tf.constant(weight) for weight, _ in self._members])


class ForecastBlend(Blend):
    """Its quantiles are the network's, even where the point forecast has no use for that."""

    def __init__(self, members: Sequence[tuple[float, Any]], network: Any) -> None:
        super().__init__(members)
        self.is_custom, self.state, self.quantiles = network.is_custom, network.state, network.quantiles
