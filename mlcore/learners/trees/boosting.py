"""Fits LightGBM's trees on a sample, within limits on the time to train and to serve them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import joblib
import lightgbm
import numpy as np

from mlcore.learners.dataset import Dataset
from mlcore.learners.trees.forest import PART_LEAVES, Forest
from mlcore.learners.trees.predictor import Columns
from mlcore.learners.trees.sample import Sample
from mlcore.records.model import LabelSpec
from mlcore.tasks import task_of

_MANY_ROWS = 100_000
_MOST_CELLS = 40_000_000
_BINS_OF_ALL_COLUMNS = 16_384
_FEWEST_ROUNDS = 60
_FEWEST_LEAVES = 6
# With many rows and little noise, many small trees beat few large ones. They get more work, and a higher rate.
_SMALL_LEAVES, _SMALL_TREES_FACTOR = 28, 2.5
# A tree's parts grow with the root of the rows. Serving joins a mask for each part and column.
_ROWS_FOR_ONE_PART, _MOST_PARTS, _MOST_MASKS_OF_A_TREE = 3000, 1600, 128
# Early stopping waits for as many rounds as have rates that add up to this.
_PATIENCE = 2.5
# Cells that one booster may visit, at a few nanoseconds each, and how many more for each row of the training split.
_WORK, _WORK_FOR_A_ROW = 1.1e9, 200
_SHARED = {"cat_smooth": 20, "min_data_per_group": 20, "verbose": -1, "deterministic": True, "force_col_wise": True}
# With many rows the error is mostly bias, which random rows and thresholds would add to.
_WITH_MANY_ROWS = {"bagging_freq": 0, "extra_trees": False, "feature_fraction_bynode": 0.8}


@dataclass(frozen=True)
class Recipe:
    rounds: int
    """At most, for one output and few rows."""
    rate: float
    options: Mapping[str, Any]


# They differ so that their errors do, which is what helps a blend. The first splits off one category at a time.
# The second splits them into two groups, and its random thresholds give smoother effects.
RECIPES = {
    "trees": Recipe(
        1000,
        0.05,
        {"max_cat_to_onehot": 256, "min_data_in_leaf": 5, "lambda_l2": 3, "feature_fraction_bynode": 0.6}
        | {"bagging_fraction": 0.8, "bagging_freq": 1},
    ),
    "extra_trees": Recipe(
        1200, 0.04, {"max_cat_to_onehot": 8, "min_data_in_leaf": 2, "lambda_l2": 1, "extra_trees": True}
    ),
}


class Shape(NamedTuple):
    """Of one booster."""

    leaves: int
    rounds: int


@dataclass(frozen=True)
class Size:
    """Of a training, which sets its limits."""

    rows: int
    columns: Columns
    label: LabelSpec
    workers: int = 1
    """Each holds a share of the sample."""

    @classmethod
    def of(cls, train: Dataset, workers: int = 1) -> "Size":
        return cls(train.rows, Columns(train.spec.tensors), train.label, workers)

    @property
    def sampled_rows(self) -> int:
        # LightGBM also keeps a score and two derivatives for each output.
        return min(self.rows, self.workers * _MOST_CELLS // (self.columns.count + 4 * self._units))

    def shapes(self, recipe: Recipe) -> list[Shape]:
        """Those worth trying, with their most rounds. The smallest win where labels are noisy and rows are few."""
        wanted = round(math.sqrt(self.rows / self._units / _ROWS_FOR_ONE_PART))
        parts = min(wanted, _MOST_MASKS_OF_A_TREE // max(self.columns.count, 16))
        sizes = PART_LEAVES * max(parts, 1), _SMALL_LEAVES if self._has_many_rows else _FEWEST_LEAVES
        large, small = (Shape(leaves, self._rounds(recipe, leaves)) for leaves in sizes)
        return [large] if self._has_many_rows and small.rounds < 3 * large.rounds else [large, small]

    def options(self, recipe: Recipe, leaves: int) -> dict[str, Any]:
        """LightGBM's. Fewer rounds make up for it with a higher rate."""
        rate = recipe.rate * math.sqrt(recipe.rounds / self._rounds(recipe, leaves))
        rate *= _SMALL_TREES_FACTOR if leaves == _SMALL_LEAVES else 1
        options = {**_SHARED, **recipe.options, "num_leaves": leaves, "learning_rate": rate, "max_bin": self._bins}
        if self.workers > 1:
            options |= {"tree_learner": "data", "num_machines": self.workers}
        if self._has_many_rows:
            # On one machine, the boosters run side by side and share the cores.
            threads = math.ceil(joblib.cpu_count() / (len(RECIPES) if self.workers == 1 else 1))
            return options | _WITH_MANY_ROWS | {"num_threads": threads}
        # A bag of very few rows could be empty.
        return options | {"num_threads": 1} | ({"bagging_freq": 0} if self.rows < 10 else {})

    def _rounds(self, recipe: Recipe, leaves: int) -> int:
        """Each round adds a tree for each output, and both training and serving pay for every tree."""
        # A row's derivatives and its score cost about as much as six columns.
        rows = replace(self, workers=1).sampled_rows * (self.columns.count + 6)
        histograms = leaves * self.columns.count * min(self._bins, self.rows)
        work = _WORK * _SMALL_TREES_FACTOR if leaves == _SMALL_LEAVES else _WORK + _WORK_FOR_A_ROW * self.rows
        affordable = work / self._units / (rows + histograms)
        servable = min(recipe.rounds, _MOST_PARTS / math.ceil(leaves / PART_LEAVES)) / self._units**0.75
        return math.ceil(max(_FEWEST_ROUNDS, min(servable, affordable)))

    @property
    def _has_many_rows(self) -> bool:
        return self.rows >= _MANY_ROWS

    @property
    def _bins(self) -> int:
        return int(np.clip(_BINS_OF_ALL_COLUMNS // self.columns.count, 63, 1023))

    @property
    def _units(self) -> int:
        return task_of(self.label).units


@dataclass(frozen=True)
class Boosting:
    """Fits one booster for each column of a sample's targets."""

    recipe: Recipe
    size: Size
    seed: int

    def fit(self, train: Sample, shapes: Sequence[Shape], scores: np.ndarray | None = None) -> Forest:
        """With a shape for each booster. The trees add to `scores`, the raw outputs of an earlier forest."""
        dumps = []
        for column, (leaves, rounds) in enumerate(shapes):
            data = self._dataset(train, column)
            if scores is not None:
                data.set_init_score(scores[:, column] if len(shapes) == scores.shape[1] else scores)
            dumps.append(lightgbm.train(self._options(column, leaves), data, rounds).dump_model())
        return Forest.of(dumps)

    def search(self, train: Sample, valid: Sample) -> tuple[Forest, list[Shape]]:
        """Each booster takes the leaves and the rounds that do best on `valid`."""
        dumps, shapes, sign = [], [], 1 if train.list_sizes is None else -1  # Lists are scored by NDCG.
        for column in range(train.targets.shape[1]):
            data, tried = self._dataset(train, column), []
            watched = [self._dataset(valid, column).set_reference(data)] if _weights(valid, column).any() else []
            for leaves, rounds in self.size.shapes(self.recipe):
                options = self._options(column, leaves)
                booster = lightgbm.train(options, data, rounds, watched, callbacks=[_stop(options) for _ in watched])
                tried.append((sign * sum(booster.best_score["valid_0"].values()), leaves, booster))
            _, leaves, booster = min(tried, key=lambda each: each[:2])
            dumps.append(booster.dump_model())
            shapes.append(Shape(leaves, booster.current_iteration()))
        return Forest.of(dumps), shapes

    def cross_validate(self, folds: Sequence[Sample], shapes: Sequence[Shape]) -> list[tuple[float, Shape]]:
        """For each booster: its least loss on folds that it has not seen, and the leaves and rounds that give it."""
        rows, found = Sample.joined(folds), []
        fold_of = np.repeat(range(len(folds)), [len(each.matrix) for each in folds])
        splits = [(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(len(folds))]
        for column in range(rows.targets.shape[1]):
            data, tried = self._dataset(rows, column), []
            for leaves, rounds in shapes:
                options = self._options(column, leaves)
                # Half the rounds at twice the rate tell as much. A mean of folds needs less patience.
                options["learning_rate"] *= 2
                losses, _ = lightgbm.cv(options, data, rounds // 2, splits, callbacks=[_stop(options, 0.3)]).values()
                tried.append((losses[-1], Shape(leaves, 2 * len(losses))))  # type: ignore[index, arg-type]
            found.append(min(tried))
        return found

    def _options(self, column: int, leaves: int) -> dict[str, Any]:
        objective = task_of(self.size.label).tree_objective(column)
        return self.size.options(self.recipe, leaves) | objective | {"seed": self.seed}

    def _dataset(self, sample: Sample, column: int) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            sample.matrix,
            np.nan_to_num(sample.targets[:, column], nan=0, posinf=0, neginf=0).astype(np.float32),
            weight=_weights(sample, column),
            group=sample.list_sizes,
            categorical_feature=self.size.columns.categories,
            params=self._options(column, _FEWEST_LEAVES),
        )


def _stop(options: Mapping[str, Any], share: float = 1) -> Any:
    return lightgbm.early_stopping(math.ceil(share * _PATIENCE / options["learning_rate"]), verbose=False)


def _weights(sample: Sample, column: int) -> np.ndarray:
    return (sample.weights * np.isfinite(sample.targets[:, column])).astype(np.float32)
