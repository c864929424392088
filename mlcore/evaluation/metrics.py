"""The weighted sums of which each built-in metric is a formula, and the metrics of rows in memory."""

import math
from collections.abc import Sequence

import numpy as np

from mlcore.tasks.scored import Metric, Scored

_MOST_COUNTS = 1_000_000


def compute_metrics(scored: Scored) -> dict[str, float | None]:
    """The task's metrics and the user's own. One that is undefined or not finite is None."""
    return {name: metric_value(scored, name) for name in metric_names(scored)}


def metric_names(scored: Scored) -> list[str]:
    """Only the evaluate stage scores the statistical baseline."""
    names = [*scored.task.metric_names(scored.label.quantiles), *scored.extra]
    return [name for name in dict.fromkeys(names) if name != "statistical_mae" or scored.statistical is not None]


def metric_value(scored: Scored, name: str) -> float | None:
    if not len(scored) or not scored.finite.all():
        return None
    if name in scored.extra:
        arrays = (*scored.task.for_user_metric(scored), scored.row_weights)
        # Copies, because a function that sorts or clips in place would change every later metric.
        value = scored.extra[name](*(each.copy() for each in arrays))
        return float(value) if value is not None and math.isfinite(value) else None
    metric = scored.task.metrics[name]
    terms = terms_of(metric, scored)
    edges = exact_edges(terms[0][terms[1]], math.prod(scored.label.shape)) if metric.by_score else None
    return value_of(metric, totals(terms, scored.row_weights, edges))


def terms_of(metric: Metric, scored: Scored) -> Sequence[np.ndarray]:
    with np.errstate(all="ignore"):
        return metric.terms(scored)


def value_of(metric: Metric, sums: Sequence[np.ndarray]) -> float | None:
    with np.errstate(all="ignore"):
        value = float(metric.formula(*sums))
    return value if math.isfinite(value) else None


def exact_edges(positive_scores: np.ndarray, labels: int) -> np.ndarray:
    """Lower edges that give each of these scores a range to itself. Negative rows between two need no order.

    Each of several labels has counts for all ranges, so where those would be too many, neighbouring scores share one.
    """
    scores = np.unique(positive_scores)
    scores = scores[:: len(scores) * (labels - 1) // _MOST_COUNTS + 1]
    return np.unique(np.concatenate([scores, np.nextafter(scores, np.inf), [-np.inf]]))


def totals(terms: Sequence[np.ndarray], weights: np.ndarray, edges: np.ndarray | None) -> list[np.ndarray]:
    return [each[0] for each in group_sums(terms, weights, edges, np.zeros(len(weights), np.intp), 1)]


def group_sums(
    terms: Sequence[np.ndarray], weights: np.ndarray, edges: np.ndarray | None, groups: np.ndarray, size: int
) -> tuple[np.ndarray, ...]:
    """What a metric's formula takes, for each of `size` groups of rows. A metric `by_score` needs the `edges`."""
    labels = terms[0].shape[1:]
    width = math.prod(labels)
    cells, shape = groups[:, None] * width + np.arange(width), (size, *labels)
    if edges is not None:
        scores, *terms = terms
        ranges = len(edges) - np.searchsorted(edges, scores.reshape(-1, width), side="right")
        cells, shape = cells * len(edges) + ranges, (*shape, len(edges))
    with np.errstate(all="ignore"):
        weighted = (each.reshape(-1, width) * weights[:, None] for each in terms)
        return tuple(np.bincount(cells.ravel(), each.ravel(), math.prod(shape)).reshape(shape) for each in weighted)
