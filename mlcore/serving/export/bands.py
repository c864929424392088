"""The served quantiles of a regression or a forecast: the model's, stretched so that they hold on the eval split."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np

from mlcore.data.columns.declared import TARGET
from mlcore.features.transform.files import WEIGHT
from mlcore.libraries import tf
from mlcore.records.model import LabelSpec
from mlcore.tasks import task_of
from mlcore.tasks.quantiles import named_quantiles, with_exact_zeros
from mlcore.tasks.regression import Regression

_FACTORS = np.geomspace(0.25, 4, 161)
_MOST_VALUES = 200_000
# A factor is drawn towards 1 about as strongly as by this many separate rows or horizons.
_PRIOR_HORIZONS = 2


def served_quantiles(label: LabelSpec, predictor: Any, tensors: Mapping[str, tf.Tensor], point: tf.Tensor) -> tf.Tensor:
    """[batch, *label.shape, quantiles], which never cross."""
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

    task, levels, parts = task_of(label), np.array(label.quantiles), []
    steps = label.shape[0] if task.has_windows else 1
    for batch in batches:
        found = [batch[TARGET], *(each.numpy() for each in forward(batch))]
        shape = len(batch[TARGET]), steps, len(label.names), -1
        parts.append([batch[WEIGHT][:, None, None, None], *(each.reshape(shape) for each in found)])
    arrays = [np.concatenate(each) for each in zip(*parts, strict=True)]
    horizons = len(arrays[0]) / steps + 1
    chosen = np.random.default_rng(0).permutation(len(arrays[0]))[: _MOST_VALUES // steps + 1]
    weights, targets, learned, median, floor = (each[chosen] for each in arrays)
    # No row can lie below a quantile of 0, and the other end must not make up for that. In a forecast it does, so
    # that the band as a whole holds its share.
    weights = weights * np.isfinite(targets) * ((learned > floor) | task.has_windows)
    totals = weights.sum(axis=(0, 1)).max(axis=-1, keepdims=True).clip(1e-9)

    def excess_at(factor: float) -> np.ndarray:
        values = _stretched(np.float32(factor), learned, median, floor).numpy()
        beyond = np.where(levels < 0.5, targets < values, targets > values)
        return np.asarray((weights * (beyond - np.minimum(levels, 1 - levels))).sum(axis=(0, 1)) / totals)

    excess = np.stack([excess_at(each) for each in _FACTORS])
    together = np.isclose(np.abs(levels - 0.5), np.abs(levels - 0.5)[:, None])
    # Of factors that do equally well, the nearest to 1.
    costs = np.abs(excess @ together) + 0.01 * np.abs(np.log(_FACTORS))[:, None, None]
    factors = _FACTORS[costs.argmin(axis=0)] ** (horizons / (horizons + _PRIOR_HORIZONS))
    return list(np.where(levels == 0.5, 1, factors).round(3).tolist())


def _parts(label: LabelSpec, predictor: Any, tensors: Mapping[str, tf.Tensor], point: tf.Tensor) -> list[tf.Tensor]:
    """The model's quantiles, the median that they lie around, and the least that any may be."""
    task, learned = cast(Regression, task_of(label)), with_exact_zeros(label, predictor.quantiles(tensors))
    median = point[..., None] if task.predicts_median else learned[..., label.levels.index(0.5), None]
    levels, wanted = np.array(label.quantiles), named_quantiles(label, learned)
    # A predicted median is learned apart from the quantiles, which may therefore lie on the wrong side of it.
    wanted = tf.where(
        levels < 0.5, tf.minimum(wanted, median), tf.where(levels > 0.5, tf.maximum(wanted, median), median)
    )
    return [wanted, median, task.floor(tensors)[..., None]]


def _stretched(factors: Any, learned: Any, median: Any, floor: Any) -> tf.Tensor:
    """A quantile of 0 stays 0: a little more would leave out every step without a sale."""
    return tf.where(learned <= floor, floor, tf.maximum(median + factors * (learned - median), floor))
