"""The stages that follow the plan, in order. The runner, `check`, the CLI and the DAG all go by this table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mlcore.config import Pipeline
from mlcore.pipeline.stages.decide import decide_on_training
from mlcore.pipeline.stages.evaluate import evaluate, evaluate_key
from mlcore.pipeline.stages.export import export, export_key
from mlcore.pipeline.stages.monitor import monitor
from mlcore.pipeline.stages.publish import publish
from mlcore.pipeline.stages.rejudge import rejudge
from mlcore.pipeline.stages.select import select, select_key
from mlcore.pipeline.stages.train import train, train_key
from mlcore.pipeline.stages.transform import transform, transform_key
from mlcore.pipeline.stages.tune import tune, tune_key
from mlcore.pipeline.stages.validate import validate, validate_key
from mlcore.records.base import Record
from mlcore.records.evaluation import Evaluation
from mlcore.records.registry import Published
from mlcore.records.training import Exported, Selected, Trained, Transformed, Tuned
from mlcore.records.validation import Validated
from mlcore.runs.run import Run
from mlcore.storage.outputs import Output


@dataclass(frozen=True)
class Stage:
    name: str
    record: type[Record]
    key: Callable[[Run], str] | None
    """What its output is stored under. None for a stage that is never cached."""
    function: Callable[[Run], Output[Any] | None]
    """Returns None if it has no output, as on a training worker other than the chief."""
    summary: str
    """The help of its command."""
    applies: Callable[[Pipeline], object] = lambda _: True
    on_demand: bool = False
    """Whether it runs only when it is asked for, and not before each later stage. It then gets no command here."""


def _when_needed(config: Pipeline) -> bool:
    return config.schedule.retrain == "when_needed"


STAGES = {
    stage.name: stage
    for stage in (
        Stage("monitor", Record, None, monitor, "", on_demand=True),
        Stage("validate", Validated, validate_key, validate, "Read the window, and check its schema and drift."),
        Stage("decide", Record, None, decide_on_training, "", _when_needed, on_demand=True),
        Stage("transform", Transformed, transform_key, transform, "Run up to the tf.Transform stage."),
        Stage("tune", Tuned, tune_key, tune, "Run up to the hyperparameter search.", lambda config: config.tune),
        Stage("train", Trained, train_key, train, "Run up to training, or join a training as one worker."),
        Stage("select", Selected, select_key, select, "Run up to the choice of checkpoint."),
        Stage("export", Exported, export_key, export, "Run up to the SavedModel."),
        Stage("evaluate", Evaluation, evaluate_key, evaluate, "Run up to the gate's verdict."),
        Stage("rejudge", Evaluation, None, rejudge, "", on_demand=True),
        Stage("publish", Published, None, publish, "Run every stage, as `run` does."),
    )
}


def stages_of(config: Pipeline) -> list[str]:
    return [name for name, stage in STAGES.items() if stage.applies(config) and not stage.on_demand]


def stages_before(config: Pipeline, name: str) -> list[str]:
    earlier = list(STAGES)[: list(STAGES).index(name)]
    return [each for each in stages_of(config) if each in earlier]
