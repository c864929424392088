"""What tf.Transform adds to a forecast's windows for `auto`: the statistical forecasts, and a unit that is never 0."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import DAY, SCALE
from mlcore.data.ingest.pieces import flat_values
from mlcore.features.transform.statistical import statistical_forecasts
from mlcore.features.transform.windows import WindowEncoder
from mlcore.libraries import tf
from mlcore.records.model import LabelSpec
from mlcore.tasks.forecast import floor_of

ANCHORS, SUMMARY, SIZE = "history_forecasts", "history_summary", "history_size"
# The least unit, as a share of the level. Where inputs are known ahead, one of them may move even a constant series.
_LEAST_UNIT, _LEAST_UNIT_WITH_KNOWN = 1e-4, 0.05
_ZEROS_UNIT = 0.15
_MOST_SIZE = 20.0
_HALF_LIFE = 0.4
"""As a share of the time that the rows span."""
_MOST_EMPHASIS = 10


@dataclass(frozen=True)
class AnchorEncoder(WindowEncoder):
    is_median: bool
    days: tuple[dt.date, dt.date]
    """The first and the last that have rows."""

    label_outputs = (*WindowEncoder.label_outputs, ANCHORS, SUMMARY, SIZE)

    def preprocessing_fn(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        windowing, outputs = self.windowing, super().preprocessing_fn(inputs)
        labels = tf.stack([inputs[name] for name in windowing.labels], axis=-1)
        level, spread = outputs["history_level"], outputs["history_spread"]
        unit = self._unit(level, spread, tf.reduce_max(tf.abs(tf.where(tf.math.is_finite(labels), labels, 0.0)), 1))
        history = outputs["history"] * (spread / unit)[:, None]
        forecasts = statistical_forecasts(labels, windowing, self.is_median)
        wide_level, wide_unit = (tf.cast(each, tf.float64)[:, None, :, None] for each in (level, unit))
        scores = tf.cast((forecasts - wide_level) / wide_unit, tf.float32)

        def change(steps: int) -> tf.Tensor:
            moves = tf.abs(history[:, steps:] - history[:, :-steps])
            return tf.reduce_sum(moves, axis=1) / max(windowing.input_window - steps, 1)

        shares = [
            tf.reduce_mean(each, axis=1) for each in (tf.cast(labels == 0, tf.float32), outputs["history_missing"])
        ]
        return outputs | {
            "history": history,
            "history_spread": unit,
            ANCHORS: tf.reshape(scores, (-1, windowing.horizon, scores.shape[2] * scores.shape[3])),
            SUMMARY: tf.concat([change(1), change(windowing.season), *shares, spread / unit], axis=1),
            SIZE: tf.minimum(tf.abs(level) / unit, _MOST_SIZE),
        }

    def emphasis(self, windows: pa.Table, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Factors on the training weights. Newer windows count more, and errors count as they do in MASE.

        Without the second, the windows that happen to be calm would rule the loss.
        """
        first, last = np.array(self.days, "datetime64[D]").astype(np.int64)
        age = (last - windows[DAY].cast(pa.int32()).to_numpy()) / max(last - first, 1)
        units = outputs["history_spread"]
        scales = flat_values(windows[SCALE]).to_numpy().reshape(units.shape)
        ratios = (units / np.where(scales > 0, scales, units)).clip(1 / _MOST_EMPHASIS, _MOST_EMPHASIS)
        return np.asarray(0.5 ** (age / _HALF_LIFE) * ratios.mean(axis=1))

    def _unit(self, level: tf.Tensor, spread: tf.Tensor, peak: tf.Tensor) -> tf.Tensor:
        """A window of zeros has no size of its own, and takes that of the smallest other window in training."""
        import tensorflow_transform as tft

        reach = [self.windowing.input_window + self.windowing.horizon]
        has_known = self.holidays is not None or reach in self.windowing.shapes.values()
        unit = tf.maximum(spread, tf.abs(level) * (_LEAST_UNIT_WITH_KNOWN if has_known else _LEAST_UNIT))
        smallest = tft.min(tf.where(peak > 0, peak, tf.float32.max), reduce_instance_dims=False)
        return tf.where(unit > 0, unit, _ZEROS_UNIT * tf.where(smallest < tf.float32.max, smallest, 1.0))


class StatisticalForecast:
    """One of the statistical forecasts as a predictor, which reads it from the tensors that `AnchorEncoder` makes."""

    is_custom = False
    state: Any = ()

    def __init__(self, index: int, label: LabelSpec) -> None:
        self._index, self._label = index, label

    def scores(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """On the scale of the history."""
        return tensors[ANCHORS][..., self._index :: tensors[ANCHORS].shape[-1] // len(self._label.names)]

    def outputs(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        level = tensors["history_level"][:, None]
        values = level + self.scores(tensors) * tensors["history_spread"][:, None]
        # A 0 that went through the scaling must be a 0 again.
        values = tf.where(tf.abs(values) < 1e-6 * tf.abs(level), 0.0, values)
        return tf.maximum(values, floor_of(self._label, tensors["history_lowest"]))
