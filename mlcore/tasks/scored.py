"""One model's outputs beside the truth, and the metrics that a task defines on them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self, cast

from mlcore.config.tasks import load_task
from mlcore.libraries import np
from mlcore.records.model import LabelSpec

if TYPE_CHECKING:
    from mlcore.tasks.base import Task

UserMetric = Callable[["np.ndarray", "np.ndarray", "np.ndarray"], float | None]
Direction = Literal["min", "max"]


@dataclass(frozen=True, eq=False)
class Scored:
    label: LabelSpec
    targets: np.ndarray
    """Class indices, with -1 for a class that the model never saw; or values, with NaN for one that is unknown."""
    outputs: np.ndarray
    """Class probabilities [n, classes], or values [n, *label.shape]; or what `Task.condensed` has kept of them."""
    weights: np.ndarray | None = None
    threshold: float = 0.5
    naive: np.ndarray | None = None
    """The seasonal naive forecast, shaped like `outputs`."""
    extra: Mapping[str, UserMetric] = field(default_factory=dict)
    """The user's own metrics."""
    statistical: np.ndarray | None = None
    """The statistical baseline's forecast, shaped like `outputs`."""
    scales: np.ndarray | None = None
    """[n, labels]: the unit of MASE."""
    quantiles: np.ndarray | None = None
    """[n, horizon, labels, quantiles]."""

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def task(self) -> Task:
        return cast("Task", load_task(self.label.task)(self.label))

    @property
    def _arrays(self) -> list[str]:
        return [name for name, each in vars(self).items() if isinstance(each, np.ndarray)]

    @property
    def classifies(self) -> bool:
        return self.task.classifies

    @property
    def is_condensed(self) -> bool:
        return self.outputs.dtype.names is not None

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else np.asarray(self.weights, np.float64)

    @property
    def likelihood(self) -> np.ndarray:
        """The probability that a classifier gave to each row's true class."""
        if self.is_condensed:
            return self.outputs["likelihood"]
        targets = self.targets.astype(np.intp)
        return np.where(targets < 0, 0, self.outputs[np.arange(len(self)), targets])

    @property
    def finite(self) -> np.ndarray:
        """For each row, whether all its outputs are finite."""
        values = self.likelihood if self.is_condensed else self.outputs
        if self.quantiles is not None:
            values = np.concatenate([values[..., None], self.quantiles], axis=-1)
        return np.asarray(np.isfinite(values).all(axis=tuple(range(1, values.ndim))))

    def by_label(self, values: np.ndarray) -> np.ndarray:
        """Numeric targets or outputs as [rows, steps, labels]."""
        steps = self.label.shape[0] if len(self.label.shape) == 2 else 1
        return np.asarray(values, np.float64).reshape(len(self), steps, len(self.label.names))

    def take(self, rows: np.ndarray | slice) -> Self:
        """The rows at these indices, or under this mask."""
        return replace(self, **{name: getattr(self, name)[rows] for name in self._arrays})

    def condensed(self) -> Scored:
        """With no more than the metrics need. The user's own may need everything, so with those nothing is dropped."""
        return self if self.extra else self.task.condensed(self)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._arrays
        }
        return replace(parts[0], **arrays)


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
