"""A statistical forecast, read from the tensors of the transform graph."""

from collections.abc import Mapping
from typing import Any

from mlcore.environment import heavy_imports
from mlcore.features.transform.anchors import ANCHORS
from mlcore.records.model import LabelSpec
from mlcore.tasks.forecast import floor_of

with heavy_imports():
    import tensorflow as tf


class StatisticalForecast:
    is_custom = False

    def __init__(self, index: int, label: LabelSpec) -> None:
        self._index, self._label = index, label
        self.state: list[Any] = []

    def outputs(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        methods = tensors[ANCHORS].shape[-1] // len(self._label.names)
        level, unit = (tensors[name][:, None] for name in ("history_level", "history_spread"))
        values = level + tensors[ANCHORS][..., self._index :: methods] * unit
        # A 0 that went through the scaling must be a 0 again.
        values = tf.where(tf.abs(values) < 1e-6 * tf.abs(level), 0.0, values)
        return tf.maximum(values, floor_of(self._label, tensors["history_lowest"]))
