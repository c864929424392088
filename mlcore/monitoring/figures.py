"""Reduces a day's scored rows to the figures that are kept."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit, logit

from mlcore.data.ingest.profiles import ColumnProfile
from mlcore.evaluation.bootstrap import Bootstrap
from mlcore.evaluation.curves import calibration_of
from mlcore.evaluation.evidence import Evidence
from mlcore.evaluation.metrics import metric_names
from mlcore.evaluation.scored import Scored
from mlcore.evaluation.slices import slices_of
from mlcore.records.monitoring import Estimate, MonitoredDay, SliceScore
from mlcore.validation.limits import DEVIATIONS, quantile_distance, stands_apart

_ONE_SIDED = 0.975
_QUANTILES = np.linspace(0, 1, 51)
_SURE = 0.95
_FEWEST_ROWS = 20
_SLICES = 20
_NEWTON_STEPS = 20
_DRIFT_FLOOR = 0.15
_DRIFT_DAYS = 28


def labelled_figures(evidence: Evidence, metric: str) -> dict[str, Any]:
    """The fields of a `MonitoredDay` that need labels."""
    scored = evidence.candidate
    bootstrap = Bootstrap.of(len(scored), evidence.blocks)
    names = metric_names(scored)
    found = {name: bootstrap.compare(scored, None, name, None, _ONE_SIDED) for name in names}
    finite = bool(scored.finite.all())
    return {
        "metrics": {name: each.candidate for name, each in found.items()},
        "margins": {name: each.candidate_margin for name, each in found.items() if each.candidate_margin is not None},
        "slices": _slices(evidence, metric) if metric in names else [],
        "calibration": calibration_of(scored) if finite and scored.label.task == "binary" else None,
        "confidence": _confidence(scored) if finite and scored.classifies else {},
    }


def prediction_figures(outputs: np.ndarray, earlier: Sequence[MonitoredDay]) -> dict[str, Any]:
    """The fields that need none. `outputs` has one number for each row, as `summarised` gives."""
    finite = outputs[np.isfinite(outputs)]
    if not len(finite):
        return {}
    today = ColumnProfile(present=len(finite), quantiles=np.quantile(finite, _QUANTILES, method="lower").tolist())
    days = [ColumnProfile(present=day.rows, quantiles=day.predictions) for day in earlier if day.predictions]
    if not (days := days[-_DRIFT_DAYS:]):
        return {"predictions": today.quantiles}
    chance = DEVIATIONS * 0.5 * (1 / today.present + 1 / days[-1].present) ** 0.5
    return {
        "predictions": today.quantiles,
        "drift": min(quantile_distance(today, day) for day in days),
        "drifted": stands_apart(today, days, quantile_distance, _DRIFT_FLOOR, 1, chance),
    }


def summarised(outputs: np.ndarray, task: str) -> np.ndarray:
    """One number for each row of a model's outputs."""
    if task == "binary":
        return outputs[:, 1]
    return np.asarray(outputs.max(axis=1) if task == "multiclass" else outputs.reshape(len(outputs), -1).mean(axis=1))


def _slices(evidence: Evidence, metric: str) -> list[SliceScore]:
    found = []
    for name, column in evidence.slice_columns.items():
        for each in sorted(slices_of(name, column)[0], key=lambda each: -len(each.rows))[:_SLICES]:
            # The name of a slice of a few rows would come close to keeping those rows.
            if len(each.rows) >= _FEWEST_ROWS:
                bootstrap = Bootstrap.of(
                    len(each.rows), None if evidence.blocks is None else evidence.blocks[each.rows]
                )
                result = bootstrap.compare(evidence.candidate.take(each.rows), None, metric, None, _ONE_SIDED)
                score = {"score": result.candidate, "margin": result.candidate_margin}
                found.append(SliceScore(column=name, value=each.value, rows=len(each.rows), **score))
    return found


def _confidence(scored: Scored) -> dict[str, Estimate]:
    """A metric swings with how hard a day is. How far the model's confidence can be trusted swings much less."""
    if scored.label.task == "multiclass":
        # Only the true class's probability is kept, so a mistake counts if that was all but ruled out.
        found = {"ruled_out": _share(scored.likelihood > 1 - _SURE)}
    else:
        probability, right = scored.outputs[:, 1].astype(np.float64), scored.targets == 1
        found = {
            "sure_positive": _share(right[probability > _SURE]),
            "sure_negative": _share(~right[probability < 1 - _SURE]),
            "slope": _calibration_slope(probability, right),
        }
    return {name: each for name, each in found.items() if each}


def _share(hits: np.ndarray) -> Estimate | None:
    """By the arcsine scale, on which the error does not depend on the share."""
    if len(hits) < _FEWEST_ROWS:
        return None
    return Estimate(value=float(np.arcsin(np.sqrt(hits.mean()))), error=0.5 / len(hits) ** 0.5)


def _calibration_slope(probability: np.ndarray, positive: np.ndarray) -> Estimate | None:
    """The log of the slope of a logistic regression of the labels on the predicted log odds.

    Its intercept takes up a day on which the positive class is merely more common.
    """
    odds = logit(np.clip(probability, 1e-7, 1 - 1e-7))
    if min(positive.sum(), (~positive).sum()) < _FEWEST_ROWS or not np.ptp(odds):
        return None
    # Newton's method, with a ridge on the slope for a day whose classes do not overlap. scikit-learn's fit is the
    # same, and importing it would take a tenth of a warm night.
    terms, ridge, fit = np.stack([odds, np.ones_like(odds)]), np.diag([1.0, 1e-9]), np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        fitted = expit(fit @ terms)
        weights = fitted * (1 - fitted)
        fit += np.linalg.solve(terms * weights @ terms.T + ridge, terms @ (positive - fitted) - ridge @ fit)
    slope = float(fit[0])
    information = weights @ (odds - np.average(odds, weights=weights)) ** 2
    # A slope near or below 0 has no logarithm. The metric itself shows such a day.
    return Estimate(value=float(np.log(slope)), error=float(information**-0.5 / slope)) if slope > 0.01 else None
