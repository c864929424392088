"""The trees of a forecast's blend, on tensors that are made by hand."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.pieces import as_lists
from mlcore.features.transform.anchors import ANCHORS, SUMMARY
from mlcore.features.transform.files import WEIGHT, write_examples
from mlcore.learners.base import Work
from mlcore.learners.dataset import Dataset
from mlcore.learners.lag_trees import LagTreesLearner
from mlcore.learners.statistical import FEWEST_WINDOWS_FOR_TREES, statistical_members
from mlcore.records.data import SplitRule, Step, Windowing
from mlcore.records.model import LabelSpec, TensorSpec
from mlcore.records.training import ExampleFile
from mlcore.storage import locate
from tests.learners.datasets import SPEC, setup

ROWS = 600


def windows(window, horizon, labels):
    """Each has a level of 10, a unit of 2, and a baseline at that level."""
    random = np.random.default_rng(0)
    tensors = {
        "history": random.integers(-1, 2, (ROWS, window, labels)),
        "history_level": np.full((ROWS, labels), 10),
        "history_spread": np.full((ROWS, labels), 2),
        "history_lowest": np.zeros((ROWS, labels)),
        "history_variation": np.zeros((ROWS, labels)),
        ANCHORS: np.zeros((ROWS, horizon, 5 * labels)),
        SUMMARY: np.zeros((ROWS, 5 * labels)),
        "known_numbers": random.integers(0, 2, (ROWS, window + horizon, 1)),
    }
    return {name: each.astype(np.float32) for name, each in tensors.items()}


def dataset(folder, tensors, targets, point="median"):
    (_, horizon, labels), window = targets.shape, tensors["history"].shape[1]
    names = [f"y{index}" for index in range(labels)]
    sizes = {"input_window": window, "horizon": horizon, "season": 7, "max_gap": 3, "min_history": 1}
    windowing = Windowing(
        time_column="t", series_key=None, labels=names, shapes={}, step=Step(count=1, unit="d"), **sizes
    )
    fields = {
        "rule": SplitRule(kind="days", windowing=windowing),
        "tensors": [TensorSpec(name=name, kind="number", shape=each.shape[1:]) for name, each in tensors.items()],
        "label": LabelSpec(task="forecast", names=names, shape=[horizon, labels], point=point),
    }
    columns = {name: as_lists(each) for name, each in (tensors | {TARGET: targets}).items()}
    write_examples(pa.table(columns | {WEIGHT: np.ones(ROWS, np.float32)}), locate(folder) / "train")
    return Dataset(locate(folder), SPEC.model_copy(update=fields), [ExampleFile(name="train", rows=ROWS)])


def forecast(folder, tensors, targets, point="median"):
    model = LagTreesLearner(setup()).fit(dataset(folder, tensors, targets, point), None, None, Work(locate(folder)))
    return model.predictor.outputs(tensors).numpy()


def test_each_step_and_label_learns_from_its_own_known_input_and_its_own_season(tmp_path):
    tensors = windows(14, 3, 2)
    promoted, repeated = tensors["known_numbers"][:, 14:, 0], tensors["history"][:, 7:10, 1]
    truth = 10 + 2 * np.stack([3 * promoted, repeated], axis=-1)
    targets = truth.copy()
    targets[::3, 2] = np.nan
    assert np.abs(forecast(tmp_path, tensors, targets) - truth).mean() < 0.15 * np.abs(10 - truth).mean()


@pytest.mark.parametrize(("point", "expected"), [("median", 10), ("mean", 12)])
def test_the_trees_give_the_point_that_was_asked_for(tmp_path, point, expected):
    tensors = {name: each[:1].repeat(ROWS, axis=0) for name, each in windows(1, 1, 1).items()}
    targets = np.resize([10.0, 10, 10, 10, 20], (ROWS, 1, 1))
    assert_allclose(forecast(tmp_path, tensors, targets, point), expected, rtol=0.01)


def test_only_a_forecast_with_enough_windows_has_trees(tmp_path):
    spec = dataset(tmp_path, windows(4, 2, 1), np.ones((ROWS, 2, 1))).spec
    few, enough = (spec.model_copy(update={"rows": {"train": FEWEST_WINDOWS_FOR_TREES + more}}) for more in (-1, 0))
    assert list(statistical_members(setup(), few)) == ["statistical", "seasonal", "trend"]
    assert list(statistical_members(setup(), enough)) == ["statistical", "seasonal", "trend", "trees"]
