"""The learner of students. The teacher is a training of its own, so each of the two can resume."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from mlcore.config.model_types import BINNED
from mlcore.config.training import Model
from mlcore.errors import ConfigError
from mlcore.learners.base import Fitted, Init, Learner, Work
from mlcore.learners.network.learner import NetworkLearner
from mlcore.learners.network.recipe import TrainingJob, design_of, schedule_of
from mlcore.learners.preprocessing import StudentPreprocessor
from mlcore.learners.setup import Setup
from mlcore.records.model import Defaults, LabelSpec
from mlcore.records.training import TEACHER_CHECKPOINTS, Search, Teacher, Trained
from mlcore.storage import Location
from mlcore.tasks import task_of

if TYPE_CHECKING:
    from mlcore.learners.dataset import Dataset

log = logging.getLogger(__name__)


class StudentLearner(NetworkLearner):
    """A search, a warm start, the `model` settings and the learning rate all belong to the teacher."""

    def __init__(self, teacher: Learner) -> None:
        super().__init__(teacher.setup)
        self.teacher, self.preprocessor = teacher, StudentPreprocessor(teacher.preprocessor)

    def check(self) -> None:
        if self.setup.config.forecast:
            raise ConfigError("model.student: a forecast's model is a small network already. Remove the setting.")
        if not self.teacher.has_checkpoints:
            raise ConfigError("model.student: a student reads mlcore's own tensors, and a run_fn has none. Remove one.")
        self.teacher.check()

    def key(self, stage: Literal["train", "export"]) -> Any:
        # `select` also picks the teacher's checkpoint.
        return (self.teacher.key(stage), self.setup.config.select) if stage == "train" else None

    def default_metric(self, label: LabelSpec) -> str:
        return self.teacher.default_metric(label)

    def search(self, train: "Dataset", valid: "Dataset", folder: Location) -> Search:
        return self.teacher.search(train, valid, folder)

    def planned(self, train: "Dataset", init: Init | None) -> Trained:
        job, teacher = self.cold_job(train), self.teacher.planned(train, _for_teacher(init))
        reason = f"{teacher.start_reason} A student learns from its teacher's outputs on {job.schedule.rows:,} rows."
        settings = job.record.settings | {"type": "student", "temperature": job.design.temperature}
        changes = {"settings": settings, "start_reason": reason.strip(), "base_model": teacher.base_model}
        return job.record.model_copy(update=changes)

    def fit(self, train: "Dataset", valid: "Dataset | None", init: Init | None, work: Work) -> Fitted:
        from mlcore.learners.network import loop
        from mlcore.learners.student.transfer_set import transfer_set

        log.info("train: first the teacher, of type %s", self.setup.model_type)
        teachers = Work(work.checkpoints / TEACHER_CHECKPOINTS, work.output and work.output / "teacher")
        teacher = self.teacher.fit(train, valid, _for_teacher(init), teachers)
        log.info("train: %s Now the student.", teacher.record.stop_reason)
        job, folder = self.cold_job(train), work.checkpoints / f"transfer-{teacher.checkpoint.digest[:16]}"
        job = replace(job, train=self.setup.cluster.chief_first(lambda: transfer_set(teacher, job.design, folder)))
        if init and init.is_refit:  # A new student, for as many epochs as the first one took.
            steps = init.model.checkpoint.epoch * job.schedule.rows / job.schedule.batch_size
            job = replace(job, schedule=job.schedule.with_steps(steps))
        last_step, reason = loop.fit(job, valid, self.setup.cluster, work)
        taught = Teacher(trained=teacher.record, checkpoint=teacher.checkpoint)
        return self.fitted(
            train, self.planned(train, init), work, stop_reason=reason, cold_steps=last_step, teacher=taught
        )

    def cold_job(self, train: "Dataset") -> TrainingJob:
        """Its dataset is still the teacher's own."""
        from mlcore.learners.student.transfer_set import perturbed_count

        tensors = [each.model_copy(update={"for_student": False}) for each in train.spec.tensors if not each.encoder]
        readable = replace(train, spec=train.spec.model_copy(update={"tensors": tensors}))
        settings = self.setup.config.train.model_copy(update={"learning_rate": None, "hyperparameters": {}})
        config = self.setup.config.model_copy(update={"model": Model(), "train": settings})
        types = {each.type for each in config.features.values()}
        if types == {"text"}:
            defaults = Defaults(hidden_units=[128], dropout=0.1, learning_rate=1e-2, max_batch_size=128)
        else:
            defaults = Defaults(hidden_units=[128, 64], dropout=0.05, learning_rate=2e-3 if "image" in types else 6e-3)
        kind = BINNED if any(each.edges for each in tensors) else "network"
        changes = {"members": 1, "temperature": task_of(train.label).student_temperature}
        return TrainingJob(
            setup=Setup(config, self.setup.code),
            design=design_of(kind, config, None, readable, defaults, {}).model_copy(update=changes),
            schedule=schedule_of(config, train.rows + perturbed_count(config, train.rows), defaults),
            train=train,
            criterion=self.criterion(train.label),
        )


def teacher_of(model: Fitted) -> Fitted | None:
    """None unless the model is a student."""
    teacher, learner = model.record.teacher, model.learner
    if teacher is None:
        return None
    learner = learner.teacher if isinstance(learner, StudentLearner) else learner
    return Fitted(learner, model.train, teacher.trained, teacher.checkpoint, model.folder / TEACHER_CHECKPOINTS)


def _for_teacher(init: Init | None) -> Init | None:
    return init and replace(init, model=teacher_of(init.model) or init.model)
