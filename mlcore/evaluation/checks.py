"""The gate's rules. Each takes figures and settings, and gives an outcome with its reason."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

from mlcore.config.gate import Gate
from mlcore.evaluation.metric_names import built_in
from mlcore.evaluation.wording import against, figure
from mlcore.records.evaluation import Check, Comparison, Outcome, SliceResult
from mlcore.records.model import ModelSpec
from mlcore.tasks import task_of

_TOLERANCE_SHARE = 0.02
# The best of many trainings had the luckiest seed, so an equal model lies further behind it than behind any one.
_BEST_VERSION_TOLERANCE_FACTOR = 1.5
_SLICES_NAMED = 2
_FEWEST_UNSEEN = 30
_COMPARISONS = ("Baseline", "Best recent version", "Slices")
_LET_THROUGH = "If the change is deliberate, run again with --skip-gate (in Airflow, the skip_gate Param)."


def tolerance(comparison: Comparison, gate: Gate, factor: float = 1) -> float:
    """How much worse than the baseline the candidate may be, in the metric's own units."""
    known = built_in(comparison.metric)
    usual, unit = (
        (known.tolerance, 1.0) if known and known.tolerance else (_TOLERANCE_SHARE, abs(comparison.other or 0))
    )
    if gate.tolerance is not None:
        return gate.tolerance * unit
    # The one-standard-error rule. Two seeds differ most where rows are few, and pairing shows even such a gap as
    # certain, although the baseline's own score is not known that well.
    return max(usual * factor * unit, comparison.other_error or 0)


def check_finite(broken: int, rows: int) -> list[Check]:
    text = f"The model's output is not finite for {broken:,} of {rows:,} test rows."
    return [Check(name="Finite output", outcome="failed", text=text)] if broken else []


def check_unseen(seen: int, rows: int) -> list[Check]:
    text = (
        f"The model cannot be tested: {seen:,} of the {rows:,} test rows are also training rows. Check whether an "
        "export repeats old rows, or the test files hold training rows."
    )
    too_few = rows - seen < min(_FEWEST_UNSEEN, rows / 2)
    return [Check(name="Unseen rows", outcome="failed", text=text)] if too_few else []


def check_thresholds(metrics: Mapping[str, float | None], gate: Gate) -> list[Check]:
    checks = []
    for setting, limits, beyond in (("gate.min", gate.min, "below"), ("gate.max", gate.max, "above")):
        for metric, limit in limits.items():
            value = metrics[metric]
            met = value is not None and (value >= limit if beyond == "below" else value <= limit)
            if value is None:
                text = f"{metric} is undefined on the test split, so it cannot meet {setting} of {limit:g}."
            else:
                text = f"{metric} {figure(value)} {'meets' if met else f'is {beyond}'} {setting} of {limit:g}."
            checks.append(Check(name="Threshold", outcome=_outcome(met), text=text))
    return checks


def check_trivial(comparison: Comparison, trivial: str) -> Check:
    """Whether the candidate beats the trivial predictor: with confidence, if the comparison has a margin."""
    name = "Trivial predictor"
    if comparison.gain is None:
        text = f"{comparison.metric} is undefined on the test split, so {trivial} was not compared."
        return Check(name=name, outcome="not judged", text=text)
    beats = comparison.gain > 0 if comparison.margin is None else comparison.is_better()
    verb = "beats" if beats else "does not beat" if comparison.gain <= 0 else "does not clearly beat"
    text = f"The model {verb} {trivial}: {against(comparison, with_interval=not beats)}."
    return Check(name=name, outcome=_outcome(beats), text=text)


def check_baseline(comparison: Comparison, other: str, gate: Gate, allowed: float) -> Check:
    limit = f"the tolerance of {figure(allowed, like=comparison.other)}"
    outcome: Outcome = "failed"
    if comparison.candidate is None and comparison.other is not None:
        finding = f"has no {comparison.metric}, unlike {other}"
    elif comparison.is_worse(by=allowed):
        finding = f"is worse than {other} by more than {limit}"
    elif comparison.is_better():
        outcome, finding = "passed", f"is better than {other}"
    elif gate.only_if_better:
        finding = f"is not clearly better than {other}, which gate.only_if_better asks for"
    elif comparison.margin is None and (comparison.gain or 0) < -abs(comparison.other or 0):
        # Twice the error needs no interval.
        finding = f"is far worse than {other}"
    elif comparison.margin is None:
        outcome, finding = "not judged", f"has too few test rows to be judged against {other}"
    elif comparison.is_worse():
        outcome, finding = "passed", f"is behind {other}, but not clearly beyond {limit}"
    else:
        outcome, finding = "passed", f"is not measurably worse than {other}"
    return Check(name="Baseline", outcome=outcome, text=f"The model {finding}: {against(comparison)}.")


def check_best(comparison: Comparison, version: int, gate: Gate, improves: bool) -> Check:
    """`improves`: the candidate is clearly better than the baseline, so a rejection would serve a worse model."""
    allowed = tolerance(comparison, gate, _BEST_VERSION_TOLERANCE_FACTOR)
    best = f"version {version}, the best recent one"
    behind = comparison.is_worse(by=allowed)
    finding = "worse" if behind else "not clearly worse"
    limit = f"by more than the tolerance of {figure(allowed, like=comparison.other)}"
    text = f"The model is {finding} than {best}, {limit}: {against(comparison)}."
    if behind and improves:
        text += " It passes because it improves on the baseline."
    outcome = "not judged" if comparison.margin is None else _outcome(improves or not behind)
    return Check(name="Best recent version", outcome=outcome, text=text)


def check_slices(slices: Sequence[SliceResult], version: int) -> Check:
    judged = [each for each in slices if each.outcome != "not judged"]
    failed = [each for each in judged if each.outcome == "failed"]
    if not judged:
        return Check(name="Slices", outcome="not judged", text="No slice has enough test rows to be judged.")
    if not failed:
        text = f"No slice is measurably worse ({len(judged)} of {len(slices)} are large enough to be judged)."
        return Check(name="Slices", outcome="passed", text=text)
    named = [
        f"where {each.column} is {each.value!r} ({against(each.comparison, with_interval=False)})"
        for each in failed[:_SLICES_NAMED]
    ]
    if len(failed) > _SLICES_NAMED:
        named.append(f"in {len(failed) - _SLICES_NAMED} more")
    return Check(
        name="Slices", outcome="failed", text=f"The model is worse than version {version} {' and '.join(named)}."
    )


def verdict(checks: Sequence[Check], skip: bool) -> tuple[bool, str]:
    """Whether the model passes, and why."""
    failures = " ".join(check.text for check in checks if check.outcome == "failed")
    if skip:
        otherwise = f"It would have rejected the model. {failures}" if failures else "The model would have passed it."
        return True, f"The gate was skipped. {otherwise}"
    if failures:
        lost = any(check.name in _COMPARISONS and check.outcome == "failed" for check in checks)
        return False, f"{failures} {_LET_THROUGH}" if lost else failures
    baseline = [check.text for check in checks if check.name == "Baseline"]
    compared = any(check.name == "Baseline" and check.outcome == "passed" for check in checks)
    deciding = [] if compared else [check.text for check in checks if check.outcome == "passed"]
    return True, " ".join([*baseline, *deciding])


def _outcome(met: bool) -> Outcome:
    return "passed" if met else "failed"


@dataclass(frozen=True)
class Recorded:
    """What is known of a baseline that cannot be scored on the test rows."""

    metrics: Mapping[str, float | None] = field(default_factory=dict)
    """On its own test split. Empty if it predicts something else."""
    shared_entities: bool = False
    """Whether its test rows shared entities with its training rows, which the candidate's do not."""


def other_target(baseline: ModelSpec, candidate: ModelSpec) -> str | None:
    """How the baseline predicts something else, if it does. Multiclass models with other classes still compare."""
    old, new = baseline.label, candidate.label
    if old.task != new.task:
        return f"its task is {old.task}, not {new.task}"
    if old.names != new.names:
        return f"it predicts {', '.join(old.names)}, not {', '.join(new.names)}"
    if baseline.windowing and candidate.windowing:
        for name in ("horizon", "step", "keys", "time_column"):
            before, now = (str(getattr(each, name)) for each in (baseline.windowing, candidate.windowing))
            if before != now:
                return f"it forecasts with the {name.replace('_', ' ')} {before}, not {now}"
    return task_of(new).mismatch(old)


def check_recorded(own: Comparison, version: int, why_not: str, recorded: Recorded, gate: Gate) -> Check:
    """The candidate's score against the one that the baseline had. Without such a score, a person has to decide."""
    score = recorded.metrics.get(own.metric)
    if score is None:
        text = f"{why_not} It has no recorded {own.metric} to compare with, so the model is held for a person."
        return Check(name="Baseline", outcome="failed", text=text)
    if recorded.shared_entities:
        text = f"{why_not} Its recorded scores come from a split that shared entities, so thresholds alone decide."
        return Check(name="Baseline", outcome="not judged", text=text)
    comparison = own.model_copy(update={"other": score})
    if (margin := own.candidate_margin) is not None:
        # The two scores come from different rows, and each is taken to be as uncertain as the candidate's.
        error = margin / NormalDist().inv_cdf(gate.confidence)
        comparison = comparison.model_copy(update={"margin": math.sqrt(2) * margin, "other_error": error})
    name = f"version {version}'s recorded score"
    check = check_baseline(comparison, name, gate, tolerance(comparison, gate))
    return check.model_copy(update={"text": f"{why_not} {check.text}"})
