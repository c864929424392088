"""Fits a binary model's decision threshold to a precision or a recall, or where 0.5 would flag nothing."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy.special import expit, logit

from mlcore.config import Pipeline
from mlcore.config.gate import ThresholdTarget
from mlcore.errors import DataError
from mlcore.evaluation.wording import figure
from mlcore.records.data import SplitName, SplitRule
from mlcore.tasks import task_class
from mlcore.tasks.binary import class_weights_by_score
from mlcore.tasks.scored import Scored

Setting = float | ThresholdTarget | None
DEFAULT_THRESHOLD = 0.5
# A rate that equals its target must not miss it by the rounding of a sum.
_ROUNDING = 1e-9


def threshold_for(config: Pipeline, rule: SplitRule, score: Callable[[SplitName], Scored]) -> float:
    """The threshold to export. `score` gives the model's scores on a split, and is called only if they are needed."""
    if isinstance(config.threshold, float):
        return config.threshold
    if "threshold" not in task_class(config.task).settings:
        return DEFAULT_THRESHOLD
    scored = score("eval" if rule.has_eval else "train")
    if config.threshold is None and rule.has_eval and not _has_positives(scored):
        scored = score("train")
    return fit_threshold(scored, config.threshold)


def fit_threshold(scored: Scored, setting: Setting) -> float:
    """The probability from which a row counts as positive.

    Where no threshold reaches the wanted precision, the one that comes closest is taken.
    """
    if isinstance(setting, float):
        return setting
    if not scored.classifies:
        return DEFAULT_THRESHOLD
    if setting and not _has_positives(scored):
        raise DataError(
            "`threshold` names a target, and the eval split has no positive row to fit it on. "
            "Enlarge the eval split, or set `threshold` to a number."
        )
    if not (_has_positives(scored) and scored.finite.all()):
        return DEFAULT_THRESHOLD
    scores, positives, negatives = class_weights_by_score(scored)
    found, flagged = positives.cumsum(), (positives + negatives).cumsum()
    # Lowering the threshold to a score that no positive row has only adds false alarms.
    scores, found, flagged = (values[positives > 0] for values in (scores, found, flagged))
    if setting is None:
        best_f1 = float(scores[np.argmax(found / (flagged + found[-1]))])
        return DEFAULT_THRESHOLD if scores[0] >= DEFAULT_THRESHOLD else best_f1
    if setting.precision is None:
        return float(scores[np.argmax(found / found[-1] >= (setting.recall or 0) - _ROUNDING)])
    precision = found / flagged
    return float(scores[precision >= min(setting.precision, precision.max()) - _ROUNDING][-1])


def _has_positives(scored: Scored) -> bool:
    return bool(scored.row_weights[scored.targets == 1].sum() > 0)


def was_fitted(threshold: float, setting: Setting) -> bool:
    return threshold != (DEFAULT_THRESHOLD if setting is None else setting)


def carried_over(threshold: float, before: np.ndarray, after: np.ndarray) -> float:
    """The threshold for a model whose probabilities are `after`, where the one it was fitted for gave `before`.

    It moves by the change in log-odds that explains the new mean. Unlike a quantile, the mean is not flattered by rows
    that the new model has trained on.
    """
    from scipy.optimize import brentq

    if not (np.isfinite(before).all() and np.isfinite(after).all()):
        return threshold
    old, new = (logit(each.astype(np.float64).clip(1e-7, 1 - 1e-7)) for each in (before, after))
    shift = brentq(lambda by: expit(old + by).mean() - expit(new).mean(), -40, 40)
    return float(expit(logit(threshold) + shift))


def threshold_notes(setting: Setting, fitted: float, metrics: Mapping[str, float | None]) -> list[str]:
    """How the threshold fares on the test split, if it was fitted or finds nothing."""
    if not isinstance(setting, ThresholdTarget):
        or_target = ", or to a target such as {recall: 0.8}," * ("recall" in metrics)
        cure = f"Set `threshold` to a number{or_target} to choose another."
        shown = {name: metrics[name] for name in ("precision", "recall", "micro_f1") if name in metrics}
        if was_fitted(fitted, setting):
            gives = " and ".join(f"a {name} of {figure(value)}" for name, value in shown.items())
            return [
                f"The default threshold of 0.5 would flag no positive row, so {figure(fitted)} was fitted for the best "
                f"F1 score. It gives {gives} on test rows. {cure}"
            ]
        finds_none = metrics.get("recall", metrics.get("micro_f1")) == 0
        return [f"The threshold {fitted:g} flags no positive test row. {cure}"] if finds_none else []
    metric, target = next((name, value) for name, value in setting if value is not None)
    reached = metrics[metric]
    note = f"The threshold {figure(fitted)} aims at a {metric} of {target:g}, and gives {figure(reached)} on test rows."
    if reached is None or reached < target:
        note += f" To reject a model that falls short, set gate.min.{metric}."
    return [note]
