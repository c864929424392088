"""All that the gate keeps of a set of test rows: the metrics' sums for each group of the bootstrap."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from mlcore.evaluation import bootstrap
from mlcore.evaluation.merging import merged
from mlcore.evaluation.metrics import exact_edges, group_sums, metric_value, terms_of, totals, value_of
from mlcore.records.evaluation import Comparison
from mlcore.tasks import Task
from mlcore.tasks.scored import Direction, Scored

_BINS_PER_CLASS, _BINS_OF_ALL_LABELS = 64, 4096


@dataclass(frozen=True)
class ScoreBins:
    """The lower edges of the ranges into which a model's scores are counted, the same for every piece."""

    coarse: np.ndarray
    """For the bootstrap."""
    fine: np.ndarray
    """For the metric's value, which is exact if the sample has every positive row."""

    @classmethod
    def of(cls, task: Task, positive: np.ndarray, negative: np.ndarray) -> Self:
        """From a sample of each class's scores. Each brings its own edges, or a rare one would fall in a single bin."""
        labels = math.prod(task.label.shape)
        bins = min(_BINS_PER_CLASS, _BINS_OF_ALL_LABELS / labels)
        edges = [np.sort(each)[:: math.ceil(len(each) / bins) or 1] for each in (positive, negative)]
        return cls(np.unique(np.concatenate([*edges, [-np.inf]])), exact_edges(positive, labels))


def scores_by_class(scored: Scored, metrics: Collection[str]) -> list[np.ndarray]:
    """The scores of the positive and of the negative rows, if one of the metrics is `by_score`."""
    for name, metric in scored.task.metrics.items():
        if metric.by_score and name in metrics:
            scores, *sides = metric.terms(scored)
            return [scores[side] for side in sides]
    return []


@dataclass(frozen=True)
class _Sums:
    """Every field but the task merges."""

    task: Task

    def __add__(self, other: Self) -> Self:
        pairs = ((getattr(self, each.name), getattr(other, each.name)) for each in fields(self)[1:])
        return type(self)(self.task, *(merged(*pair) for pair in pairs))


@dataclass(frozen=True)
class ModelSums(_Sums):
    broken: int
    """Rows whose output is not finite."""
    sums: dict[str, tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]]
    """For each built-in metric: over all rows, and by group."""
    rows: list[tuple[Scored, np.ndarray]]
    """A metric of the user's own has no sums, so for one of those the rows are kept, with their groups."""

    @classmethod
    def of(cls, scored: Scored, groups: np.ndarray, metrics: Collection[str], bins: ScoreBins | None) -> Self:
        task, weights = scored.task, scored.row_weights
        built_in = {name: task.metrics[name] for name in metrics if name not in scored.extra}
        by_terms: dict[Any, Any] = {}
        for metric in {each.terms: each for each in built_in.values()}.values():
            terms = terms_of(metric, scored)
            if bins and metric.by_score:
                by_group = group_sums(terms, weights, bins.coarse, groups, bootstrap.GROUPS)
                # There may be hundreds of slices, and each has its own histograms.
                by_group = tuple(each.astype(np.float32) for each in by_group)
                by_terms[metric.terms] = tuple(totals(terms, weights, bins.fine)), by_group
            else:
                by_group = group_sums(terms, weights, None, groups, bootstrap.GROUPS)
                by_terms[metric.terms] = tuple(each.sum(axis=0) for each in by_group), by_group
        sums = {name: by_terms[metric.terms] for name, metric in built_in.items()}
        rows = [(scored, groups)] if len(built_in) < len(metrics) else []
        return cls(task, int(np.count_nonzero(~scored.finite)), sums, rows)

    def value(self, metric: str) -> float | None:
        if metric not in self.sums:
            return metric_value(self._joined()[0], metric)
        return None if self.broken else value_of(self.task.metrics[metric], self.sums[metric][0])

    def resampled(self, metric: str, filled: np.ndarray) -> np.ndarray:
        if metric not in self.sums:
            scored, groups = self._joined()
            return bootstrap.resampled_user_metric(scored, metric, groups)
        return bootstrap.resampled(self.task.metrics[metric], [each[filled] for each in self.sums[metric][1]])

    def _joined(self) -> tuple[Scored, np.ndarray]:
        scored, groups = zip(*self.rows, strict=True)
        return Scored.joined(scored), np.concatenate(groups)


@dataclass(frozen=True)
class Pair(_Sums):
    """The candidate, and perhaps another model, on the same rows."""

    group_rows: np.ndarray
    class_rows: np.ndarray | None
    candidate: ModelSums
    other: ModelSums | None

    @classmethod
    def of(
        cls, models: Sequence[Scored], bins: Sequence[ScoreBins | None], groups: np.ndarray, metrics: Collection[str]
    ) -> Self:
        """Of one piece. The candidate comes first."""
        ours, *theirs = (ModelSums.of(each, groups, metrics, edges) for each, edges in zip(models, bins, strict=False))
        group_rows = np.bincount(groups, minlength=bootstrap.GROUPS)
        return cls(ours.task, group_rows, ours.task.class_rows(models[0]), ours, theirs[0] if theirs else None)

    @classmethod
    def of_rows(cls, models: Sequence[Scored], metrics: Collection[str], blocks: np.ndarray | None = None) -> Self:
        """Where there is only one piece. Rows that share a value of `blocks` are resampled together."""
        bins = [ScoreBins.of(it.task, *scores) if (scores := scores_by_class(it, metrics)) else None for it in models]
        if blocks is None:
            return cls.of(models, bins, bootstrap.groups_of_rows(len(models[0])), metrics)
        return cls.of(models, bins, bootstrap.groups_of_blocks(blocks, np.unique(blocks)), metrics)

    @property
    def rows(self) -> int:
        return int(self.group_rows.sum())

    @property
    def rarer_class(self) -> float:
        """Its rows, in a task that needs enough of each class."""
        return math.inf if self.class_rows is None else int(self.class_rows.min())

    @property
    def has_other(self) -> bool:
        return self.other is not None

    @property
    def user_metrics(self) -> Collection[str]:
        return self.candidate.rows[0][0].extra if self.candidate.rows else ()

    def values(self, metric: str, direction: Direction | None, *, alone: bool = False) -> Comparison:
        """Without margins. `alone` leaves the other model out."""
        theirs = None if alone or self.other is None else self.other.value(metric)
        return Comparison(metric=metric, direction=direction, candidate=self.candidate.value(metric), other=theirs)

    def compare(
        self, metric: str, direction: Direction | None, confidence: float, *, alone: bool = False
    ) -> Comparison:
        """With margins that give one-sided bounds at this confidence."""
        values, filled = self.values(metric, direction, alone=alone), self.group_rows > 0
        by_class = metric in self.candidate.sums and self.task.metrics[metric].needs_both_classes
        units = min(int(filled.sum()), self.rarer_class if by_class else math.inf)
        if units < 2 or values.candidate is None:
            return values
        theirs = self.other.resampled(metric, filled) if self.other and values.other is not None else None
        margins = bootstrap.margins(self.candidate.resampled(metric, filled), theirs, units, confidence)
        return values.model_copy(update=margins)
