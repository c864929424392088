"""The rows that trees are fitted on: all that fit in memory, or a sample of them."""

import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mlcore.data.columns.declared import TARGET
from mlcore.features.transform.files import WEIGHT
from mlcore.learners.dataset import Arrays, Dataset
from mlcore.learners.trees.predictor import Columns
from mlcore.records.model import LabelSpec
from mlcore.tasks import task_of


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that LightGBM gets, which it holds in memory all at once."""

    matrix: np.ndarray
    targets: np.ndarray
    """[rows, boosters]: the class, or each label's z-score. NaN is unknown."""
    weights: np.ndarray
    list_sizes: np.ndarray | None = None
    """Where rows are ranked: how many of them in turn form each list."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(vars(each).values() for each in parts), strict=True)
        return cls(*(None if each[0] is None else np.concatenate(each) for each in columns))  # type: ignore[arg-type]


Place = tuple[int, int]
"""A worker's number, and the count of those among which a sample is divided."""
_BATCH_ROWS = 65_536
# LightGBM refuses a very long list, so a larger group is divided. Its rows are in random order.
_LONGEST_LIST = 2000
_in_use: weakref.WeakValueDictionary[tuple[Dataset, float, int, Place], Sample] = weakref.WeakValueDictionary()
_drawing = threading.Lock()


def shared_sample(data: Dataset, rows: float, seed: int, place: Place = (0, 1)) -> Sample:
    """About so many rows at most. Boosters that run side by side hold one copy, which goes when they end."""
    with _drawing:
        if (sample := _in_use.get(key := (data, rows, seed, place))) is None:
            batches, columns = data.batches(_BATCH_ROWS), Columns(data.spec.tensors)
            sample = _in_use[key] = sample_of(batches, columns, data.label, rows / data.rows, seed, place)
        return sample


def sample_of(
    batches: Iterable[Arrays], columns: Columns, label: LabelSpec, share: float, seed: int, place: Place = (0, 1)
) -> Sample:
    """About `share` of the rows at most."""
    random, task, parts = np.random.default_rng(seed), task_of(label), []
    sizes, (worker, workers) = [], place
    for number, batch in enumerate(batches):
        chances = _chances(batch[TARGET], label, share)
        # The first row of each row's list. The workers take the lists in turn.
        firsts = positions = np.arange(len(chances))
        if (groups := task.groups(batch[TARGET])) is not None:
            firsts = positions - (positions - np.searchsorted(groups, groups)) % _LONGEST_LIST
        turns = number + np.cumsum(firsts == positions)
        kept = (random.random(len(chances))[firsts] < chances) & (turns % workers == worker)
        if groups is not None:
            sizes.append(np.unique(firsts[kept], return_counts=True)[1])
        rows = {name: values[kept] for name, values in batch.items()}
        parts.append((columns(rows).numpy(), task.tree_targets(rows[TARGET]), rows[WEIGHT] / chances[kept]))
    matrix, targets, weights = map(np.concatenate, zip(*parts, strict=True))
    return Sample(matrix, targets, weights / (weights.mean() or 1), np.concatenate(sizes) if sizes else None)


def _chances(targets: np.ndarray, label: LabelSpec, share: float) -> np.ndarray:
    """Half of a classifier's sample is dealt evenly to the classes, so that a rare one keeps its rows."""
    if share >= 1 or not task_of(label).classifies:
        return np.full(len(targets), min(share, 1))
    counts = np.bincount(classes := targets - targets.min())
    return np.minimum(1, share * (1 + counts[counts > 0].mean() / counts[classes]) / 2)
