from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve

from mlcore.config import Pipeline
from mlcore.evaluation.metrics import compute_metrics
from mlcore.evaluation.threshold import threshold_for, threshold_notes, was_fitted
from mlcore.records.data import SplitRule
from tests.scores import binary
from tests.tasks.test_multilabel import tagged

CHANCES = np.random.default_rng(0).beta(1, 12, 4000).clip(0, 0.4)
RARE = binary((np.random.default_rng(1).random(4000) < CHANCES).astype(int), CHANCES)


def chosen(splits, **settings):
    required = {"name": "p", "task": "binary", "label": "y", "features": {"x": "number"}, "data": {"path": "d.csv"}}
    config = Pipeline.model_validate(required | settings)
    return threshold_for(config, SplitRule(kind="hash", has_eval="eval" in splits), splits.__getitem__)


def test_where_a_half_would_flag_nothing_the_threshold_with_the_best_f1_is_fitted_and_reported():
    threshold = chosen({"eval": RARE})
    precision, recall, thresholds = precision_recall_curve(RARE.targets, RARE.outputs[:, 1])
    assert threshold == thresholds[np.argmax(precision * recall / (precision + recall + 1e-12))]
    assert was_fitted(threshold, None)
    (note,) = threshold_notes(None, threshold, compute_metrics(replace(RARE, threshold=threshold)))
    assert "would flag no positive row" in note and "`threshold`" in note


def test_tags_that_never_reach_a_half_get_the_threshold_with_the_best_micro_f1():
    scored = replace(scored := tagged(300, 4), outputs=scored.outputs / 4)
    threshold = chosen({"eval": scored.task.thresholded(scored)}, task="multilabel")
    metrics = {each: compute_metrics(replace(scored, threshold=each)) for each in np.unique(scored.outputs)[::5]}
    found = compute_metrics(replace(scored, threshold=threshold))
    assert found["micro_f1"] >= max(each["micro_f1"] for each in metrics.values()) - 1e-9
    assert "It gives a micro_f1 of" in threshold_notes(None, threshold, found)[0]


@pytest.mark.parametrize("others", [{}, {"eval": binary([0, 0], [0.1, 0.2])}])
def test_without_positive_eval_rows_it_is_fitted_on_the_training_rows(others):
    assert chosen({"train": RARE, **others}) == chosen({"eval": RARE})


def test_a_half_stays_where_it_flags_a_positive_row_or_was_asked_for():
    assert chosen({"eval": binary([0, 1, 1], [0.1, 0.2, 0.6])}) == 0.5
    assert chosen({}, threshold=0.5) == 0.5
    assert not was_fitted(0.5, None) and not was_fitted(0.3, 0.3)
    assert "flags no positive test row" in threshold_notes(0.5, 0.5, compute_metrics(RARE))[0]
