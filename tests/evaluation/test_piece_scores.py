import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

from mlcore.config import Pipeline
from mlcore.data.columns.declared import TARGET, prefix_of_version
from mlcore.errors import DataError, MlcoreError, StorageError
from mlcore.evaluation.gate import Rules
from mlcore.evaluation.judging import Request, judge_here
from mlcore.evaluation.metrics import compute_metrics
from mlcore.evaluation.piece_scores import ComparedModel
from mlcore.evaluation.request import sample_request
from mlcore.evaluation.scoring import score
from mlcore.evaluation.seen_rows import SeenRows
from mlcore.records.data import SplitRule
from mlcore.records.model import InputSpec, ModelSpec
from tests.scores import BINARY, MULTICLASS

CONFIG = Pipeline.model_validate(
    {"name": "p", "task": "binary", "label": "late", "features": {"x": "number"}, "data": {"path": "d.csv"}}
)
X = InputSpec(name="x", type="number")
TABLE = pa.table({"x": [0.1, 0.9, 0.6], "w": [1.0, 1.0, 2.0], TARGET: ["0", "1", "0"]})


@dataclass
class Echo:
    """Takes `x` for the probability of its last class."""

    spec: ModelSpec

    def outputs(self, table):
        x = table["x"].to_numpy()
        return np.stack([1 - x, x], axis=1)


def model(inputs=(X,), label=BINARY, **changes):
    return Echo(ModelSpec(family="network", inputs=list(inputs), label=label.model_copy(update=changes)))


def judged(load, candidate=None, tables=(TABLE, TABLE), skip=False):
    seen = SeenRows(SplitRule(kind="hash"), [], None)
    models = ComparedModel(lambda: candidate or model(), seen), [ComparedModel(load, seen, 7)]
    rules = Rules(CONFIG.gate, "accuracy", "max", skip)
    return judge_here(Request([table.combine_chunks for table in tables], *models, CONFIG, rules)).evaluation


def failing(error):
    def fail(*_):
        raise error

    return fail


def test_a_model_is_scored_on_all_tables_with_their_weights_a_few_rows_at_a_time(monkeypatch):
    monkeypatch.setattr("mlcore.evaluation.scoring._PROBABILITIES_AT_ONCE", 4)
    scored = score(model(), [TABLE, TABLE.slice(0, 0), TABLE], weight="w")
    assert (len(scored), compute_metrics(scored)["accuracy"]) == (6, 0.5)
    with pytest.raises(DataError, match="no labelled rows"):
        score(model(), [])


def test_a_baseline_that_cannot_be_scored_is_left_out_with_the_reason():
    evaluation = judged(None)
    assert (evaluation.baseline, evaluation.rows, evaluation.compared_rows) == (7, 6, 0)
    assert "its files are gone" in evaluation.reason


def test_a_baseline_takes_its_own_reading_of_a_column():
    accuracy = judged(model, tables=[TABLE.append_column(prefix_of_version(7) + "x", [[0.2, 0.7, 0.4]])]).comparisons[0]
    assert (accuracy.candidate, accuracy.other) == pytest.approx((2 / 3, 1))


@pytest.mark.parametrize("error", [ValueError("bad op"), MemoryError(), StorageError("503"), FileNotFoundError("tmp")])
def test_any_other_trouble_with_the_baseline_fails_for_a_retry_unless_the_gate_is_skipped(error):
    broken = model()
    broken.outputs = failing(error)
    for load in (failing(error), lambda: broken):
        with pytest.raises(MlcoreError, match=r"cannot be compared with version 7.*--skip-gate") as raised:
            judged(load)
        assert raised.value.retryable
        assert type(error).__name__ in judged(load, skip=True).reason


def test_binary_test_labels_that_training_never_saw_stop_the_run_and_other_spellings_of_truth_do_not():
    returns = model(classes=["kept", "back"], positive_label="back")
    with pytest.raises(DataError, match=r"2 of 3 test rows that training never saw: 'back.', 'kept.'"):
        judged(None, returns, [pa.table({"x": [0.1, 0.9, 0.9], TARGET: ["back.", "kept.", "back"]})])
    assert judged(None, tables=[pa.table({"x": [0.1, 0.9], TARGET: ["no", "TRUE"]})]).notes == []


def test_a_new_class_is_named_and_mostly_new_ones_stop_the_run():
    def with_labels(*labels):
        return judged(None, model(label=MULTICLASS, classes=["a", "b"]), [pa.table({"x": [0.1] * 3, TARGET: labels})])

    assert "never saw: 'c'" in with_labels("a", "b", "c").notes[0]
    with pytest.raises(DataError, match="never saw: 'A', 'B'"):
        with_labels("A", "B", "a")


class Choosy(Echo):
    """Refuses all the rows of a call if one has a negative `x`."""

    def outputs(self, table):
        if table["x"].to_numpy().min() < 0:
            raise DataError("It is negative. Correct the rows.")
        return super().outputs(table)


def rows_of(*values):
    return pa.table({"x": list(values), TARGET: [str(int(each > 0.5)) for each in values]})


def test_a_baseline_that_refuses_some_rows_is_compared_on_the_others():
    tables = [rows_of(-1.0), rows_of(0.1, 0.9, -1.0, 0.6, 0.2), rows_of(0.7, -1.0)]
    evaluation = judged(lambda: Choosy(model().spec), tables=tables)
    assert all(each.other == each.candidate for each in evaluation.comparisons)
    assert (evaluation.rows, evaluation.compared_rows) == (8, 5)
    assert evaluation.notes == ["3 test rows were not compared, because version 7 failed on them (It is negative)."]


def test_the_search_for_refused_rows_is_bounded(monkeypatch):
    monkeypatch.setattr("mlcore.evaluation.piece_scores._MOST_REFUSALS", 2)
    assert judged(lambda: Choosy(model().spec), tables=[rows_of(-1.0, 0.1, 0.9, 0.6)]).compared_rows == 2


def test_a_baseline_that_refuses_every_row_is_left_out():
    evaluation = judged(lambda: Choosy(model().spec), tables=[rows_of(-1.0, -2.0)])
    assert "could not be scored on the same rows: It is negative." in evaluation.reason


def test_models_with_other_classes_are_each_scored_by_their_own():
    table = pa.table({"x": [0.1, 0.9], TARGET: ["a", "b"]})
    candidate, baseline = (model(label=MULTICLASS, classes=classes) for classes in (["a", "b"], ["gone", "b"]))
    accuracy = judged(lambda: baseline, candidate, [table]).comparisons[0]
    assert (accuracy.candidate, accuracy.other) == (1, 0.5)


def test_the_sample_request_holds_the_inputs_of_the_fullest_row():
    table = pa.table({"x": [None, 0.25], "c": pa.array([None, None], pa.string()), TARGET: ["0", "1"]})
    request = sample_request(table, model([X, InputSpec(name="c", type="category")]).spec)
    assert json.loads(request) == {"instances": [{"x": 0.25, "c": ""}]}
