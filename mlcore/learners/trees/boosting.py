"""Fits LightGBM's trees on a sample, within limits on the time to train and to serve them."""

import math
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np

from mlcore.data.columns.declared import TARGET
from mlcore.features.transform.files import WEIGHT
from mlcore.learners.dataset import Arrays, Dataset
from mlcore.learners.trees.forest import MAX_LEAVES, Forest
from mlcore.learners.trees.predictor import Columns
from mlcore.records.model import LabelSpec
from mlcore.tasks import task_of

_MOST_ROWS = 1_000_000
_MOST_CELLS = 30_000_000
_BINS_OF_ALL_COLUMNS = 16_384
_FEWEST_ROUNDS = 60
# Above this many rows, the sample shrinks before the rounds fall below that many.
_PLENTY_OF_ROWS, _PLENTY_OF_ROUNDS = 100_000, 200
_PATIENCE = 60
# Cells that one booster may visit, at a few nanoseconds each, and how many more for each row of the training split.
_WORK, _WORK_FOR_A_ROW = 1.6e9, 300
_SHARED = {
    "num_leaves": MAX_LEAVES,
    "min_data_in_leaf": 5,
    "lambda_l2": 3,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "cat_smooth": 20,
    "min_data_per_group": 20,
    "verbose": -1,
    # The boosters run side by side. OpenMP's threads wait by spinning, which is very slow on a busy machine.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
}


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that LightGBM gets, which it holds in memory all at once."""

    matrix: np.ndarray
    targets: np.ndarray
    """[rows, boosters]: the class, or each label's z-score. NaN is unknown."""
    weights: np.ndarray
    list_sizes: np.ndarray | None = None
    """Where rows are ranked: how many of them in turn form each list."""


_BATCH_ROWS = 65_536
# LightGBM refuses a very long list, so a larger group is divided. Its rows are in random order.
_LONGEST_LIST = 2000
_in_use: weakref.WeakValueDictionary[tuple[Dataset, float, int], Sample] = weakref.WeakValueDictionary()
_drawing = threading.Lock()


def shared_sample(data: Dataset, rows: float, seed: int) -> Sample:
    """About so many rows at most. Boosters that run side by side hold one copy, which goes when they end."""
    with _drawing:
        if (sample := _in_use.get((data, rows, seed))) is None:
            sample = sample_of(
                data.batches(_BATCH_ROWS), Columns(data.spec.tensors), data.label, rows / data.rows, seed
            )
            _in_use[data, rows, seed] = sample
        return sample


def sample_of(batches: Iterable[Arrays], columns: Columns, label: LabelSpec, share: float, seed: int) -> Sample:
    """About `share` of the rows at most."""
    random, task, parts = np.random.default_rng(seed), task_of(label), []
    sizes = []
    for batch in batches:
        chances = _chances(batch[TARGET], label, share)
        draws = random.random(len(chances))
        if (groups := task.groups(batch[TARGET])) is not None:
            positions = np.arange(len(groups))
            firsts = positions - (positions - np.searchsorted(groups, groups)) % _LONGEST_LIST
            draws = draws[firsts]
            sizes.append(np.unique(firsts[draws < chances], return_counts=True)[1])
        kept = draws < chances
        rows = {name: values[kept] for name, values in batch.items()}
        parts.append((columns(rows).numpy(), task.tree_targets(rows[TARGET]), rows[WEIGHT] / chances[kept]))
    matrix, targets, weights = map(np.concatenate, zip(*parts, strict=True))
    return Sample(matrix, targets, weights / (weights.mean() or 1), np.concatenate(sizes) if sizes else None)


def _chances(targets: np.ndarray, label: LabelSpec, share: float) -> np.ndarray:
    """Half of a classifier's sample is dealt evenly to the classes, so that a rare one keeps its rows."""
    if share >= 1 or not task_of(label).classifies:
        return np.full(len(targets), min(share, 1))
    _, classes, counts = np.unique(targets, return_inverse=True, return_counts=True)
    return np.minimum(1, share * (1 + counts.mean() / counts) / 2)[classes]


@dataclass(frozen=True)
class Recipe:
    rounds: int
    """At most, for one output and few rows."""
    rate: float
    options: Mapping[str, Any]


RECIPES = {
    "trees": Recipe(1000, 0.05, {"feature_fraction_bynode": 0.5, "max_cat_to_onehot": 64}),
    # Random thresholds give smoother effects and other errors, which is what helps a blend.
    "extra_trees": Recipe(600, 0.09, {"extra_trees": True, "feature_fraction": 0.8, "max_cat_to_onehot": 8}),
}


@dataclass(frozen=True)
class Size:
    """Of a training, which sets its limits."""

    rows: int
    columns: Columns
    label: LabelSpec

    @classmethod
    def of(cls, train: Dataset) -> "Size":
        return cls(train.rows, Columns(train.spec.tensors), train.label)

    @property
    def sampled_rows(self) -> int:
        # LightGBM also keeps a score and two derivatives for each output.
        fitting = min(_MOST_ROWS, _MOST_CELLS // (self.columns.count + 4 * self._units))
        affordable = int(self._work / (_PLENTY_OF_ROUNDS * self._work_of_a_row))
        return min(self.rows, fitting, max(affordable, _PLENTY_OF_ROWS))

    @property
    def bins(self) -> int:
        return int(np.clip(_BINS_OF_ALL_COLUMNS // self.columns.count, 63, 1023))

    def rounds(self, recipe: Recipe) -> int:
        """Each round adds a tree for each output, and both training and serving pay for every tree."""
        histograms = 2 * MAX_LEAVES * self.columns.count * min(self.bins, self.rows)
        affordable = self._work / (self.sampled_rows * self._work_of_a_row + histograms)
        return math.ceil(max(_FEWEST_ROUNDS, min(recipe.rounds / self._units**0.75, affordable)))

    def rate(self, recipe: Recipe) -> float:
        return recipe.rate * math.sqrt(recipe.rounds / self.rounds(recipe))

    @property
    def _units(self) -> int:
        return task_of(self.label).units

    @property
    def _work(self) -> float:
        """For the trees of one output."""
        return (_WORK + _WORK_FOR_A_ROW * self.rows) / self._units

    @property
    def _work_of_a_row(self) -> int:
        """In one tree. Its derivatives and its score cost about as much as six columns."""
        return self.columns.count + 6


def boost(
    recipe: Recipe, size: Size, train: Sample, stop_on: Sample | None, rounds: Sequence[int], seed: int
) -> Forest:
    """`rounds` has the most for each booster. With `stop_on`, it takes as many as give the least loss on those rows."""
    shared = {**_SHARED, **recipe.options, "learning_rate": size.rate(recipe), "max_bin": size.bins, "seed": seed}
    if len(train.matrix) < 2 * _SHARED["min_data_in_leaf"]:
        # A bag of so few rows could be empty, and they allow no split anyway.
        shared["bagging_fraction"] = 1
    dumps = []
    for column in range(train.targets.shape[1]):
        options = shared | task_of(size.label).tree_objective(column)
        data = lightgbm.Dataset(*_labelled(train, column), categorical_feature=size.columns.categories, params=options)
        data.set_weight(_weights(train, column)).set_group(train.list_sizes)
        watched = []
        if stop_on and (weights := _weights(stop_on, column)).any():
            watched = [data.create_valid(*_labelled(stop_on, column), weight=weights, group=stop_on.list_sizes)]
        stops: list[Any] = [lightgbm.early_stopping(_PATIENCE, verbose=False) for _ in watched]
        dumps.append(lightgbm.train(options, data, rounds[column], valid_sets=watched, callbacks=stops).dump_model())
    return Forest.of(dumps)


def _labelled(sample: Sample, column: int) -> tuple[np.ndarray, np.ndarray]:
    return sample.matrix, np.nan_to_num(sample.targets[:, column], nan=0, posinf=0, neginf=0).astype(np.float32)


def _weights(sample: Sample, column: int) -> np.ndarray:
    return (sample.weights * np.isfinite(sample.targets[:, column])).astype(np.float32)
