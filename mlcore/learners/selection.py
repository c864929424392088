"""Which checkpoint is best. Early stopping and the select stage both ask here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from mlcore.errors import TrainingError
from mlcore.evaluation.metric_names import Direction, direction_of
from mlcore.records.training import Checkpoint, Selected

Scores = Mapping[str, float | None]
# These count rows, so a few lucky ones make a peak while the model is still learning.
_COUNTING = ("accuracy", "precision", "recall")


@dataclass(frozen=True)
class Criterion:
    metric: str
    direction: Direction | None = None
    is_better: Callable[[Scores, Scores], bool] | None = None
    """The user's own comparison of a candidate's scores with the best so far. It replaces the metric."""


def last_progress(checkpoints: Sequence[Checkpoint], criterion: Criterion) -> int:
    """The step from which early stopping counts."""
    step = choose(checkpoints, criterion).checkpoint.step
    # A network that is still learning may have no weight in the blend yet.
    if own := [each.model_copy(update={"scores": m.scores}) for each in checkpoints for m in each.members[-1:]]:
        return max(step, choose(own, Criterion("loss")).checkpoint.step)
    if criterion.metric in _COUNTING and not criterion.is_better:
        return max(step, choose(checkpoints, Criterion("loss")).checkpoint.step)
    return step


def choose(checkpoints: Sequence[Checkpoint], criterion: Criterion) -> Selected:
    """The best checkpoint, and the earliest of equals. One whose loss is not finite is never chosen."""
    sound = [each for each in checkpoints if each.loss is not None and each.scores.get("loss", 0) is not None]
    if not sound:
        raise TrainingError(
            "The loss was not finite at any checkpoint, so there is no model to export. "
            "Lower train.learning_rate, and check the label and weight columns for extreme values."
        )
    count = f"{len(checkpoints)} checkpoint{'s' * (len(checkpoints) > 1)}"
    if criterion.metric == "latest" or not sound[-1].scores:
        why = "" if sound[-1].scores else ", since the eval split is switched off"
        return Selected(checkpoint=sound[-1], reason=f"The latest of {count}{why}.")
    if criterion.is_better:
        best = sound[0]
        for candidate in sound[1:]:
            best = candidate if criterion.is_better(candidate.scores, best.scores) else best
        return Selected(checkpoint=best, reason=f"The best of {count} by is_better.")

    metric, note = criterion.metric, ""
    if all(each.scores.get(metric) is None for each in sound):
        metric, note = "loss", f" The eval split leaves {criterion.metric} undefined."
    highest = direction_of(metric, criterion.direction) == "max"
    scored = [(score, each) for each in sound if (score := each.scores.get(metric)) is not None]
    score, best = (max if highest else min)(scored, key=lambda pair: pair[0])
    extreme = "highest" if highest else "lowest"
    return Selected(checkpoint=best, reason=f"The {extreme} eval {metric} of {count}: {score:.4g}.{note}")
