import numpy as np
import pytest

from mlcore.data.columns.declared import TARGET
from mlcore.features.transform.files import WEIGHT
from mlcore.learners.trees.boosting import RECIPES, Size
from mlcore.learners.trees.predictor import Columns
from mlcore.learners.trees.sample import sample_of
from mlcore.records.model import LabelSpec, TensorSpec

BINARY = LabelSpec(task="binary", names=["y"], classes=["0", "1"])
ROWS = (500, 30_000, 300_000, 10**8)


def columns(count):
    return Columns([TensorSpec(name="x", kind="number", shape=[count])])


def test_a_sample_keeps_a_rare_class_whole_and_its_share_of_the_weight():
    targets = (np.arange(50_000) % 500 == 0).astype(np.int32)
    batch = {"x": targets[:, None].astype(np.float32), TARGET: targets, WEIGHT: np.ones(50_000, np.float32)}
    sample = sample_of([batch, batch], columns(1), BINARY, share=0.1, seed=0)
    assert 5000 < len(sample.matrix) <= 10_000
    assert sample.targets.sum() == sample.matrix.sum() == 200
    assert np.average(sample.targets[:, 0], weights=sample.weights) == pytest.approx(1 / 500, rel=0.05)


@pytest.mark.parametrize("count", [1, 10, 300, 10_000])
def test_the_sample_does_not_grow_with_the_table(count):
    assert Size(2000, columns(count), BINARY).sampled_rows == 2000
    assert Size(10**9, columns(count), BINARY).sampled_rows <= 4e7 / count


def test_trees_grow_with_the_rows_and_small_ones_are_tried_too_unless_the_table_is_huge():
    leaves = [[each.leaves for each in Size(rows, columns(10), BINARY).shapes(RECIPES["trees"])] for rows in ROWS]
    assert leaves == [[30, 6], [90, 6], [240, 28], [240]]
    assert Size(300_000, columns(100), BINARY).shapes(RECIPES["trees"])[0].leaves == 30


def test_the_workers_shares_are_equal_and_make_up_the_sample_of_one():
    batch = {"x": np.arange(1001.0)[:, None], TARGET: np.arange(1001) % 2, WEIGHT: np.ones(1001, np.float32)}
    whole, *shares = (
        sample_of([batch, batch], columns(1), BINARY, 0.5, 0, place).matrix[:, 0].tolist()
        for place in [(0, 1), (0, 2), (1, 2)]
    )
    assert sorted(whole) == sorted(shares[0] + shares[1])
    assert len(shares[0]) == pytest.approx(len(shares[1]), rel=0.15)
    assert (
        Size(10**9, columns(10), BINARY, workers=4).sampled_rows > 3.9 * Size(10**9, columns(10), BINARY).sampled_rows
    )
