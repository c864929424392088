from dataclasses import replace

import numpy as np
import pytest

from mlcore.config.gate import Gate
from mlcore.evaluation.checks import Recorded, other_target
from mlcore.evaluation.evidence import EarlierScores, Evidence
from mlcore.evaluation.gate import Rules
from mlcore.evaluation.judging import decide
from mlcore.records.model import ModelSpec
from tests.scores import BINARY, MULTICLASS, REGRESSION, against, binary_pair, regression

ROWS = np.arange(4000)


def unscorable(kind, candidate, baseline):
    earlier = {
        "gone": EarlierScores(7, None, "its files are gone"),
        "not finite": EarlierScores(7, replace(baseline, outputs=baseline.outputs * np.nan)),
        "refuses nearly all": EarlierScores(7, baseline, refused=ROWS > 5),
        "has seen all": EarlierScores(7, baseline, seen=ROWS >= 0),
    }
    return Evidence(candidate, [earlier[kind]])


@pytest.mark.parametrize("kind", ["gone", "not finite", "refuses nearly all", "has seen all"])
@pytest.mark.parametrize(("auc", "passes"), [(0.9, True), (0.8, False)])
def test_a_baseline_that_cannot_be_scored_is_met_by_its_recorded_score(kind, auc, passes):
    evidence = unscorable(kind, *binary_pair(auc, 0.9))
    evaluation = decide(evidence, Rules(Gate(), "auc", "max", recorded=Recorded({"auc": 0.9})))
    assert evaluation.passed == passes
    assert "version 7's recorded score" in evaluation.reason
    assert ("--skip-gate" in evaluation.reason) != passes


def test_without_a_recorded_score_the_model_is_held_until_a_person_lets_it_through():
    evidence = unscorable("gone", *binary_pair(0.99, 0.9))
    held, let_through = (decide(evidence, Rules(Gate(), "auc", "max", skip, Recorded({}))) for skip in (False, True))
    assert (held.passed, let_through.passed) == (False, True)
    assert "held for a person" in held.reason and "--skip-gate" in held.reason


def test_scores_from_a_split_that_shared_entities_are_no_standard():
    evidence = unscorable("has seen all", *binary_pair(0.7, 0.99))
    assert decide(evidence, Rules(Gate(), "auc", "max", recorded=Recorded({"auc": 0.99}, True))).passed


@pytest.mark.parametrize(("error", "passes"), [(0.3, True), (0.5, False)])
def test_where_the_rows_give_no_interval_a_far_worse_model_is_still_rejected(error, passes):
    one_block = against(regression(error), regression(0.2), blocks=np.zeros(2000, int))
    assert decide(one_block, Rules(Gate(), "rmse", "min")).passed == passes


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        (BINARY, REGRESSION, "its task is binary, not regression"),
        (BINARY, BINARY.model_copy(update={"names": ["early"]}), "it predicts late, not early"),
        (BINARY, BINARY.model_copy(update={"classes": ["1", "0"], "positive_label": "0"}), "positive class is '1'"),
        (BINARY, BINARY.model_copy(update={"classes": ["no", "yes"]}), None),
        (MULTICLASS, MULTICLASS.model_copy(update={"classes": ["a", "z"]}), None),
    ],
)
def test_a_baseline_that_predicts_something_else_is_known_by_its_label(old, new, change):
    found = other_target(*(ModelSpec(family="network", inputs=[], label=each) for each in (old, new)))
    assert found is None if change is None else change in found
