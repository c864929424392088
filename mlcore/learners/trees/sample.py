"""The rows that LightGBM gets, which it holds in memory all at once."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mlcore.data.columns.declared import TARGET
from mlcore.features.transform.files import WEIGHT
from mlcore.learners.network.feed import Arrays
from mlcore.learners.trees.predictor import Columns
from mlcore.records.model import LabelSpec


@dataclass(frozen=True, eq=False)
class Sample:
    matrix: np.ndarray
    targets: np.ndarray
    """[rows, boosters]: the class, or each label's z-score. NaN is unknown."""
    weights: np.ndarray


def sample_of(batches: Iterable[Arrays], columns: Columns, label: LabelSpec, share: float, seed: int) -> Sample:
    """About `share` of the rows at most."""
    random, parts = np.random.default_rng(seed), []
    for batch in batches:
        chances = _chances(batch[TARGET], label, share)
        kept = random.random(len(chances)) < chances
        rows = {name: values[kept] for name, values in batch.items()}
        parts.append((columns(rows).numpy(), _targets(rows[TARGET], label), rows[WEIGHT] / chances[kept]))
    matrix, targets, weights = map(np.concatenate, zip(*parts, strict=True))
    return Sample(matrix, targets, weights / (weights.mean() or 1))


def _chances(targets: np.ndarray, label: LabelSpec, share: float) -> np.ndarray:
    """Half of a classifier's sample is dealt evenly to the classes, so that a rare one keeps its rows."""
    if share >= 1 or not label.classes:
        return np.full(len(targets), min(share, 1))
    _, classes, counts = np.unique(targets, return_inverse=True, return_counts=True)
    return np.minimum(1, share * (1 + counts.mean() / counts) / 2)[classes]


def _targets(targets: np.ndarray, label: LabelSpec) -> np.ndarray:
    if label.task == "binary":
        return (targets[:, None] > 0).astype(np.float32)
    if label.classes:
        return np.where(targets < 0, np.nan, targets)[:, None]
    return (targets.reshape(-1, len(label.names)) - label.mean) / label.scale
