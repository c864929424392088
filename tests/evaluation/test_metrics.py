from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as reference

from mlcore.config.gate import ThresholdTarget
from mlcore.errors import DataError
from mlcore.evaluation.metrics import compute_metrics
from mlcore.evaluation.threshold import fit_threshold
from mlcore.tasks import task_of
from mlcore.tasks.scored import Scored
from tests.scores import BINARY, FORECAST, MULTICLASS, REGRESSION, binary, binary_pair, forecast, multiclass


@pytest.fixture(params=["unweighted", "weighted"])
def weights(request):
    return np.random.default_rng(1).integers(0, 9, 500) / 3 if request.param == "weighted" else None


def test_binary_metrics_agree_with_scikit_learn_also_on_tied_scores(weights):
    model = binary_pair(0.8, 0.8, rows=500)[0]
    targets, scores = model.targets, model.outputs[:, 1].round(1).clip(0.05, 0.95)
    flagged, given = scores >= 0.3, {"sample_weight": weights}
    assert compute_metrics(binary(targets, scores, weights=weights, threshold=0.3)) == pytest.approx(
        {
            "auc": reference.roc_auc_score(targets, scores, **given),
            "pr_auc": reference.average_precision_score(targets, scores, **given),
            "log_loss": reference.log_loss(targets, scores, **given),
            "accuracy": reference.accuracy_score(targets, flagged, **given),
            "precision": reference.precision_score(targets, flagged, **given),
            "recall": reference.recall_score(targets, flagged, **given),
        }
    )


def test_multiclass_metrics_agree_with_scikit_learn_also_when_condensed(weights):
    scored = replace(multiclass(), weights=weights)
    expected = {
        "accuracy": reference.accuracy_score(scored.targets, scored.outputs.argmax(axis=1), sample_weight=weights),
        "log_loss": reference.log_loss(scored.targets, scored.outputs, sample_weight=weights),
    }
    assert compute_metrics(scored) == pytest.approx(expected)
    assert compute_metrics(scored.condensed()) == pytest.approx(expected)
    assert scored.condensed().outputs.nbytes == 8 * len(scored)


def test_metrics_of_several_labels_agree_with_scikit_learn_also_on_large_values(weights):
    targets, noise = np.random.default_rng(0).normal(size=(2, 500, 2))
    targets += [1e9, 0]
    outputs, given = targets + noise / 2, {"sample_weight": weights}
    label = REGRESSION.model_copy(update={"names": ["a", "b"], "shape": [2], "mean": [1e9 + 3, 0.5]})
    assert compute_metrics(Scored(label, targets, outputs, weights)) == pytest.approx(
        {
            "rmse": reference.mean_squared_error(targets, outputs, **given) ** 0.5,
            "mae": reference.mean_absolute_error(targets, outputs, **given),
            "r2": reference.r2_score(targets, outputs, **given),
        }
    )


def test_a_forecast_is_scored_beside_the_naive_one_on_the_steps_that_are_known():
    scored = forecast(0.5, 1.0)
    scored.targets[::3, 1] = np.nan
    found = compute_metrics(scored)
    assert found["mae"] == pytest.approx(np.nanmean(np.abs(scored.outputs - scored.targets)))
    assert found["naive_mae"] == pytest.approx(np.nanmean(np.abs(scored.naive - scored.targets)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("scored", "undefined"),
    [
        (binary([0, 0], [0.1, 0.2]), {"auc", "pr_auc", "precision", "recall"}),
        (binary([1, 1], [0.1, 0.9]), {"auc", "pr_auc"}),
        (Scored(REGRESSION, np.full(3, 0.1), np.arange(3.0)), {"r2"}),
        (Scored(REGRESSION, np.arange(2.0), np.array([1, np.inf])), {"mae", "rmse", "r2"}),
        (Scored(REGRESSION, np.arange(2.0), np.ones(2), weights=np.zeros(2)), {"mae", "rmse", "r2"}),
        (Scored(REGRESSION, np.empty(0), np.empty(0)), {"mae", "rmse", "r2"}),
        (Scored(MULTICLASS, np.array([0]), np.array([[1, np.nan, 0]])).condensed(), {"accuracy", "log_loss"}),
    ],
)
def test_what_is_undefined_is_none(scored, undefined):
    assert {name for name, value in compute_metrics(scored).items() if value is None} == undefined


def test_a_class_that_the_model_never_saw_is_a_mistake_with_a_finite_loss():
    targets = task_of(MULTICLASS).targets(pa.chunked_array([["c"], ["new"]]))
    assert targets.tolist() == [2, -1]
    found = compute_metrics(Scored(MULTICLASS, targets, np.array([[0, 0, 1.0], [0, 0, 1.0]])))
    assert found == pytest.approx({"accuracy": 0.5, "log_loss": -np.log(1e-7) / 2})


def test_binary_labels_are_read_in_any_spelling():
    assert task_of(BINARY).targets(pa.array(["TRUE", "0", "yes", "maybe"])).tolist() == [1, 0, 1, -1]
    spam = BINARY.model_copy(update={"classes": ["ham", "spam"], "positive_label": "spam"})
    assert task_of(spam).targets(pa.array(["ham", "spam"])).tolist() == [0, 1]


def test_numeric_targets_take_the_shape_of_the_label_also_from_a_slice():
    column = pa.FixedSizeListArray.from_arrays(pa.array(np.arange(12, dtype=np.float32)), 4).slice(1)
    assert task_of(FORECAST).targets(column).tolist() == np.arange(4, 12).reshape(2, 4, 1).tolist()


def test_an_own_metric_gets_the_positive_probability_and_cannot_spoil_the_rows():
    def total(targets, predictions, weights):
        value = (targets * predictions * weights).sum()
        predictions[:] = 0
        return value

    scored = binary([0, 1], [0.25, 0.75], extra={"total": total, "broken": lambda *_: float("nan")})
    assert compute_metrics(scored) == compute_metrics(scored)
    assert (compute_metrics(scored)["total"], compute_metrics(scored)["broken"]) == (0.75, None)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (0.25, 0.25),
        (ThresholdTarget(precision=0.6), 0.6),
        (ThresholdTarget(precision=0.5), 0.3),
        (ThresholdTarget(precision=0.9), 0.6),  # Out of reach: 3 in 4 is the best there is.
        (ThresholdTarget(recall=0.5), 0.7),
        (ThresholdTarget(recall=1), 0.3),
    ],
)
def test_the_threshold_is_fitted_to_its_target(setting, expected):
    scored = binary([0, 1, 1, 1, 0, 0, 1, 0], [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2])
    assert fit_threshold(scored, setting) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["precision", "recall"])
def test_a_fitted_threshold_reaches_its_target_under_weights(metric, weights):
    scored = replace(binary_pair(0.9, 0.9, rows=500)[0], weights=weights)
    threshold = fit_threshold(scored, ThresholdTarget(**{metric: 0.8}))
    assert 0.8 <= compute_metrics(replace(scored, threshold=threshold))[metric] < 0.85


def test_a_target_cannot_be_fitted_without_positive_rows():
    with pytest.raises(DataError, match="no positive row"):
        fit_threshold(binary([0, 0], [0.1, 0.2]), ThresholdTarget(recall=0.5))
