"""The gate: a pure function from two models' scores on the test rows to a verdict with its reasons."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlcore.config.gate import Gate
from mlcore.errors import UserCodeError
from mlcore.evaluation import checks
from mlcore.evaluation.evidence import Evidence, fair_rows
from mlcore.evaluation.metric_names import DISTANCES, METRICS, OF_BASELINES, Direction, direction_of
from mlcore.evaluation.metrics import metric_names
from mlcore.evaluation.pairs import Pair, RowPair
from mlcore.evaluation.recorded import Recorded, check_recorded
from mlcore.evaluation.scored import Scored
from mlcore.evaluation.slices import slices_of
from mlcore.records.evaluation import Check, Comparison, Evaluation, Outcome, SliceResult
from mlcore.records.model import LabelSpec


@dataclass(frozen=True)
class Rival:
    """An earlier version beside the candidate. If it cannot be compared, `pair` has the candidate alone."""

    version: int | None
    pair: Pair
    why_not: str
    notes: list[str]
    """Which rows were left out."""


@dataclass(frozen=True)
class Trivial:
    name: str
    pair: Pair


@dataclass(frozen=True)
class Figures:
    """All that a verdict rests on, whether it comes from rows in memory or from sums."""

    own: Pair
    """On the rows that the candidate has not trained on."""
    baseline: Rival
    best: Rival | None
    trivial: Trivial
    slices: list[tuple[str, str, Pair]]
    """By column and value, of the rows that `baseline` has."""
    notes: list[str]
    slice_notes: list[str]


def decide(
    evidence: Evidence,
    gate: Gate,
    metric: str,
    direction: Direction,
    skip: bool = False,
    recorded: Recorded | None = None,
) -> Evaluation:
    """Judge the candidate. With `skip` everything is still measured, and only a non-finite output rejects."""
    candidate = evidence.candidate
    broken = int(np.count_nonzero(~candidate.finite))
    seen = 0 if evidence.seen_by_candidate is None else int(evidence.seen_by_candidate.sum())
    refusal = refuse(len(candidate), broken, seen, metric_names(candidate), evidence.version, metric, skip)
    return refusal or judge(_figures(evidence), gate, metric, direction, skip, recorded)


def refuse(
    rows: int, broken: int, seen: int, names: Sequence[str], baseline: int | None, metric: str, skip: bool
) -> Evaluation | None:
    """The verdict on a model that cannot be measured, for outputs that are not finite or for lack of unseen rows."""
    if failed := checks.check_finite(broken, rows):
        passed, reason = False, failed[0].text + (" Skipping the gate does not pass such a model." if skip else "")
    elif failed := checks.check_unseen(seen, rows):
        passed, reason = checks.verdict(failed, skip)
    else:
        return None
    return Evaluation(
        passed=passed,
        reason=reason,
        gate_skipped=skip and not broken,
        metric=metric,
        metrics=dict.fromkeys(names),
        baseline=baseline,
        checks=failed,
        rows=rows if broken else 0,
    )


def _figures(evidence: Evidence) -> Figures:
    own, shared, notes = fair_rows(evidence)
    best = None
    if evidence.against_best and shared.baseline is not None:
        with_best = fair_rows(evidence.against_best)[1]
        best = Rival(with_best.version, RowPair(with_best), with_best.why_no_baseline, [])
    name, constant = trivial_predictor(own.candidate)
    divided = [slices_of(name, column) for name, column in shared.slice_columns.items()]
    return Figures(
        own=RowPair(own),
        baseline=Rival(evidence.version, RowPair(shared), shared.why_no_baseline, notes),
        best=best,
        trivial=Trivial(name, RowPair(replace(own, baseline=constant))),
        slices=[(each.column, each.value, RowPair(shared, each.rows)) for found, _ in divided for each in found],
        notes=evidence.notes,
        slice_notes=[note for _, note in divided if note],
    )


def judge(
    figures: Figures,
    gate: Gate,
    metric: str,
    direction: Direction,
    skip: bool = False,
    recorded: Recorded | None = None,
) -> Evaluation:
    """`recorded` is what the baseline is judged by if it could not be scored."""
    own, baseline, shared = figures.own, figures.baseline, figures.baseline.pair
    notes = [*figures.notes, *baseline.notes]
    metrics = {name: own.values(name, None, alone=True).candidate for name in own.metric_names}
    if _says_nothing(shared, metric):
        notes.append(f"{metric} is undefined on these test rows, so {stand_in(own.label)} was compared in its place.")
        metric, direction = stand_in(own.label), "min"
        gate = gate.model_copy(update={"tolerance": None})  # It was meant for the other metric.

    comparisons = _compare_all(shared, metric, direction, gate.confidence)
    slices = _judge_slices(figures.slices, gate, metric, direction)
    findings = checks.check_thresholds(metrics, gate)
    if gate.beat_trivial:
        findings.append(_against_trivial(figures.trivial, gate, metric))
    best = None
    if baseline.version is None:
        findings.append(Check(name="Baseline", outcome="not judged", text=baseline.why_not))
    elif not shared.has_other:
        known = recorded or Recorded({})
        findings.append(check_recorded(comparisons[metric], baseline.version, baseline.why_not, known, gate))
    else:
        against_earlier, best = _against_earlier(baseline.version, figures.best, comparisons[metric], gate)
        findings += against_earlier
        findings += [checks.check_slices(slices, baseline.version)] if slices else []

    passed, reason = checks.verdict(findings, skip)
    return Evaluation(
        passed=passed,
        reason=reason,
        gate_skipped=skip,
        metric=metric,
        metrics=metrics,
        baseline=baseline.version,
        # A model that a person let through becomes the standard.
        best=None if skip and any(check.outcome == "failed" for check in findings) else best,
        checks=findings,
        confidence=gate.confidence,
        rows=own.rows,
        compared_rows=shared.rows if shared.has_other else 0,
        comparisons=list(comparisons.values()),
        slices=slices,
        notes=[*notes, *figures.slice_notes],
    )


def stand_in(label: LabelSpec) -> str:
    """The metric that is compared where the rows leave the gate's own undefined."""
    return "log_loss" if label.task in ("binary", "multiclass") else "rmse"


def _says_nothing(pair: Pair, metric: str) -> bool:
    """Whether the rows leave the metric undefined. A value that only the candidate lacks is its own fault."""
    values = pair.values(metric, None)
    return (values.other if pair.has_other else values.candidate) is None


def _compare_all(pair: Pair, metric: str, direction: Direction, confidence: float) -> dict[str, Comparison]:
    """Every metric, with the gate's first."""
    comparisons = {metric: pair.compare(metric, direction, confidence)}
    for name in pair.metric_names:
        if name == metric:
            continue
        if name in pair.user_metrics:
            comparisons[name] = pair.values(name, None)
        else:
            better = None if name in DISTANCES else direction_of(name)
            comparisons[name] = pair.compare(name, better, confidence, alone=name in OF_BASELINES)
    return comparisons


def _against_earlier(
    version: int, recent: Rival | None, with_baseline: Comparison, gate: Gate
) -> tuple[list[Check], int | None]:
    """The checks against the baseline and the best recent version, and the version that is the best one after this.

    That is the older of the two unless the candidate is clearly better, so that luck cannot lower the standard.
    """
    allowed = checks.tolerance(with_baseline, gate)
    best = None if with_baseline.is_better() else version
    if recent is None:
        return [checks.check_baseline(with_baseline, f"version {version}", gate, allowed)], best
    if not recent.pair.has_other or recent.version is None:
        check = Check(name="Best recent version", outcome="not judged", text=recent.why_not)
    else:
        with_best = recent.pair.compare(with_baseline.metric, with_baseline.direction, gate.confidence)
        check = checks.check_best(with_best, recent.version, gate, improves=with_baseline.is_better())
        if with_best.other is not None and not with_best.is_better():
            allowed, best = min(allowed, checks.tolerance(with_best, gate)), recent.version
    return [checks.check_baseline(with_baseline, f"version {version}", gate, allowed), check], best


def _against_trivial(trivial: Trivial, gate: Gate, metric: str) -> Check:
    pair = trivial.pair
    # A constant has no precision, may have a perfect recall, and means nothing to a metric of the user's own.
    if metric not in ("log_loss", "accuracy", "mae", "rmse", "r2", "mase", "wape") or metric in pair.user_metrics:
        metric = "rmse" if pair.label.point == "mean" else METRICS[pair.label.task][0]
    # A model without skill loses to a constant on the other metrics, but its AUC is above 0.5 every other time.
    if metric == "auc" and pair.rarer_class >= gate.min_slice_positives:
        comparison = pair.compare(metric, "max", gate.confidence)
    else:
        comparison = pair.values(metric, direction_of(metric))
    return checks.check_trivial(comparison, trivial.name)


def trivial_predictor(candidate: Scored) -> tuple[str, Scored]:
    label = candidate.label
    if candidate.naive is not None:
        outputs = np.where(np.isfinite(candidate.naive), candidate.naive, label.mean)
        return "the seasonal naive forecast", replace(candidate, outputs=outputs)
    if candidate.classifies:
        return "a constant prediction", candidate.with_constant(label.shares)
    return "the training mean", candidate.with_constant(label.mean)


def _judge_slices(
    slices: Sequence[tuple[str, str, Pair]], gate: Gate, metric: str, direction: Direction
) -> list[SliceResult]:
    objections = [_too_small(pair, gate) for _, _, pair in slices]
    # Bonferroni: the chance of rejecting for any slice by luck stays what it would be for a single one.
    confidence = 1 - (1 - gate.confidence) / max(objections.count(""), 1)

    results = []
    for (column, value, pair), note in zip(slices, objections, strict=True):
        outcome: Outcome = "not judged"
        if note or not pair.has_other:
            comparison = _slice_values(pair, metric, direction)
        else:
            comparison = pair.compare(metric, direction, confidence)
            if comparison.margin is None:
                note = "no interval"
            else:
                outcome = "failed" if comparison.is_worse(by=checks.tolerance(comparison, gate)) else "passed"
        results.append(
            SliceResult(column=column, value=value, rows=pair.rows, comparison=comparison, outcome=outcome, note=note)
        )
    return results


def _slice_values(pair: Pair, metric: str, direction: Direction) -> Comparison:
    try:
        return pair.values(metric, direction)
    except UserCodeError:
        # The user's metric worked on all rows. A slice that is only reported must not stop the run.
        return Comparison(metric=metric, direction=direction, candidate=None)


def _too_small(pair: Pair, gate: Gate) -> str:
    """Why a slice is not judged, or nothing if it is."""
    if pair.rows < gate.min_slice_rows:
        return "few rows"
    if pair.label.task == "binary" and pair.rarer_class < gate.min_slice_positives:
        return "few rows of one class"
    return ""
