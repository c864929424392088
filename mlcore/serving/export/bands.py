"""A forecast's served quantiles: the network's, stretched so that they hold on the eval split."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mlcore.data.columns.declared import TARGET
from mlcore.environment import heavy_imports
from mlcore.records.model import LabelSpec
from mlcore.tasks.forecast import floor_of

with heavy_imports():
    import tensorflow as tf

_FACTORS = np.geomspace(0.25, 4, 81)
_MOST_VALUES = 200_000
# A factor is drawn towards 1 about as strongly as by this many separate horizons.
_PRIOR_HORIZONS = 2


def served_quantiles(label: LabelSpec, predictor: Any, tensors: Mapping[str, tf.Tensor], point: tf.Tensor) -> tf.Tensor:
    """[batch, horizon, labels, quantiles], which never cross."""
    factors = np.array(label.band_factors or 1, np.float32)
    return tf.sort(_stretched(factors, *_parts(label, predictor, tensors, point)))


def fit_band_factors(
    label: LabelSpec, predictor: Any, batches: Iterable[Mapping[str, np.ndarray]]
) -> list[list[float]]:
    """For each label and quantile, the factor on its distance from the median that leaves the right share beyond it.

    The two ends of a band share a factor. One period often lies above or below its forecast as a whole, and that
    says little about the next.
    """

    @tf.function(reduce_retracing=True, autograph=predictor.is_custom)
    def forward(batch: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
        learned, *rest = _parts(label, predictor, batch, predictor.outputs(batch))
        return [learned, *(tf.broadcast_to(each, tf.shape(learned[..., :1])) for each in rest)]

    parts = [[batch[TARGET][..., None], *(each.numpy() for each in forward(batch))] for batch in batches]
    arrays = [np.concatenate(each) for each in zip(*parts, strict=True)]
    horizons = len(arrays[0]) / label.shape[0] + 1
    chosen = np.random.default_rng(0).permutation(len(arrays[0]))[: _MOST_VALUES // label.shape[0] + 1]
    targets, *pieces = (each[chosen] for each in arrays)
    levels = np.array(label.quantiles)
    counts = np.isfinite(targets).sum(axis=(0, 1)).clip(1)

    def beyond(factor: float) -> np.ndarray:
        values = _stretched(np.float32(factor), *pieces).numpy()
        return np.asarray(np.where(levels < 0.5, targets < values, targets > values).sum(axis=(0, 1)) / counts)

    excess = np.stack([beyond(each) for each in _FACTORS]) - np.minimum(levels, 1 - levels)
    together = np.isclose(np.abs(levels - 0.5), np.abs(levels - 0.5)[:, None])
    # Of factors that do equally well, the nearest to 1.
    costs = np.abs(excess @ together) + 0.01 * np.abs(np.log(_FACTORS))[:, None, None]
    factors = _FACTORS[costs.argmin(axis=0)] ** (horizons / (horizons + _PRIOR_HORIZONS))
    return list(np.where(levels == 0.5, 1, factors).round(3).tolist())


def _parts(label: LabelSpec, predictor: Any, tensors: Mapping[str, tf.Tensor], point: tf.Tensor) -> list[tf.Tensor]:
    """The network's quantiles, the median that they lie around, and the least that any may be."""
    learned = predictor.quantiles(tensors)
    median = point[..., None] if label.point == "median" else learned[..., label.levels.index(0.5), None]
    levels = np.array(label.quantiles)
    wanted = tf.gather(learned, [label.levels.index(each) for each in label.quantiles], axis=3)
    # The point forecast is a blend's, so the network's quantiles may lie on the wrong side of it.
    wanted = tf.where(
        levels < 0.5, tf.minimum(wanted, median), tf.where(levels > 0.5, tf.maximum(wanted, median), median)
    )
    return [wanted, median, floor_of(label, tensors.get("history_lowest"))[..., None]]


def _stretched(factors: Any, learned: Any, median: Any, floor: Any) -> tf.Tensor:
    """A quantile of 0 stays 0: a little more would leave out every step without a sale."""
    return tf.where(learned <= floor, floor, tf.maximum(median + factors * (learned - median), floor))
