"""What a task says about each of its metrics."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from mlcore.libraries import np
from mlcore.tasks.scored import Scored

Direction = Literal["min", "max"]


@dataclass(frozen=True)
class Metric:
    """A formula over the weighted sums of a few terms of each row.

    Sums merge, so pieces of a split can be measured apart. The same formula over reweighted sums gives the bootstrap.
    """

    direction: Direction | None
    """None for a metric that is best at a target, which then names its `distance`."""
    terms: Callable[[Scored], Sequence[np.ndarray]]
    """Arrays of [rows] or [rows, labels]."""
    formula: Callable[..., np.ndarray] = operator.truediv
    """Takes each term's sums, which may have a first dimension of resamples."""
    by_score: bool = False
    """The terms are a score, and whether the row is positive and negative. The formula takes the weight of the positive
    and of the negative rows in each range of scores, along the last dimension, highest first."""
    tolerance: float | None = None
    """The gate's default, in the metric's own units. Without one, it is a share of the baseline's value."""
    distance: str | None = None
    """The metric that ranks models in its place."""
    needs_both_classes: bool = False
    """It is no more certain than the rows of the rarer class allow."""
    suits_trivial: bool = True
    """Whether it is a fair measure of the trivial predictor. A constant has no precision, and may have full recall."""
    ties_trivial: bool = False
    """A model without skill beats the trivial predictor on it every other time, so it has to win with confidence."""
    of_baseline: bool = False
    """It measures a fixed method, and so is the same for every model."""


def mean_over_labels(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.asarray(totals.sum(axis=-1) / counts.sum(axis=-1))


def distance_from_zero(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.abs(mean_over_labels(totals, counts))
