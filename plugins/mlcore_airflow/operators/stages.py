"""An operator for each stage, and one for retention."""

from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowFailException

from mlcore.errors import DataError
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.stages.runner import Launch, failure_recorded, run_stage
from mlcore.pipeline.stages.table import STAGES
from mlcore.registry.lineage import CurrentData, source_of
from mlcore.registry.log import Registry
from mlcore.runs.run import Run
from mlcore.validation.summary import FAILED_SUMMARY, validation_summary
from mlcore_airflow.assets import live_event, live_model
from mlcore_airflow.links import ReportLink
from mlcore_airflow.notices import Notifiers, notify
from mlcore_airflow.operators.base import LaunchingOperator, PipelineOperator
from mlcore_airflow.operators.planning import planned_run, reference_to
from mlcore_airflow.pipelines import PipelineSource

_CLEAR_PLAN = "To have corrected or accepted data read, clear `plan` with its downstream tasks."


class StageOperator(LaunchingOperator):
    """Runs the stage named by `step` on the plan of the `PlanOperator` upstream."""

    def execute(self, context: Context) -> dict[str, Any]:
        with self.launching(context) as launch:
            run = planned_run(self, context)
            return {**reference_to(run), **self.perform(launch, run, context)}

    def perform(self, launch: Launch, run: Run, context: Context) -> dict[str, Any]:
        """Take the stage to its end, and return what the task adds to its XCom."""
        if STAGES[self.step].applies(run.config):
            run_stage(run, self.step, launch)
        else:
            self.log.info("This run's settings have no %s stage.", self.step)
        done = run.stage(self.step)
        return done.model_dump() if done else {}


class ValidateOperator(StageOperator):
    """Parses and profiles new partitions, and stops the run at a broken day.

    :param on_anomaly: Notifiers to call when the data stops the run, or would but for `validate.on_anomaly: warn`.
    """

    step = "validate"

    def __init__(self, *, config: PipelineSource, on_anomaly: Notifiers = None, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.on_anomaly = on_anomaly

    def perform(self, launch: Launch, run: Run, context: Context) -> dict[str, Any]:
        if (earlier := run.failure()) and earlier.exit_status == DataError.exit_status:
            _require_planned_files(run)
        try:
            done = super().perform(launch, run, context)
        except DataError as error:
            notify(self.on_anomaly, context, run.date, "anomaly", str(error))
            raise DataError(f"{error} {_CLEAR_PLAN}") from None
        summary = validation_summary(run)
        if summary and summary.warned:
            notify(
                self.on_anomaly, context, run.date, "warning", " ".join(each.message for each in summary.anomalies[:3])
            )
        return done


def _require_planned_files(run: Run) -> None:
    """Validation goes by the plan, so after a correction it would only repeat its verdict on rows that are gone."""
    if changed := CurrentData(run.config).changed(map(source_of, run.plan.partitions)):
        (run.folder / FAILED_SUMMARY).delete()
        of_day = f" of {changed[-1].date}" if changed[-1].date else ""
        with failure_recorded(run, "validate"):
            raise DataError(f"The files{of_day} have changed since this run was planned. {_CLEAR_PLAN}")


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


class RefitOperator(StageOperator):
    """Fits a model that has passed the gate again, with its held-out rows. It runs where `train` runs."""

    step = "refit"


class RejudgeOperator(StageOperator):
    """Judges the model again if the live model or the files have changed since.

    Publish sees to that by itself, on its own worker. This task is for DAGs in which evaluate needs another worker.
    """

    step = "rejudge"

    def perform(self, launch: Launch, run: Run, context: Context) -> dict[str, Any]:
        if run.stage("evaluate") is None:
            run_stage(run, "evaluate", launch)
        launch(run, self.step)
        return {}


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
        done = super().perform(launch, run, context)
        result = run.result()
        assert result, "A publish stage that succeeds stores the run's result."
        asset = live_model(self.pipeline.name)
        live = Registry(run.workspace).state().live_version
        # A version that has been superseded or withdrawn meanwhile is not announced as live.
        if live and result.announced == live.number:
            context["outlet_events"][asset].extra = live_event(run.workspace, live)
            notify(self.on_promotion, context, run.date, "promotion", live.reason, live.number)
        else:
            # Airflow sends an event to each outlet that the task has when it ends. This is the running copy only.
            self.outlets = [outlet for outlet in self.outlets if outlet != asset]
        if result.status == "rejected":
            notify(self.on_rejection, context, run.date, "rejection", result.reason, result.version)
            if run.config.gate.on_reject == "fail":
                raise AirflowFailException(f"Version {result.version} was rejected. {result.reason}")
        return {**done, **result.model_dump(mode="json", exclude={"partitions", "left_out", "stages"})}


STAGE_OPERATORS: dict[str, type[StageOperator]] = {each.step: each for each in StageOperator.__subclasses__()}


class RetentionOperator(PipelineOperator):
    """Does what `mlcore gc` does, by the pipeline file's `retention`."""

    step = "retention"
    operator_extra_links = (ReportLink(),)

    def execute(self, context: Context) -> None:
        with self.running():
            collected = collect(self.pipeline)
        self.log.info(
            "Removed %d files and folders, which freed %.1f MB.", len(collected.removals), collected.size / 1e6
        )
