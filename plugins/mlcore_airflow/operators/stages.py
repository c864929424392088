"""An operator for each stage. Each starts its stage where the pipeline file places it, and follows its log."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowFailException

from mlcore.errors import DataError
from mlcore.pipeline import launchers
from mlcore.pipeline.stages import preloading
from mlcore.pipeline.stages.rejudge import on_current_verdict
from mlcore.pipeline.stages.table import STAGES
from mlcore.registry.log import Registry
from mlcore.runs.run import Run
from mlcore.validation.summary import validation_summary
from mlcore_airflow.assets import live_event, live_model
from mlcore_airflow.links import ReportLink, VertexJobLink
from mlcore_airflow.notices import Notifiers, notify
from mlcore_airflow.operators.base import PipelineOperator
from mlcore_airflow.operators.planning import planned_run, reference_to
from mlcore_airflow.pipelines import PipelineSource

Launch = Callable[[str], None]
"""Runs a stage where it is placed, and waits for it."""


class StageOperator(PipelineOperator):
    """Runs the stage named by `step` on the plan of the `PlanOperator` upstream."""

    def __init__(self, *, config: PipelineSource, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        on_vertex = self.pipeline.placement(self.step).launcher == "vertex"
        self.operator_extra_links = (ReportLink(), VertexJobLink()) if on_vertex else (ReportLink(),)
        self.job_url = ""
        self._job: launchers.Job | None = None

    def execute(self, context: Context) -> dict[str, Any]:
        def show_link(url: str) -> None:
            # Airflow stores links when a task ends, and this one is wanted while the job runs.
            self.job_url = url
            context["ti"].xcom_push(VertexJobLink().xcom_key, url)

        with self.running() as environment, self.opened(context) as run:
            if run is None:
                return {}
            if not STAGES[self.step].applies(run.config):
                self.log.info("This run's settings have no %s stage.", self.step)
                return reference_to(run)
            self._task_instance = context["ti"]

            def launch(stage: str) -> None:
                settings = run.config.placement(stage).launcher_settings
                self._is_remote = settings.remote
                # CUDA does not survive a fork.
                shares = not (settings.remote or settings.wants_gpu) and os.environ.get(preloading.SCOPE) != ""
                env = {**environment, **({preloading.SCOPE: f"{self.dag_id}/{context['run_id']}"} if shares else {})}
                self._job = launchers.start(run, stage, on_line=self.log_line, on_link=show_link, env=env)
                self._job.wait()

            return {**reference_to(run), **self.perform(launch, run, context)}

    @contextmanager
    def opened(self, context: Context) -> Iterator[Run | None]:
        """The run to work on, or None if there is nothing to do."""
        yield planned_run(self, context)

    def perform(self, launch: Launch, run: Run, context: Context) -> dict[str, Any]:
        """Take the stage to its end, and return what the task adds to its XCom."""
        launch(self.step)
        done = run.stage(self.step)
        return done.model_dump() if done else {}

    def on_kill(self) -> None:
        if self._job and self._is_remote and not self._was_called_off():
            self._job.detach()
        elif self._job:
            self._job.cancel()

    def _was_called_off(self) -> bool:
        """The same signal ends a task that someone cleared and a task whose worker is going away, as in an eviction.
        Only in the second case does Airflow still count the task as running."""
        task = self._task_instance
        try:
            runs = task.get_task_states(task.dag_id, task.map_index, [task.task_id], run_ids=[task.run_id])
        except Exception as error:
            self.log.warning("Airflow cannot say why the task was stopped: %s", error)
            return False
        return "running" not in runs.get(task.run_id, {}).values()


class ValidateOperator(StageOperator):
    """Parses and profiles new partitions, and stops the run at a broken day.

    :param on_anomaly: Notifiers to call when the data stops the run, or would but for `validate.on_anomaly: warn`.
    """

    step = "validate"

    def __init__(self, *, config: PipelineSource, on_anomaly: Notifiers = None, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.on_anomaly = on_anomaly

    def perform(self, launch: Launch, run: Run, context: Context) -> dict[str, Any]:
        try:
            done = super().perform(launch, run, context)
        except DataError as error:
            notify(self.on_anomaly, context, run, "anomaly", str(error))
            raise
        summary = validation_summary(run)
        if summary and summary.warned:
            notify(self.on_anomaly, context, run, "warning", " ".join(each.message for each in summary.anomalies[:3]))
        return done


class TransformOperator(StageOperator):
    """Analyses the training split, and applies the result to every split."""

    step = "transform"


class TuneOperator(StageOperator):
    """Searches hyperparameters."""

    step = "tune"


class TrainOperator(StageOperator):
    """Trains. A retry resumes from the last checkpoint."""

    step = "train"


class SelectCheckpointOperator(StageOperator):
    """Picks the best checkpoint on the eval split."""

    step = "select"


class ExportOperator(StageOperator):
    """Writes the SavedModel."""

    step = "export"


class EvaluateOperator(StageOperator):
    """Scores the exported model against the baseline. A rejection does not fail this task."""

    step = "evaluate"


class RejudgeOperator(StageOperator):
    """Judges the model again if the live model or the files have changed since.

    Publish sees to that by itself, on its own worker. This task is for DAGs in which evaluate needs another worker.
    """

    step = "rejudge"


class PublishOperator(StageOperator):
    """Records the version, serves it if it may go live, and then sends an event to the `live_model` asset.

    :param on_promotion: Notifiers to call when the model goes live.
    :param on_rejection: Notifiers to call when the gate has rejected it.
    """

    step = "publish"

    def __init__(
        self, *, config: PipelineSource, on_promotion: Notifiers = None, on_rejection: Notifiers = None, **kwargs: Any
    ) -> None:
        super().__init__(config=config, **kwargs)
        self.outlets = [*self.outlets, live_model(self.pipeline.name)]
        self.on_promotion = on_promotion
        self.on_rejection = on_rejection

    def perform(self, launch: Launch, run: Run, context: Context) -> dict[str, Any]:
        done = on_current_verdict(partial(super().perform, launch, run, context), partial(launch, "rejudge"))
        result = run.result()
        assert result, "A publish stage that succeeds stores the run's result."
        asset = live_model(self.pipeline.name)
        live = Registry(run.workspace).state().live_version
        # A version that has been superseded or withdrawn meanwhile is not announced as live.
        if live and result.announced == live.number:
            context["outlet_events"][asset].extra = live_event(run.workspace, live)
            notify(self.on_promotion, context, run, "promotion", live.reason, live.number)
        else:
            # Airflow sends an event to each outlet that the task has when it ends. This is the running copy only.
            self.outlets = [outlet for outlet in self.outlets if outlet != asset]
        if result.status == "rejected":
            notify(self.on_rejection, context, run, "rejection", result.reason, result.version)
            if run.config.gate.on_reject == "fail":
                raise AirflowFailException(f"Version {result.version} was rejected. {result.reason}")
        return {**done, **result.model_dump(mode="json", exclude={"partitions", "left_out", "stages"})}


STAGE_OPERATORS: dict[str, type[StageOperator]] = {each.step: each for each in StageOperator.__subclasses__()}
