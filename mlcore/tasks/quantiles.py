"""The loss and the metrics of predicted quantiles, for any task whose label is a number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from mlcore.libraries import np, tf
from mlcore.records.model import LabelSpec
from mlcore.tasks.scored import Metric, Scored, distance_from_zero, mean_over_labels


def pinball_losses(above: tf.Tensor, levels: Sequence[float]) -> tf.Tensor:
    """`above` is how far each value lies above each of its quantiles, which are the last dimension."""
    shares = np.array(levels, np.float32)
    return tf.reduce_mean(tf.maximum(shares * above, (shares - 1) * above), axis=-1)


def with_exact_zeros(label: LabelSpec, learned: tf.Tensor) -> tf.Tensor:
    """A quantile a hair above 0 would leave out every label that is 0."""
    if not any(label.near_zero):
        return learned
    return tf.where(tf.abs(learned) < np.array(label.near_zero, np.float32)[:, None], 0.0, learned)


def named_quantiles(label: LabelSpec, learned: tf.Tensor) -> tf.Tensor:
    """Of the levels that a model learns, those that the settings name."""
    wanted = [label.levels.index(each) for each in label.quantiles]
    return with_exact_zeros(label, tf.gather(learned, wanted, axis=-1))


def _terms(term: Callable[[np.ndarray, np.ndarray], np.ndarray], scored: Scored) -> list[np.ndarray]:
    """`term` gets how far each value lies above each of its quantiles, and their levels."""
    targets = scored.by_label(scored.targets)
    if scored.quantiles is None:
        return [np.zeros(targets[:, 0].shape)] * 2
    values = term(targets[..., None] - scored.quantiles.reshape(*targets.shape, -1), np.array(scored.label.quantiles))
    return [np.where(np.isfinite(targets), values, 0).sum(axis=1), np.isfinite(targets).sum(axis=1)]


def pinball(above: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """As `pinball_losses`, on arrays."""
    return np.asarray(np.maximum(levels * above, (levels - 1) * above).mean(axis=-1))


def _in_band(above: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.asarray((above[..., 0] >= 0) & (above[..., -1] <= 0))


def _over_nominal(above: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.asarray(_in_band(above, levels) - np.ptp(levels))


QUANTILE_METRICS = {
    "quantile_loss": Metric("min", partial(_terms, pinball), mean_over_labels, suits_trivial=False),
    "coverage": Metric(
        None, partial(_terms, _in_band), mean_over_labels, distance="coverage_error", suits_trivial=False
    ),
    "coverage_error": Metric(
        "min", partial(_terms, _over_nominal), distance_from_zero, tolerance=0.02, suits_trivial=False
    ),
}


def lacking_metrics(quantiles: Sequence[float]) -> list[str]:
    """Those that a model with these quantiles does not have. A band needs two."""
    return [] if len(quantiles) > 1 else list(QUANTILE_METRICS)[len(quantiles) :]
