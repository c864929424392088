"""The loss of a forecast's network, and the point forecasts and quantiles that its outputs stand for."""

from statistics import NormalDist

import numpy as np

from mlcore.environment import heavy_imports
from mlcore.records.model import LabelSpec
from mlcore.serving.export.bands import floor_of

with heavy_imports():
    import tensorflow as tf

_MOST_SPREADS = 100.0
# Beyond this many spreads a squared error grows only linearly, so that one wild value cannot swamp a batch.
_SQUARED_SPREADS = 20.0
_FIRST_DEVIATION = 0.5
_SLOPE_BELOW_ZERO = 0.1
Raw = tuple[tf.Tensor, ...]


class ForecastHead:
    """The network predicts how far each value lies from its window's level, in that window's spreads.

    At each step come the labels' point forecasts and then, label by label, how far each quantile lies from that.
    """

    def __init__(self, label: LabelSpec, knows_zero: bool = False) -> None:
        """`knows_zero`: the loss treats a forecast below 0 nearly as the 0 that is served."""
        self._label, self._knows_zero = label, knows_zero

    def losses(self, raw: Raw, targets: tf.Tensor) -> tf.Tensor:
        level, spread = raw[1][:, None], raw[2][:, None]
        known = tf.math.is_finite(targets)
        wanted = tf.math.divide_no_nan(tf.where(known, targets, level) - level, spread)
        # A jump after a nearly constant window is a huge number of spreads, which would swamp the reported loss.
        wanted = tf.clip_by_value(wanted, -_MOST_SPREADS, _MOST_SPREADS)
        zero = tf.maximum(tf.math.divide_no_nan(floor_of(self._label, *raw[3:]) - level, spread), -1e9)

        def bounded(scores: tf.Tensor, zero: tf.Tensor) -> tf.Tensor:
            return scores + (1 - _SLOPE_BELOW_ZERO) * tf.nn.relu(zero - scores) if self._knows_zero else scores

        if self._label.point == "mean":
            distances = tf.abs(self._points(raw) - wanted)
            near = tf.minimum(distances, _SQUARED_SPREADS)
            errors = near * (distances - near / 2)
        else:
            errors = tf.abs(bounded(self._points(raw), zero) - wanted)
        if self._label.quantiles:
            levels = np.array(self._label.levels, np.float32)
            misses = wanted[..., None] - bounded(self._quantiles(raw), zero[..., None])
            errors += tf.reduce_mean(tf.maximum(levels * misses, (levels - 1) * misses), axis=-1)
        return tf.reduce_mean(errors * tf.cast(known & (spread > 0), tf.float32), axis=[1, 2])

    def outputs(self, raw: Raw) -> tf.Tensor:
        values = raw[1][:, None] + self._points(raw) * raw[2][:, None]
        return tf.maximum(values, floor_of(self._label, *raw[3:]))

    def quantiles(self, raw: Raw) -> tf.Tensor:
        """[batch, horizon, labels, levels], in order, and before any calibration."""
        values = raw[1][:, None, :, None] + self._quantiles(raw) * raw[2][:, None, :, None]
        return tf.maximum(tf.sort(values), floor_of(self._label, *raw[3:])[..., None])

    def _steps(self, raw: Raw) -> tf.Tensor:
        horizon = self._label.shape[0]
        return tf.reshape(raw[0], (-1, horizon, self._label.units // horizon))

    def _points(self, raw: Raw) -> tf.Tensor:
        return self._steps(raw)[..., : len(self._label.names)]

    def _quantiles(self, raw: Raw) -> tf.Tensor:
        label = self._label
        distances = tf.reshape(self._steps(raw)[..., len(label.names) :], (-1, *label.shape, len(label.levels)))
        start = [_FIRST_DEVIATION * NormalDist().inv_cdf(each) for each in label.levels]
        return tf.stop_gradient(self._points(raw))[..., None] + distances + start
