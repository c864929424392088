"""One training, as a learner is asked for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mlcore.evaluation.metric_names import default_metric, ranked_by
from mlcore.learners.network.selection import Criterion
from mlcore.records.training import Checkpoint, Trained, Transformed, Tuned
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.outputs import Output

if TYPE_CHECKING:
    from mlcore.learners.network.feed import Examples


@dataclass(frozen=True)
class Training:
    run: Run
    hyperparameters: Mapping[str, Any]
    """What the search found, or what one of its trials proposes."""
    trial_share: float | None = None
    """Set for a trial, which starts cold and takes this share of a full training."""

    @classmethod
    def of(cls, run: Run) -> "Training":
        return cls(run, run.output("tune", Tuned).value.values if run.config.tune else {})


@dataclass(frozen=True)
class Folders:
    checkpoints: Location
    """Shared by all attempts, so that each can resume where another stopped."""
    output: Location | None = None
    """This attempt's own. A trial has none."""


@dataclass(frozen=True)
class Model:
    """What a learner can restore."""

    run: Run
    trained: Output[Trained]
    checkpoint: Checkpoint


def examples_of(run: Run) -> "Examples":
    from mlcore.learners.network.feed import Examples

    transformed = run.output("transform", Transformed)
    return Examples(transformed.files, transformed.value)


def criterion_of(run: Run) -> Criterion:
    plan, settings = run.plan, run.config.select
    # Among blends that differ little, a metric of ranks or counts would mostly pick the luckiest.
    of_blends = "log_loss" if plan.model_type == "auto" and run.config.classifies else None
    chosen = settings.metric or of_blends or default_metric(run.output("transform", Transformed).value.label)
    metric = ranked_by(chosen, settings.direction)
    is_better = plan.module.function("is_better") if plan.module and plan.defines("is_better") else None
    return Criterion(metric, settings.direction, is_better)
