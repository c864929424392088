"""What each stage does. Their order is `STAGE_ORDER`, in `config/execution.py`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mlcore.config import Pipeline
from mlcore.config.execution import STAGE_ORDER
from mlcore.pipeline.stages.decide import decide_on_training
from mlcore.pipeline.stages.evaluate import evaluate, evaluate_key
from mlcore.pipeline.stages.export import export, export_key
from mlcore.pipeline.stages.monitor import monitor
from mlcore.pipeline.stages.plan import snapshot
from mlcore.pipeline.stages.predict import predict
from mlcore.pipeline.stages.publish import publish, rejudge
from mlcore.pipeline.stages.refit import is_due, refit, refit_key
from mlcore.pipeline.stages.select import select, select_key
from mlcore.pipeline.stages.train import train, train_key
from mlcore.pipeline.stages.transform import transform, transform_key
from mlcore.pipeline.stages.tune import tune, tune_key
from mlcore.pipeline.stages.validate import validate, validate_key
from mlcore.records.base import Record
from mlcore.records.evaluation import Evaluation
from mlcore.records.registry import Published
from mlcore.records.training import Exported, Refitted, Selected, Trained, Transformed, Tuned
from mlcore.records.validation import Validated
from mlcore.runs.run import Run
from mlcore.storage.outputs import Output


@dataclass(frozen=True)
class Stage:
    record: type[Record]
    key: Callable[[Run], str] | None
    """What its output is stored under. None for a stage that is never cached."""
    function: Callable[[Run], Output[Any] | None]
    """Returns None if it has no output, as on a training worker other than the chief."""
    summary: str
    """The help of its command."""
    applies: Callable[[Pipeline], object] = lambda _: True
    is_due: Callable[[Run], bool] = lambda _: True
    """Asked once the stages before it have ended. If not, no process or machine is started for it."""


def _may_refit(config: Pipeline) -> bool:
    """A DAG is built without reading the module, whose `build_model` or `run_fn` would change the default."""
    return config.refits(config.model.type or "auto")


STAGES = {
    "validate": Stage(Validated, validate_key, validate, "Read the window, and check its schema and drift."),
    "transform": Stage(Transformed, transform_key, transform, "Run up to the tf.Transform stage."),
    "tune": Stage(Tuned, tune_key, tune, "Run up to the hyperparameter search.", lambda config: config.tune),
    "train": Stage(Trained, train_key, train, "Run up to training, or join a training as one worker."),
    "select": Stage(Selected, select_key, select, "Run up to the choice of checkpoint."),
    "export": Stage(Exported, export_key, export, "Run up to the SavedModel."),
    "evaluate": Stage(Evaluation, evaluate_key, evaluate, "Run up to the gate's verdict."),
    "refit": Stage(Refitted, refit_key, refit, "Run up to the refit of a model that has passed.", _may_refit, is_due),
    "publish": Stage(Published, None, publish, "Run every stage, as `run` does."),
}
STEPS: dict[str, Callable[[Any], None]] = {
    "decide": decide_on_training,
    "rejudge": rejudge,
    "monitor": monitor,
    "predict": predict,
    "snapshot": snapshot,
}
"""Work that is placed and launched like a stage, and has no output that a stage waits for."""


def stages_of(config: Pipeline) -> list[str]:
    return [name for name in STAGE_ORDER if STAGES[name].applies(config)]


def stages_before(config: Pipeline, name: str) -> list[str]:
    return [each for each in stages_of(config) if STAGE_ORDER.index(each) < STAGE_ORDER.index(name)]


def stored_key(run: Run, name: str) -> str | None:
    """The key of the stage's output, if that is stored already. The stages before it must have ended."""
    stage = STAGES[name]
    key = stage.key and stage.key(run)
    return key if key and run.workspace.outputs(name, stage.record).find(key) else None
