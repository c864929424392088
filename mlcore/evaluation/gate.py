"""The gate: a pure function from two models' scores on the test rows to a verdict with its reasons."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from mlcore.config.gate import Gate
from mlcore.errors import UserCodeError
from mlcore.evaluation import checks
from mlcore.evaluation.checks import Recorded, check_recorded
from mlcore.evaluation.sums import Pair
from mlcore.records.evaluation import Check, Comparison, Evaluation, Outcome, SliceResult
from mlcore.tasks import Task
from mlcore.tasks.scored import Direction

_FEWEST_SHARED = 30


@dataclass(frozen=True)
class Rules:
    gate: Gate
    metric: str
    direction: Direction
    skip: bool = False
    """Everything is still measured, and only an output that is not finite rejects."""
    recorded: Recorded = field(default_factory=Recorded)
    """What the baseline is judged by if it could not be scored."""


@dataclass(frozen=True)
class Earlier:
    """An earlier version beside the candidate."""

    version: int
    rows: int
    unseen: int
    scored: int
    shared: int
    """The candidate's test rows, and how many are left after each step of `Evidence.shared_with`."""
    failure: str
    pair: Pair | None = None

    @property
    def why_not(self) -> str:
        """Why it cannot be compared, if so."""
        fewest = min(_FEWEST_SHARED, self.rows / 2)
        if self.scored >= fewest:
            return ""
        why = "too few test rows are left that neither model has trained on" if self.unseen < fewest else self._failure
        return f"Version {self.version} could not be scored on the same rows: {why}."

    @property
    def notes(self) -> list[str]:
        """Which rows were left out of the comparison."""
        left_out = {
            f"version {self.version} has trained on them": self.rows - self.unseen,
            f"version {self.version} failed on them ({self._failure})": self.unseen - self.scored,
            "both models miss them by far more than any other": self.scored - self.shared,
        }
        return [f"{rows:,} test rows were not compared, because {why}." for why, rows in left_out.items() if rows]

    @property
    def _failure(self) -> str:
        return self.failure or "its output is not finite"


@dataclass(frozen=True)
class Figures:
    """All that a verdict rests on."""

    names: list[str]
    """Of every metric."""
    own: Pair
    """On the rows that the candidate has not trained on."""
    earlier: list[Earlier]
    """The baseline, if there is one, and then the best recent version."""
    trivial: Pair
    trivial_name: str
    slices: list[tuple[str, str, Pair]]
    """By column and value, of the rows on which the baseline is compared."""
    notes: list[str]
    slice_notes: list[str]


def refuse(
    rows: int, broken: int, seen: int, names: Sequence[str], baseline: int | None, rules: Rules
) -> Evaluation | None:
    """The verdict on a model that cannot be measured, for outputs that are not finite or for lack of unseen rows."""
    skip = rules.skip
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
        metric=rules.metric,
        metrics=dict.fromkeys(names),
        baseline=baseline,
        checks=failed,
        rows=rows if broken else 0,
    )


def judge(figures: Figures, rules: Rules) -> Evaluation:
    gate, metric, direction, skip = rules.gate, rules.metric, rules.direction, rules.skip
    baseline, recent, *_ = *figures.earlier, None, None
    own, shared = figures.own, (baseline and baseline.pair) or figures.own
    notes = [*figures.notes, *(baseline.notes if baseline and baseline.pair else [])]
    metrics = {name: own.candidate.value(name) for name in figures.names}
    if _says_nothing(shared, metric):
        notes.append(f"{metric} is undefined on these test rows, so {own.task.loss_metric} was compared in its place.")
        metric, direction = own.task.loss_metric, "min"
        gate = gate.model_copy(update={"tolerance": None})  # It was meant for the other metric.

    comparisons = _compare_all(shared, figures.names, metric, direction, gate.confidence)
    slices = _judge_slices(figures.slices, gate, metric, direction)
    findings = checks.check_thresholds(metrics, gate)
    if gate.beat_trivial:
        findings.append(_against_trivial(figures, gate, metric))
    best = None
    if baseline is None:
        findings.append(Check(name="Baseline", outcome="not judged", text="There is no baseline to compare with."))
    elif baseline.pair is None:
        findings.append(check_recorded(comparisons[metric], baseline.version, baseline.why_not, rules.recorded, gate))
    else:
        against_earlier, best = _against_earlier(baseline.version, recent, comparisons[metric], gate)
        findings += against_earlier
        findings += [checks.check_slices(slices, baseline.version)] if slices else []

    passed, reason = checks.verdict(findings, skip)
    return Evaluation(
        passed=passed,
        reason=reason,
        gate_skipped=skip,
        metric=metric,
        metrics=metrics,
        baseline=baseline and baseline.version,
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


def trivial_metric(task: Task, metric: str, user_metrics: Collection[str]) -> str:
    """The one on which the trivial predictor is compared. A constant means nothing to a metric of the user's own."""
    return metric if metric not in user_metrics and task.metrics[metric].suits_trivial else task.main_metric


def _says_nothing(pair: Pair, metric: str) -> bool:
    """Whether the rows leave the metric undefined. A value that only the candidate lacks is its own fault."""
    values = pair.values(metric, None)
    return (values.other if pair.has_other else values.candidate) is None


def _compare_all(
    pair: Pair, names: Sequence[str], metric: str, direction: Direction, confidence: float
) -> dict[str, Comparison]:
    """Every metric, with the gate's first."""
    comparisons = {metric: pair.compare(metric, direction, confidence)}
    for name in names:
        if name == metric:
            continue
        if name in pair.user_metrics:
            comparisons[name] = pair.values(name, None)
        else:
            known = pair.task.metrics[name]
            comparisons[name] = pair.compare(name, known.direction, confidence, alone=known.of_baseline)
    return comparisons


def _against_earlier(
    version: int, recent: Earlier | None, with_baseline: Comparison, gate: Gate
) -> tuple[list[Check], int | None]:
    """The checks against the baseline and the best recent version, and the version that is the best one after this.

    That is the older of the two unless the candidate is clearly better, so that luck cannot lower the standard.
    """
    allowed = checks.tolerance(with_baseline, gate)
    best = None if with_baseline.is_better() else version
    found = []
    if recent and recent.pair is None:
        found.append(Check(name="Best recent version", outcome="not judged", text=recent.why_not))
    elif recent and recent.pair:
        with_best = recent.pair.compare(with_baseline.metric, with_baseline.direction, gate.confidence)
        found.append(checks.check_best(with_best, recent.version, gate, improves=with_baseline.is_better()))
        if with_best.other is not None and not with_best.is_better():
            allowed, best = min(allowed, checks.tolerance(with_best, gate)), recent.version
    return [checks.check_baseline(with_baseline, f"version {version}", gate, allowed), *found], best


def _against_trivial(figures: Figures, gate: Gate, metric: str) -> Check:
    pair, name = figures.trivial, trivial_metric(figures.own.task, metric, figures.own.user_metrics)
    known = pair.task.metrics[name]
    if known.ties_trivial and pair.rarer_class >= gate.min_slice_positives:
        return checks.check_trivial(pair.compare(name, known.direction, gate.confidence), figures.trivial_name)
    return checks.check_trivial(pair.values(name, known.direction), figures.trivial_name)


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
    if pair.rarer_class < gate.min_slice_positives:
        return "few rows of one class"
    return ""
