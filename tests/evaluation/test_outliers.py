from dataclasses import replace

import pytest

from mlcore.config.gate import Gate
from mlcore.evaluation.evidence import missed_by_both
from mlcore.evaluation.gate import Rules
from mlcore.evaluation.judging import decide
from tests.scores import against, forecast, regression

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def with_labels(model, *labels):
    targets = model.targets.copy()
    targets.flat[: len(labels)] = labels
    return replace(model, targets=targets)


@pytest.mark.parametrize("labels", [[-30], [20, 35, -25], [30] * 20])
def test_rows_that_both_miss_by_far_neither_hide_a_worse_model_nor_stop_an_equal_one(labels):
    worse, equal, baseline = (with_labels(regression(error), *labels) for error in (0.25, 0.2, 0.2))
    evaluation = decide(against(worse, baseline), Rules(Gate(), "rmse", "min"))
    assert (evaluation.passed, evaluation.rows, evaluation.compared_rows) == (False, 2000, 2000 - len(labels))
    assert "both models miss them" in evaluation.notes[0]
    assert decide(against(equal, baseline), Rules(Gate(beat_trivial=False), "rmse", "min")).passed


def test_such_a_row_does_not_hide_a_worse_forecast():
    worse, baseline = (with_labels(forecast(error, naive_error=1), 1e3) for error in (0.6, 0.5))
    assert not decide(against(worse, baseline), Rules(Gate(), "mae", "min")).passed


def test_a_large_label_that_one_model_comes_nearer_to_is_compared():
    candidate, baseline = (with_labels(regression(0.2), 50) for _ in range(2))
    baseline.outputs[0] = 25
    assert not missed_by_both(candidate, baseline).any()
