"""Cross-validation by day, and the daily columns that it finds harmful.

A column that is constant within each day, such as the weekday, has only as many observations as there are days. In a
short window a model uses it to learn each day's luck by heart, and then changes with every day that comes or goes.
"""

import numpy as np

from mlcore.learners.dataset import Arrays, Dataset
from mlcore.learners.trees.boosting import Boosting, Recipe, Shape, Size
from mlcore.learners.trees.sample import Sample, shared_sample

FOLDED_ROWS = 24_000
"""At most, in all folds."""
_FEWEST_DAYS, _FEWEST_ROWS = 4, 100
# In fewer days, too few weekdays come twice to show a weekly pattern.
_FEWEST_DAYS_TO_HIDE = 10
_QUICK = Recipe(120, 0.125, {"max_cat_to_onehot": 256, "min_data_in_leaf": 20, "lambda_l2": 3})
# As a share of the loss.
_LEAST_HARM = 0.005


def folds_by_day(train: Dataset, valid: Dataset | None, seed: int, count: int = 3) -> list[Sample]:
    """Samples that share no day. There are none unless several days have files of their own."""
    days = _days(train, valid)
    folds = [train.with_files([file for day in days[fold::count] for file in day.files]) for fold in range(count)]
    return [shared_sample(each, FOLDED_ROWS / count, seed) for each in folds if each.rows]


def harmful_daily_columns(train: Dataset, valid: Dataset | None, seed: int) -> Arrays:
    """A mask for each tensor that has daily columns, if trees predict other days better without all of them."""
    days = _days(train, valid)
    if len(days) < _FEWEST_DAYS_TO_HIDE or not (masks := _daily_columns(train, days)):
        return {}
    boosting = Boosting(_QUICK, Size(_FEWEST_ROWS, Size.of(train).columns, train.label), seed)
    with_them, without = (
        sum(loss for loss, _ in boosting.cross_validate(folds_by_day(each, valid, seed, 5), [Shape(8, _QUICK.rounds)]))
        for each in (train, train.hiding(masks))
    )
    return masks if with_them - without > _LEAST_HARM * abs(without) else {}


def _days(train: Dataset, valid: Dataset | None) -> list[Dataset]:
    files = [*train.files, *(valid.files if valid else [])]
    days = sorted({tuple(file.days) for file in files})
    if len(days) < _FEWEST_DAYS or train.rows < _FEWEST_ROWS or not all(days):
        return []
    return [train.with_files([file for file in files if tuple(file.days) == day]) for day in days]


def _daily_columns(train: Dataset, days: list[Dataset]) -> Arrays:
    """Those that differ between days, but within none. In a table with a row for each day there are none."""
    names = [spec.name for spec in train.spec.tensors if spec.kind in ("number", "id")]
    constant: Arrays = dict.fromkeys(names, np.array(train.rows > 10 * len(days)))
    firsts: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for day in days:
        if not any(each.any() for each in constant.values()):
            return {}
        batch = next(day.batches(day.rows))
        for name in names:
            constant[name] = constant[name] & _is_constant(batch[name])
            firsts[name].append(batch[name][0].copy())
    masks = {name: constant[name] & ~_is_constant(np.array(each)) for name, each in firsts.items()}
    return {name: mask for name, mask in masks.items() if mask.any()}


def _is_constant(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.isclose(values, values[0], rtol=0, atol=0, equal_nan=True).all(axis=0))
