"""`task: binary`: each row is positive or negative."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from mlcore.config import Pipeline
from mlcore.errors import DataError
from mlcore.libraries import np, special, tf
from mlcore.records.evaluation import BinaryCurves, Curves, Line
from mlcore.records.model import LabelSpec
from mlcore.records.monitoring import Estimate, Level
from mlcore.tasks.classification import (
    FEWEST_MONITORED_ROWS,
    SMALLEST_PROBABILITY,
    SURE,
    Classification,
    listed,
    log_loss_terms,
    share_estimates,
)
from mlcore.tasks.scored import Metric, Scored

RARE_SHARE = 0.05
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_CURVE_POINTS = 150
_CALIBRATION_BINS = 10
_NEWTON_STEPS = 20


def is_positive(value: str, positive_label: str | None) -> bool | None:
    """The class of one label, or None if it cannot be told.

    Spellings of true are one class, so a file that says TRUE agrees with one that says 1.
    """
    truth, wanted = _TRUTH.get(value.lower()), _TRUTH.get((positive_label or "1").lower())
    if truth is not None and wanted is not None:
        return truth == wanted
    return None if positive_label is None else value == positive_label


def auc(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    ranked_above = positives.cumsum(axis=-1) - positives / 2
    return np.asarray((ranked_above * negatives).sum(axis=-1) / (positives.sum(axis=-1) * negatives.sum(axis=-1)))


def average_precision(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    found, flagged = positives.cumsum(axis=-1), (positives + negatives).cumsum(axis=-1)
    precision = np.divide(found, flagged, out=np.zeros_like(found), where=flagged > 0)
    average = (positives * precision).sum(axis=-1) / positives.sum(axis=-1)
    return np.where(negatives.sum(axis=-1) > 0, average, np.nan)


def _scores(scored: Scored) -> list[np.ndarray]:
    return [scored.outputs[:, 1], scored.targets == 1, scored.targets == 0]


def _hits(scored: Scored) -> list[np.ndarray]:
    return [Binary.predicted(scored) == scored.targets, np.ones(len(scored))]


def _precision_terms(scored: Scored) -> list[np.ndarray]:
    flagged = Binary.predicted(scored) == 1
    return [flagged & (scored.targets == 1), flagged]


def _recall_terms(scored: Scored) -> list[np.ndarray]:
    return [_precision_terms(scored)[0], scored.targets == 1]


class Binary(Classification):
    settings = ("positive_label", "threshold")
    most_new_share = 0
    metrics = {
        "auc": Metric("max", _scores, auc, by_score=True, tolerance=0.005, needs_both_classes=True, ties_trivial=True),
        "pr_auc": Metric(
            "max",
            _scores,
            average_precision,
            by_score=True,
            tolerance=0.01,
            needs_both_classes=True,
            suits_trivial=False,
        ),
        "log_loss": Metric("min", log_loss_terms),
        "accuracy": Metric("max", _hits, tolerance=0.01),
        "precision": Metric("max", _precision_terms, tolerance=0.02, needs_both_classes=True, suits_trivial=False),
        "recall": Metric("max", _recall_terms, tolerance=0.02, needs_both_classes=True, suits_trivial=False),
    }

    @classmethod
    def means_no_label(cls, config: Pipeline, marker: str) -> bool:
        """Beside a positive class such as `churned`, the negative one may be written as `none` or `-`."""
        positive = (config.positive_label or "1").lower()
        return positive in _TRUTH or marker not in (positive, "none", "-")

    @classmethod
    def spelling(cls, value: str) -> str:
        return str(int(_TRUTH[value.lower()])) if value.lower() in _TRUTH else value

    @classmethod
    def class_weights(cls, config: Pipeline, weights: Counter[str], rows: int) -> dict[str, float]:
        """The negative and the positive class, each in its most frequent spelling."""
        name, values = config.label[0], [value for value, _ in weights.most_common()]
        shown, sides = listed(values), [is_positive(value, config.positive_label) for value in values]
        if len(set(map(cls.spelling, values))) > 2:
            raise DataError(f"The binary label {name!r} has more than two values: {shown}. Use `task: multiclass`.")
        if None in sides:
            raise DataError(f"The label {name!r} holds {shown}. Set `positive_label` to the one that is positive.")
        if len(set(sides)) < 2:
            raise DataError(
                f"The training split needs both classes of {name!r}, and has {shown}. "
                "Check `positive_label`, or widen `data.window_days`."
            )
        totals = np.bincount(np.array(sides, int), [weights[value] for value in values]).tolist()
        return {values[sides.index(side)]: totals[side] for side in (False, True)}

    def indices(self, values: list[str]) -> list[int]:
        sides = (is_positive(value, self.label.positive_label) for value in values)
        return [-1 if side is None else int(side) for side in sides]

    @property
    def units(self) -> int:
        return 1

    @property
    def initial_bias(self) -> float:
        """Starting from the positive class's log odds saves a rare event's first epochs."""
        negative, positive = np.clip(self.label.shares, 1e-6, 1)
        return float(np.log(positive / negative))

    def losses(self, raw: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(targets > 0, tf.float32), tf.reshape(raw, [-1]))

    def outputs(self, raw: tf.Tensor) -> tf.Tensor:
        logits = tf.reshape(raw, [-1])
        return tf.sigmoid(tf.stack([-logits, logits], axis=1))

    def tree_objective(self, booster: int) -> dict[str, Any]:
        return {"objective": "binary"}

    def tree_targets(self, targets: np.ndarray) -> np.ndarray:
        return (targets[:, None] > 0).astype(np.float32)

    def blend_terms(self, scored: Scored) -> np.ndarray:
        return np.where(scored.targets > 0, scored.outputs[:, 1], scored.outputs[:, 0]).astype(np.float64)

    def choice(self, outputs: tf.Tensor, threshold: float) -> tuple[tf.Tensor, tf.Tensor]:
        probability = outputs[:, 1]
        return tf.cast(probability >= threshold, tf.int32), probability

    def explained(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return super().explained(outputs[:, 1:])

    @staticmethod
    def predicted(scored: Scored) -> np.ndarray:
        return (scored.outputs[:, 1] >= scored.threshold).astype(np.int32)

    @property
    def default_metric(self) -> str:
        return "pr_auc" if min(self.label.shares, default=1) < RARE_SHARE else self.main_metric

    def trivial(self, scored: Scored) -> tuple[str, Scored]:
        outputs = np.broadcast_to(self.label.shares, scored.outputs.shape)
        return "a constant prediction", replace(scored, outputs=outputs, threshold=0.5, extra={})

    def for_user_metric(self, scored: Scored) -> tuple[np.ndarray, np.ndarray]:
        return scored.targets, scored.outputs[:, 1]

    def class_rows(self, scored: Scored) -> np.ndarray:
        return np.array([np.count_nonzero(scored.targets == side) for side in (0, 1)])

    def mismatch(self, earlier: LabelSpec) -> str | None:
        old, new = earlier.classes[1], self.label.classes[1]
        return None if is_positive(old, self.label.positive_label) else f"its positive class is {old!r}, not {new!r}"

    def spells_a_class(self, value: str) -> bool:
        return self.spelling(value) in map(self.spelling, self.label.classes)

    def plots(self, candidate: Scored, baseline: Scored | None, outcomes: Counter[Any]) -> Curves:
        curves = {"candidate": _curves(candidate), "baseline": None if baseline is None else _curves(baseline)}
        return super().plots(candidate, baseline, outcomes).model_copy(update=curves)

    def summary(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 1]

    def reliability(self, scored: Scored) -> dict[str, Any]:
        probability, positive = scored.outputs[:, 1].astype(np.float64), scored.targets == 1
        confidence = share_estimates(
            sure_positive=positive[probability > SURE], sure_negative=~positive[probability < 1 - SURE]
        )
        if slope := _calibration_slope(probability, positive):
            confidence["slope"] = slope
        level = Level(predicted=probability.mean(), observed=positive.mean())
        return {"calibration": _calibration(scored), "level": level, "confidence": confidence}


def class_weights_by_score(scored: Scored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct scores, highest first, with the weight of the positive and the negative rows at each."""
    scores, rank = np.unique(scored.outputs[:, 1], return_inverse=True)
    weights = scored.row_weights
    positives, negatives = (np.bincount(rank, weights * (scored.targets == side))[::-1] for side in (1, 0))
    return scores[::-1], positives, negatives


def _curves(scored: Scored) -> BinaryCurves | None:
    _, positives, negatives = class_weights_by_score(scored)
    if not (positives.sum() > 0 and negatives.sum() > 0):
        return None
    weights = positives + negatives
    positives, negatives, weights = (each[weights > 0] for each in (positives, negatives, weights))
    recall, false_alarms = positives.cumsum() / positives.sum(), negatives.cumsum() / negatives.sum()
    # Evenly spaced along the ROC curve, so that a rare class gets as many points as the common one.
    travelled = recall + false_alarms
    points = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], _CURVE_POINTS)))
    precision = positives.cumsum() / weights.cumsum()
    return BinaryCurves(
        roc=_line(np.append(0, false_alarms[points]), np.append(0, recall[points])),
        precision_recall=_line(recall[points], precision[points]),
        calibration=_calibration(scored),
    )


def _calibration(scored: Scored) -> Line:
    scores, weights = scored.outputs[:, 1], scored.row_weights
    positives = weights * (scored.targets == 1)
    bins = np.minimum(scores * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).clip(0).astype(np.intp)
    total, predicted, observed = (np.bincount(bins, each) for each in (weights, weights * scores, positives))
    filled = total > 0
    return _line(predicted[filled] / total[filled], observed[filled] / total[filled])


def _line(x: np.ndarray, y: np.ndarray) -> Line:
    return Line(x=x.round(4).tolist(), y=y.round(4).tolist())


def _calibration_slope(probability: np.ndarray, positive: np.ndarray) -> Estimate | None:
    """The slope of a logistic regression of the labels on the predicted log odds.

    Its intercept takes up a day on which the positive class is merely more common.
    """
    odds = special.logit(np.clip(probability, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))
    if min(positive.sum(), (~positive).sum()) < FEWEST_MONITORED_ROWS or not np.ptp(odds):
        return None
    # Newton's method, with a ridge on the slope for a day whose classes do not overlap. scikit-learn's fit is the
    # same, and importing it would take a tenth of a warm night.
    terms, ridge, fit = np.stack([odds, np.ones_like(odds)]), np.diag([1.0, 1e-9]), np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        fitted = special.expit(fit @ terms)
        weights = fitted * (1 - fitted)
        fit += np.linalg.solve(terms * weights @ terms.T + ridge, terms @ (positive - fitted) - ridge @ fit)
    slope = float(fit[0])
    information = weights @ (odds - np.average(odds, weights=weights)) ** 2
    # Slopes are compared by their logarithm, which one near or below 0 lacks. The metric itself shows such a day.
    return Estimate(value=slope, error=float(information**-0.5)) if slope > 0.01 else None
