"""The comparison with a baseline that cannot be scored on the test rows. Nothing here reads or writes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import NormalDist

from mlcore.config.gate import Gate
from mlcore.evaluation import checks
from mlcore.records.evaluation import Check, Comparison
from mlcore.records.model import ModelSpec
from mlcore.tasks import task_of


@dataclass(frozen=True)
class Recorded:
    """What is known of the baseline without running it."""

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
    check = checks.check_baseline(comparison, name, gate, checks.tolerance(comparison, gate))
    return check.model_copy(update={"text": f"{why_not} {check.text}"})
