import datetime as dt
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from mlcore.config.gate import Gate
from mlcore.evaluation.evidence import EarlierScores, Evidence
from mlcore.evaluation.gate import Rules
from mlcore.evaluation.judging import decide
from mlcore.evaluation.metric_names import default_metric, direction_of
from mlcore.evaluation.slices import MAX_SLICES, ValueCounts
from mlcore.evaluation.wording import comparison_markdown
from tests.scores import binary, binary_pair, forecast, multiclass, regression, with_auc

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def judged(
    candidate, baseline=None, *, gate=None, skip=False, slices=None, best=None, seen_by_baseline=np.False_, **evidence
):
    settings = Gate(**gate or {})
    metric = settings.metric or default_metric(candidate.label)
    columns = {name: pa.chunked_array([values]) for name, values in (slices or {}).items()}
    earlier = [EarlierScores(7, baseline, seen=seen_by_baseline), EarlierScores(3, best)]
    known = Evidence(candidate, [each for each in earlier if each.scores], slice_columns=columns, **evidence)
    return decide(known, Rules(settings, metric, direction_of(metric, settings.direction), skip))


def spoiled(model, rows):
    outputs = model.outputs.copy()
    outputs[rows] = outputs[rows, ::-1]
    return replace(model, outputs=outputs)


@pytest.mark.parametrize(
    ("aucs", "gate", "passed", "reason"),
    [
        ((0.93, 0.90), {}, True, "better than version 7"),
        ((0.905, 0.90), {}, True, "not measurably worse"),
        ((0.87, 0.90), {}, False, "worse than version 7 by more than the tolerance of 0.00"),
        ((0.87, 0.90), {"tolerance": 0.05}, True, "behind version 7"),
        ((0.90, 0.90), {"only_if_better": True}, False, "only_if_better"),
        ((0.93, 0.90), {"only_if_better": True}, True, "better than version 7"),
        ((0.93, 0.90), {"min": {"auc": 0.99}}, False, "below gate.min of 0.99"),
        ((0.93, 0.90), {"max": {"log_loss": 0.01}}, False, "above gate.max of 0.01"),
        ((0.93, 0.90), {"min": {"auc": 0.7}, "max": {"log_loss": 1}}, True, "better"),
        ((0.50, 0.40), {}, False, "beat a constant prediction"),
        ((0.50, 0.40), {"beat_trivial": False}, True, "better"),
    ],
)
def test_the_verdict_and_its_reason(aucs, gate, passed, reason):
    evaluation = judged(*binary_pair(*aucs), gate=gate)
    assert evaluation.passed == passed
    assert reason in evaluation.reason


@pytest.mark.parametrize(("rows", "passed"), [(1000, True), (30_000, False)])
def test_the_default_tolerance_is_no_finer_than_the_test_split_can_measure(rows, passed):
    rng = np.random.default_rng(0)
    targets, noise = (rng.random(rows) < 0.25).astype(int), rng.normal(size=rows)
    pair = [with_auc(targets, auc, noise) for auc in (0.892, 0.9)]
    assert judged(*pair).passed == passed
    assert not judged(*pair, gate={"tolerance": 0.005}).passed


def with_best(*aucs, **options):
    """The candidate, the baseline 7 and the best recent version 3, which make the same mistakes."""
    rng = np.random.default_rng(0)
    targets, noise = (rng.random(2000) < 0.5).astype(int), rng.normal(size=2000)
    candidate, baseline, best = (with_auc(targets, auc, noise) for auc in aucs)
    return judged(candidate, baseline, best=best, **options)


@pytest.mark.parametrize(
    ("aucs", "passed", "best"),
    [
        ((0.909, 0.913, 0.92), False, 3),
        ((0.917, 0.918, 0.92), True, 3),
        ((0.93, 0.918, 0.92), True, None),
        ((0.80, 0.802, 0.70), True, 7),  # Drift has hurt the old model most.
        ((0.90, 0.85, 0.92), True, 3),  # A rejection would keep a worse one.
    ],
)
def test_the_candidate_is_also_held_against_the_best_recent_version(aucs, passed, best):
    evaluation = with_best(*aucs)
    assert (evaluation.passed, evaluation.best) == (passed, best)
    assert passed or "worse than version 3, the best recent one" in evaluation.reason


def test_the_tolerance_does_not_widen_as_the_baseline_gets_worse():
    def limit(baseline):
        return re.search(r"tolerance of ([\d.]+\d)", with_best(0.6, baseline, 0.92).reason)[1]

    assert limit(0.7) == limit(0.92)


def test_a_model_that_was_let_through_becomes_the_standard():
    assert with_best(0.8, 0.91, 0.92, skip=True).best is None


def test_the_same_scores_give_the_same_evaluation():
    assert judged(*binary_pair(0.9, 0.9)) == judged(*binary_pair(0.9, 0.9))


def test_equal_models_are_seldom_rejected_even_with_many_slices_and_no_tolerance():
    slices = {"shop": (np.arange(4000) % 12).astype(str)}
    verdicts = [judged(*binary_pair(0.9, 0.9, seed=seed), slices=slices, gate={"tolerance": 0}) for seed in range(40)]
    assert all(each.outcome != "not judged" for each in verdicts[0].slices)
    # 5% overall and 5% for the slices together. Without the correction it would be one in two.
    assert sum(not each.passed for each in verdicts) <= 8


def test_a_model_without_skill_seldom_passes_by_luck():
    assert sum(judged(binary_pair(0.5, 0.5, rows=500, seed=seed)[0]).passed for seed in range(40)) <= 6


@pytest.mark.parametrize(
    ("model", "passed"),
    [
        (regression(0.5), True),
        (regression(1.5), False),
        (forecast(0.5, naive_error=0.6), True),
        (forecast(0.5, naive_error=0.4), False),
        (multiclass().condensed(), True),
        (replace(multiclass(), outputs=np.tile([0.5, 0.3, 0.2], (500, 1))), False),
    ],
)
def test_a_first_model_has_to_beat_the_trivial_predictor(model, passed):
    assert judged(model).passed == passed


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_the_tolerance_of_an_error_does_not_depend_on_its_unit(unit):
    def scaled(error):
        return replace(model := regression(error), targets=model.targets * unit, outputs=model.outputs * unit)

    assert judged(scaled(0.505), scaled(0.5)).passed
    assert not judged(scaled(0.54), scaled(0.5)).passed


def test_a_slice_that_got_worse_rejects_a_model_that_is_better_overall():
    candidate, baseline = binary_pair(0.99, 0.8)
    shops = np.array(["big"] * 3700 + ["hurt"] * 250 + ["tiny"] * 50)
    evaluation = judged(spoiled(candidate, shops != "big"), baseline, slices={"shop": shops})
    assert evaluation.comparisons[0].is_better()
    assert not evaluation.passed
    assert "where shop is 'hurt'" in evaluation.reason
    outcomes = {each.value: each.outcome for each in evaluation.slices}
    assert outcomes == {"big": "passed", "hurt": "failed", "tiny": "not judged"}


def test_a_slice_with_few_positives_is_reported_and_not_judged():
    candidate, baseline = binary_pair(0.9, 0.9, rows=1000, positives=0.01)
    (result,) = judged(candidate, baseline, slices={"shop": ["a"] * 1000}).slices
    assert (result.outcome, result.note) == ("not judged", "few rows of one class")
    assert result.comparison.candidate > 0.7


def test_weights_decide_which_rows_matter():
    baseline, hurt = binary_pair(0.9, 0.9)[0], np.arange(4000) < 400
    pair = [spoiled(baseline, hurt), baseline]
    assert not judged(*pair).passed
    assert judged(*(replace(each, weights=np.where(hurt, 0.001, 1)) for each in pair)).passed


def test_rows_that_the_baseline_learned_by_heart_are_not_compared():
    candidate, baseline = binary_pair(0.85, 0.85)
    seen = np.arange(4000) < 3000
    baseline.outputs[seen] = np.eye(2)[baseline.targets[seen]]
    assert not judged(candidate, baseline).passed
    evaluation = judged(candidate, baseline, seen_by_baseline=seen, slices={"shop": ["a"] * 4000})
    assert (evaluation.passed, evaluation.rows, evaluation.compared_rows) == (True, 4000, 1000)
    assert evaluation.slices[0].rows == 1000


def test_rows_that_the_candidate_learned_by_heart_do_not_help_it():
    candidate, seen = binary_pair(0.7, 0.7)[0], np.arange(4000) < 3000
    candidate.outputs[seen] = np.eye(2)[candidate.targets[seen]]
    evaluation = judged(candidate, seen=seen, gate={"min": {"auc": 0.8}})
    assert (evaluation.passed, evaluation.rows) == (False, 1000)


def test_a_model_that_trained_on_nearly_every_test_row_is_rejected_without_metrics():
    evaluation = judged(*binary_pair(0.99, 0.8), seen=np.arange(4000) >= 5)
    assert (evaluation.passed, evaluation.metrics["auc"]) == (False, None)
    assert "3,995 of the 4,000 test rows are also training rows" in evaluation.reason


def test_a_skipped_gate_says_what_it_would_have_done():
    evaluation = judged(*binary_pair(0.7, 0.9), skip=True)
    assert (evaluation.passed, evaluation.gate_skipped) == (True, True)
    assert "would have rejected" in evaluation.reason


@pytest.mark.parametrize("skip", [False, True])
def test_one_output_that_is_not_finite_rejects(skip):
    candidate, baseline = binary_pair(0.95, 0.9)
    candidate.outputs[17] = np.nan
    evaluation = judged(candidate, baseline, skip=skip)
    assert not evaluation.passed
    assert "not finite for 1 of 4,000" in evaluation.reason


def test_a_baseline_is_compared_on_the_rows_where_it_is_finite():
    candidate, baseline = binary_pair(0.8, 0.9)
    baseline.outputs[17] = np.nan
    evaluation = judged(candidate, baseline)
    assert (evaluation.passed, evaluation.compared_rows) == (False, 3999)


def test_a_test_split_of_one_class_is_compared_by_log_loss():
    good, bad = (binary(np.zeros(50, int), np.linspace(0.01, most, 50)) for most in (0.05, 0.4))
    assert judged(good, bad).passed
    evaluation = judged(bad, good)
    assert (evaluation.passed, evaluation.metric) == (False, "log_loss")
    assert not judged(good, bad, gate={"min": {"auc": 0.5}}).passed


def test_a_model_that_flags_nothing_does_not_escape_a_gate_on_precision():
    baseline = binary_pair(0.9, 0.9)[0]
    assert not judged(replace(baseline, threshold=1.0), baseline, gate={"metric": "precision"}).passed


@pytest.mark.parametrize(("direction", "passed"), [("min", False), ("max", True)])
def test_an_own_metric_is_gated_in_its_direction(direction, passed):
    extra = {"miss": lambda targets, predictions, _: np.abs(targets - predictions).mean()}
    pair = [replace(regression(error), extra=extra) for error in (0.6, 0.5)]
    assert judged(*pair, gate={"metric": "miss", "direction": direction}).passed == passed


def test_one_test_row_gives_a_verdict():
    evaluation = judged(regression(0.0015, rows=1), regression(0.001, rows=1))
    assert "too few test rows" in evaluation.reason


def test_a_column_of_ids_gives_a_bounded_number_of_slices():
    ids = [f"id{row}" for row in range(3700)] + ["common"] * 300
    evaluation = judged(*binary_pair(0.9, 0.9), slices={"id": ids})
    assert (len(evaluation.slices), evaluation.slices[0].value) == (MAX_SLICES, "common")
    assert "3,701 values" in evaluation.notes[0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["a", None, "a"], {"a": [0, 2], "(missing)": [1]}),
        ([7.0, None, 7.5, 7.0], {"7": [0, 3], "7.5": [2], "(missing)": [1]}),
        (pa.array([None], pa.float64()), {"(missing)": [0]}),
        ([dt.datetime(2024, 5, 1, 3), dt.datetime(2024, 5, 1, 23)], {"2024-05-01": [0, 1]}),
        ([[1.0, 2.0]], {}),
    ],
)
def test_each_kind_of_column_is_sliced(values, expected):
    assert slices_of(values) == expected


def slices_of(values):
    column = pa.chunked_array([values])
    return {value: rows.tolist() for value, rows in ValueCounts.of(column).slicing("x").rows_in(column).items()}


def test_many_numbers_are_sliced_into_ranges():
    sizes = {value: len(rows) for value, rows in slices_of(np.arange(101.0)).items()}
    assert (len(sizes), sizes["20 to under 40"], sizes["80 and over"]) == (5, 20, 21)


def test_the_approval_text_shows_the_comparison_and_keeps_values_as_text():
    evaluation = judged(*binary_pair(0.9, 0.9), slices={"shop": ["<b>a|b\n[c](d)"] * 4000})
    text = comparison_markdown(evaluation)
    assert f"| auc | {evaluation.metrics['auc']:.4f} | {evaluation.comparisons[0].other:.4f} |" in text
    assert r"| shop = \<b\>a\|b \[c\](d) |" in text
