"""Columns that are constant within a day."""

import datetime as dt

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.pieces import as_lists
from mlcore.features.transform.files import WEIGHT, write_examples
from mlcore.learners.base import Init, Work
from mlcore.learners.dataset import Dataset
from mlcore.learners.trees.days import harmful_daily_columns
from mlcore.records.training import ExampleFile
from mlcore.storage import locate
from tests.learners.datasets import SPEC, learner, rmse

# What each day adds to its labels. A week later it is the opposite.
LUCK = np.array([1, -1, 0.5, -0.5, 1, 0, -1, -1, 1, -0.5, 0.5, -1])


def days(folder, effect, count=12):
    """The training and the eval split. The numbers are a row's own, and the weekday."""
    random, files = np.random.default_rng(0), []
    for day in range(count):
        x = np.column_stack([random.normal(size=50), np.full(50, day % 7)]).astype(np.float32)
        y = (effect(x[:, 0], day) + random.normal(0, 0.1, 50)).astype(np.float32)
        table = pa.table({"numbers": as_lists(x), TARGET: as_lists(y), WEIGHT: np.ones(50, np.float32)})
        write_examples(table, locate(folder) / str(day))
        files.append(ExampleFile(name=str(day), rows=50, days=[dt.date(2024, 1, 1 + day)] * 2))
    return Dataset(locate(folder), SPEC, files[:-2]), Dataset(locate(folder), SPEC, files[-2:])


def test_a_weekday_that_only_tells_each_days_luck_is_ignored_in_training_in_the_refit_and_in_serving(tmp_path):
    train, valid = days(tmp_path, lambda x, day: x + LUCK[day])
    trees = learner(model={"type": "trees"})
    model = trees.fit(train, valid, None, Work(locate(tmp_path / "held_out")))
    assert "constant within a day" in model.record.stop_reason
    assert np.isclose(rmse(model, valid), model.checkpoint.scores["rmse"])
    more = train.with_files([*train.files, *valid.files])
    for each in (model, trees.fit(more, None, Init(model), Work(locate(tmp_path / "refit")))):
        low, *high = each.predictor.outputs({"numbers": np.array([[-1, 0], [1, 0], [1, 1]], np.float32)}).numpy()
        assert low + 1 < high[0] == high[1]


def test_a_weekday_that_changes_another_effect_is_kept(tmp_path):
    assert not harmful_daily_columns(*days(tmp_path, lambda x, day: x * (-1) ** (day % 7 > 2)), seed=0)


def test_one_week_cannot_show_that_the_weekday_is_useless(tmp_path):
    assert not harmful_daily_columns(*days(tmp_path, lambda x, day: x + LUCK[day], count=7), seed=0)
