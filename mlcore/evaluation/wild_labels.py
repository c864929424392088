"""Finds the few numeric labels, such as a 999999 among prices, that outweigh all others in a squared error."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import TARGET
from mlcore.evaluation.scored import Scored
from mlcore.evaluation.targets import encode_targets
from mlcore.records.model import LabelSpec

_FEWEST_VARIED = 20
_ALWAYS_FEW = 3
_LABEL_SHARE, _LABEL_GAP = 0.005, 10
_ERROR_SHARE, _ERROR_GAP = 0.02, 3


@dataclass(frozen=True)
class LabelSpread:
    """One label in one split."""

    name: str
    median: float
    reach: float
    """How far from the median the labels go that are not wild."""
    wild: np.ndarray
    dominated: bool
    """Whether the wild ones hold most of the variance."""

    @classmethod
    def of(cls, name: str, values: np.ndarray) -> Self:
        values = values[np.isfinite(values)].astype(np.float64)
        median = float(np.median(values)) if len(values) else 0.0
        distances = np.abs(values - median)
        wild = _beyond_gap(distances, int(np.count_nonzero(distances)), _LABEL_SHARE, _LABEL_GAP)
        dominated = np.linalg.norm(distances[wild]) > np.linalg.norm(distances[~wild])
        return cls(name, median, float(distances[~wild].max(initial=0)), values[wild], bool(dominated))

    def describe(self, split: str) -> str:
        return (
            f"The {split} split has {counted(self.wild)} in {self.name!r}, where all others are within "
            f"{self.reach:.4g} of {self.median:.4g}."
        )


def spreads_of(tables: Iterable[pa.Table], label: LabelSpec, weight: str | None) -> list[LabelSpread]:
    """For each label of a regression."""
    parts = [np.zeros((0, len(label.names)))]
    for table in tables:
        values = encode_targets(table[TARGET], label).reshape(table.num_rows, -1)
        parts.append(values[table[weight].fill_null(1).to_numpy() > 0] if weight else values)
    return list(map(LabelSpread.of, label.names, np.concatenate(parts).T))


def misleading(candidate: Scored, training: list[LabelSpread]) -> list[LabelSpread]:
    """The labels whose wild values ruled the training loss, unless the model predicts such values in the test split."""
    found = []
    for index, spread in enumerate(training):
        targets, outputs = (candidate.by_label(each)[:, 0, index] for each in (candidate.targets, candidate.outputs))
        distances = np.abs(targets - spread.median)
        far = distances > _ERROR_GAP * spread.reach
        if spread.dominated and not (far.any() and np.median(np.abs(outputs - targets)[far] / distances[far]) < 0.5):
            found.append(spread)
    return found


def far_rows(candidate: Scored, training: list[LabelSpread]) -> np.ndarray:
    """The only rows that `misleading` looks at."""
    targets, far = candidate.by_label(candidate.targets)[:, 0], np.zeros(len(candidate), bool)
    for index, spread in enumerate(training):
        far |= np.abs(targets[:, index] - spread.median) > _ERROR_GAP * spread.reach
    return far


def wild_test_labels(candidate: Scored, other: Scored, training: list[LabelSpread]) -> np.ndarray:
    """For each value of [rows, steps, labels], whether both models miss it by far more than they miss any other."""
    targets = candidate.by_label(candidate.targets)
    varied = [count_varied(targets[..., index]) for index in range(targets.shape[2])]
    return np.stack([wild_among_worst(candidate, other, training, *each) for each in enumerate(varied)], axis=-1)


def wild_among_worst(
    candidate: Scored, other: Scored, training: list[LabelSpread], index: int, varied: int
) -> np.ndarray:
    """The same for one label. The rows may be only those with the greatest `lesser_errors`, if `varied` counts all."""
    values = candidate.by_label(candidate.targets)[..., index]
    ours, theirs = (np.abs(each.by_label(each.outputs)[..., index] - values) for each in (candidate, other))
    wild = _beyond_gap(np.nan_to_num(np.minimum(ours, theirs)), varied, _ERROR_SHARE, _ERROR_GAP)
    if training:  # Spikes that training has plenty of are part of the task.
        wild &= np.abs(values - training[index].median) > training[index].reach
    # Where the candidate misses by much more than the other, the row is evidence against it.
    return np.asarray(wild & (ours <= 2 * theirs))


def lesser_errors(candidate: Scored, other: Scored) -> np.ndarray:
    targets = candidate.by_label(candidate.targets)
    return np.nan_to_num(np.minimum(*(np.abs(each.by_label(each.outputs) - targets) for each in (candidate, other))))


def count_varied(values: np.ndarray) -> int:
    known = values[np.isfinite(values)]
    return int(np.count_nonzero(known != np.median(known))) if len(known) else 0


def most_wild(varied: int, share: float = _ERROR_SHARE) -> int:
    return max(_ALWAYS_FEW, int(share * varied))


def counted(labels: np.ndarray) -> str:
    worst = f"{labels[np.abs(labels).argmax()]:.8g}"
    return f"a wild label of {worst}" if len(labels) == 1 else f"{len(labels):,} wild labels, such as {worst},"


def _beyond_gap(sizes: np.ndarray, varied: int, share: float, gap: float) -> np.ndarray:
    """The few sizes that are `gap` times all the rest. A long tail has no such gap.

    `varied` counts the labels off the median, so that where most are 0 the others do not pass as a few.
    """
    if varied < _FEWEST_VARIED:
        return np.zeros(sizes.shape, bool)
    count = min(most_wild(varied, share) + 1, sizes.size)
    largest = np.sort(np.partition(sizes, -count, axis=None)[-count:])
    above_gaps = largest[1:][largest[1:] > gap * largest[:-1]]
    return np.asarray(sizes >= above_gaps.min(initial=np.inf))
