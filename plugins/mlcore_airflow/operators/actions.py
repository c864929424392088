"""Operators for what a person does to a pipeline: roll back, pin, unpin, and accept a day."""

import datetime as dt
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import Context

from mlcore.config.events import last_labelled_day
from mlcore.errors import ConfigError
from mlcore.pipeline.commands.intervene import accept_day, pin, rollback, undo_rollback, unpin
from mlcore.pipeline.targets import align_targets
from mlcore.registry.log import Registry
from mlcore.runs.run import Run, plans_in
from mlcore.storage.workspace import Workspace
from mlcore_airflow.assets import live_event, live_model
from mlcore_airflow.form import form_to_repeat
from mlcore_airflow.operators.base import PipelineOperator
from mlcore_airflow.pipelines import PipelineSource, load_pipeline


class ActionOperator(PipelineOperator):
    """Records its change with the time, the reason, and the person who triggered the DAG run.

    :param reason: Why it is done. (templated)
    """

    template_fields: Any = ("reason",)

    def __init__(self, *, config: PipelineSource, reason: str, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.reason = reason

    def author(self, context: Context) -> str:
        return getattr(context["dag_run"], "triggering_user_name", None) or f"DAG {context['dag'].dag_id}"


class RollbackOperator(ActionOperator):
    """Withdraws the live version, and sends an event to the `live_model` asset.

    :param to: The version to serve. Default: the one that was live before. (templated)
    :param undo: Take back the newest rollback instead.
    """

    step = "rollback"
    template_fields = ("reason", "to")

    def __init__(self, *, config: PipelineSource, to: int | str | None = None, undo: bool = False, **kwargs: Any):
        super().__init__(config=config, **kwargs)
        self.outlets = [*self.outlets, live_model(self.pipeline.name)]
        self.to = to
        self.undo = undo

    def execute(self, context: Context) -> dict[str, Any]:
        registry, by = Registry(Workspace.of(self.pipeline)), self.author(context)
        with self.running():
            if self.to and not str(self.to).strip().isdecimal():
                raise ConfigError(f"to: {self.to!r} is no version. Give its number, or nothing for the one before.")
            if self._was_recorded(registry, context):
                align_targets(self.pipeline, registry)
            elif self.undo:
                undo_rollback(self.pipeline, reason=self.reason, by=by)
            else:
                rollback(self.pipeline, int(self.to) if self.to else None, reason=self.reason, by=by)
            state = registry.state()
            event = live_event(registry.workspace, state.versions[state.served[0]])
        context["outlet_events"][live_model(self.pipeline.name)].extra = event
        return event

    def _was_recorded(self, registry: Registry, context: Context) -> bool:
        """A retry must not go back one version more."""
        return any(
            (entry.restored if self.undo else entry.withdrawn or entry.ends_trial)
            and (entry.by, entry.reason) == (self.author(context), self.reason)
            and entry.time >= context["dag_run"].run_after
            for entry in registry.state().history
        )


class PinOperator(ActionOperator):
    """Keeps runs from replacing the live version."""

    step = "pin"

    def execute(self, context: Context) -> dict[str, Any]:
        with self.running():
            return pin(self.pipeline, reason=self.reason, by=self.author(context)).model_dump()


class UnpinOperator(ActionOperator):
    """Lets runs replace the live version again."""

    step = "unpin"

    def execute(self, context: Context) -> dict[str, Any]:
        with self.running():
            return unpin(self.pipeline, reason=self.reason, by=self.author(context)).model_dump()


class AcceptDayOperator(ActionOperator, TriggerDagRunOperator):
    """Takes a stopped day's change as real, and triggers the pipeline's DAG for that day.

    The new run gets the form values of the DAG run that was stopped, and `conf` over those. Keywords of
    `TriggerDagRunOperator` are passed on. `trigger_dag_id` defaults to the pipeline's name.

    :param date: The day, as YYYY-MM-DD. (templated)
    """

    step = "accept_day"
    template_fields = ("reason", "date", *TriggerDagRunOperator.template_fields)

    def __init__(self, *, config: PipelineSource, date: str, **kwargs: Any) -> None:
        pipeline = load_pipeline(config)
        super().__init__(config=pipeline, **{"trigger_dag_id": pipeline.name, "logical_date": None, **kwargs})
        self.date = date

    def execute(self, context: Context) -> None:
        with self.running():
            accepted = accept_day(self.pipeline, self.date, reason=self.reason, by=self.author(context))
            runs = (Run.open(folder.url) for folder in plans_in(Workspace.of(self.pipeline).runs))
            stopped = next((run.plan for run in runs if _was_stopped_by(run, accepted.date)), None)
        date = stopped.date if stopped else accepted.date
        self.conf = {**(form_to_repeat(stopped) if stopped else {}), **(self.conf or {}), "date": str(date)}
        super().execute(context)


def _was_stopped_by(run: Run, day: dt.date | None) -> bool:
    """The day lies before the run's own under an outcome, and where a change has lasted."""
    failure = run.failure() if run.plan.form is not None else None
    return failure is not None and day in (run.date, last_labelled_day(run.config, run.date), failure.day_to_accept)
