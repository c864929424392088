"""The learner of students: another learner's model is the teacher, and a small network learns from its outputs.

The teacher is a training of its own, kept among the student's checkpoints, so each of the two can resume.
"""

import logging
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from mlcore.config.model_types import BINNED
from mlcore.config.training import Model as ModelSettings
from mlcore.errors import ConfigError
from mlcore.learners.base import Learner
from mlcore.learners.network.learner import NetworkLearner
from mlcore.learners.network.recipe import design_of, schedule_of
from mlcore.learners.network.selection import choose
from mlcore.learners.preprocessing import StudentPreprocessor
from mlcore.learners.training import Folders, Model, Training, criterion_of, examples_of
from mlcore.records.design import Defaults, Design
from mlcore.records.training import Checkpoint, Search, Teacher, Trained
from mlcore.runs.plan import Plan
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.outputs import Output

if TYPE_CHECKING:
    from mlcore.learners.network.loop import TrainingJob

log = logging.getLogger(__name__)

_TEMPERATURE = 3.0
"""With many classes, softer probabilities also show which wrong ones the teacher finds likely."""


class StudentLearner(NetworkLearner):
    def __init__(self, teacher: Learner) -> None:
        self.teacher, self.preprocessor = teacher, StudentPreprocessor(teacher.preprocessor)

    def check(self, plan: Plan) -> None:
        config, train = plan.config, plan.config.train
        workers = max(train.workers, config.placement("train").replicas or 1)
        obstacles = {
            "a forecast": config.forecast,
            "a run_fn": plan.model_type == "tfx",
            "a warm start": train.warm_start or train.base_model,
            "several workers or train.strategy": workers > 1 or train.strategy,
        }
        if obstacle := next((name for name, found in obstacles.items() if found), None):
            raise ConfigError(f"model.student does not go with {obstacle}. Remove one of the two.")
        self.teacher.check(plan)

    def key(self, run: Run, stage: Literal["train", "export"]) -> Any:
        # `select` also picks the teacher's checkpoint.
        return (self.teacher.key(run, stage), run.config.select) if stage == "train" else None

    @property
    def can_refit(self) -> bool:
        return self.teacher.can_refit

    def search(self, run: Run, trials: Location) -> Search:
        return self.teacher.search(run, trials)

    def planned(self, training: Training) -> Trained:
        return _record(_job(training.run))

    def fit(self, training: Training, folders: Folders) -> Trained | None:
        from mlcore.learners.network import loop
        from mlcore.learners.network.checkpoints import Checkpoints
        from mlcore.learners.network.distribution import alone

        run, key = training.run, _teacher_key(folders.checkpoints)
        log.info("train: first the teacher, of type %s", run.plan.model_type)
        output = folders.output and folders.output / "teacher"
        trained = self.teacher.fit(training, Folders(run.workspace.checkpoints(key), output))
        assert trained
        chosen = choose(trained.checkpoints, criterion_of(run))
        log.info("train: %s %s Now the student.", trained.stop_reason, chosen.reason)
        teacher = Teacher(trained=trained, checkpoint=chosen.checkpoint)
        job = self._taught(_job(run), _model(run, folders.checkpoints, teacher), folders.checkpoints)
        logs = folders.output and folders.output / "logs"
        history, stop_reason = loop.fit(job, alone(), Checkpoints(folders.checkpoints), logs)
        done = {"checkpoints": history, "stop_reason": stop_reason, "cold_steps": history[-1].step, "teacher": teacher}
        return _record(job).model_copy(update=done)

    def refit(self, training: Training, held_out: Model, folder: Location) -> tuple[Checkpoint, Design | None]:
        """The teacher is refitted, and a new student learns from it for as many epochs as the first did."""
        from mlcore.learners.network import loop
        from mlcore.learners.network.checkpoints import Checkpoints
        from mlcore.learners.network.distribution import alone

        run, first = training.run, teacher_of(held_out.run, held_out.trained)
        assert first
        checkpoint, design = self.teacher.refit(training, first, run.workspace.checkpoints(_teacher_key(folder)))
        teacher = Teacher(trained=first.trained.value.model_copy(update={"design": design}), checkpoint=checkpoint)
        job = self._taught(_job(run), _model(run, folder, teacher), folder)
        steps = math.ceil(held_out.checkpoint.epoch * job.schedule.rows / job.schedule.batch_size)
        job = replace(job, schedule=job.schedule.model_copy(update={"steps": steps}))
        return loop.fit(job, alone(), Checkpoints(folder))[0][-1], job.design

    def _taught(self, job: "TrainingJob", teacher: Model, checkpoints: Location) -> "TrainingJob":
        from mlcore.learners.transfer_set import transfer_set

        folder = checkpoints / f"transfer-{teacher.checkpoint.digest[:16]}"
        return replace(job, examples=transfer_set(self.teacher, teacher, job.design, folder))


def teacher_of(run: Run, trained: Output[Trained]) -> Model | None:
    teacher = trained.value.teacher
    return _model(run, run.workspace.checkpoints(trained.key), teacher) if teacher else None


def _teacher_key(checkpoints: Location) -> str:
    """Of a training that lies inside the student's folder of checkpoints."""
    return f"{checkpoints.parent.name}/{checkpoints.name}/teacher"


def _model(run: Run, checkpoints: Location, teacher: Teacher) -> Model:
    trained = Output(_teacher_key(checkpoints), teacher.trained, checkpoints / "teacher", cached=False)
    return Model(run, trained, teacher.checkpoint)


def _job(run: Run) -> "TrainingJob":
    """Its examples are still the run's own. The settings of the model and the learning rate are the teacher's."""
    from mlcore.evaluation.user_metrics import user_metrics
    from mlcore.learners.network.loop import TrainingJob
    from mlcore.learners.transfer_set import perturbed_count

    examples = examples_of(run)
    tensors = [each.model_copy(update={"for_student": False}) for each in examples.data.tensors if not each.encoder]
    data = examples.data.model_copy(update={"tensors": tensors})
    train = run.config.train.model_copy(update={"learning_rate": None})
    config = run.config.model_copy(update={"model": ModelSettings(), "train": train})
    types = {each.type for each in config.features.values()}
    if types == {"text"}:
        defaults = Defaults(hidden_units=[128], dropout=0.1, learning_rate=1e-2, max_batch_size=128)
    else:
        defaults = Defaults(hidden_units=[128, 64], dropout=0.05, learning_rate=2e-3 if "image" in types else 6e-3)
    kind = BINNED if any(each.edges for each in data.tensors) else "network"
    changes = {"members": 1, "temperature": _TEMPERATURE if config.task == "multiclass" else 1.0}
    return TrainingJob(
        config=config,
        design=design_of(kind, config, None, data, defaults, {}).model_copy(update=changes),
        schedule=schedule_of(config, data.rows["train"] + perturbed_count(config, data.rows["train"]), defaults),
        examples=examples,
        criterion=criterion_of(run),
        metrics=user_metrics(run.plan),
    )


def _record(job: "TrainingJob") -> Trained:
    return Trained(
        checkpoints=[],
        metric=job.criterion.metric,
        settings={
            "type": "student",
            **job.design.model_dump(include={"hidden_units", "dropout", "embedding_sizes", "temperature"}),
            **job.schedule.model_dump(exclude={"rows", "encoder_share"}),
        },
        design=job.design,
        start_reason=f"A student, which learns from its teacher's outputs on {job.schedule.rows:,} rows.",
        trained_rows=[job.examples.data.trained_rows],
    )
