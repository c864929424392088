import numpy as np
import pyarrow as pa
import pytest

from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.pieces import as_lists
from mlcore.evaluation.importance import Baseline, Sample, importance_of
from mlcore.records.model import InputSpec, LabelSpec, ModelSpec


class Linear:
    """Its clock counts the rows that it has scored."""

    def __init__(self, **weights):
        self.weights, self.scored = weights, 0
        inputs = [InputSpec(name=name, type="number") for name in weights]
        self.spec = ModelSpec(family="linear", inputs=inputs, label=LabelSpec(task="regression", names=["y"]))

    def outputs(self, table):
        self.scored += table.num_rows
        return sum(weight * table[name].to_numpy() for name, weight in self.weights.items() if weight)

    def clock(self):
        return self.scored


def sample_for(model, rows=4000, names=()):
    random = np.random.default_rng(0)
    table = pa.table({name: random.normal(size=rows) for name in [*model.weights, *names]})
    sample = Sample.of([table.append_column(TARGET, as_lists(model.outputs(table)[:, None]))])
    model.scored = 0
    return sample


def test_importance_is_the_error_that_shuffling_adds():
    model = Linear(a=1, b=3, c=0)
    found = importance_of(model, sample_for(model, names=["unused"]), ["a", "b", "c", "unused"], None)
    assert (found.metric, found.rows, list(found.importance)[:2]) == ("rmse", 4000, ["b", "a"])
    assert found.importance == pytest.approx({"b": 3 * 2**0.5, "a": 2**0.5, "c": 0, "unused": 0}, rel=0.05)


def test_the_largest_changes_include_a_feature_that_only_the_baseline_had():
    model = Linear(a=1, b=3)
    found = importance_of(model, sample_for(model, names=["old"]), "ab", None, Baseline(7, Linear(b=3, a=1, old=0.01)))
    assert (found.baseline, found.importance["old"], found.largest_changes(5)) == (7, 0, [])
    found = importance_of(model, sample_for(model), "ab", None, Baseline(7, Linear(b=3)))
    assert [name for name, change in found.largest_changes(5) if change > 1] == ["a"]


@pytest.mark.parametrize(("features", "limit", "rows"), [(5, 10**6, 4000), (5, 10_000, 1000), (600, 40_000, 250)])
def test_the_time_limit_holds_and_what_matters_is_found(features, limit, rows):
    model = Linear(**{f"f{index}": 0 for index in range(features)} | {"f3": 1, f"f{features - 1}": 2})
    found = importance_of(model, sample_for(model), model.weights, None, seconds=limit, clock=model.clock)
    assert model.scored <= limit
    assert (found.rows, list(found.importance)[:2]) == (rows, [f"f{features - 1}", "f3"])
    assert len(found.importance) + found.unmeasured == features
    assert bool(found.unmeasured) == (features == 600)


def test_nothing_is_claimed_without_time():
    model = Linear(a=1)
    assert importance_of(model, sample_for(model), "a", None, seconds=300, clock=model.clock) is None


def test_the_sample_draws_evenly_from_every_table():
    sample = Sample.of((pa.table({"part": [part] * 1000}) for part in range(4)), 400)
    assert np.bincount(sample.table["part"]) == pytest.approx([100] * 4, abs=30)
