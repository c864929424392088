"""The tasks that watch the served model, and decide whether a night needs training."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException
from airflow.sdk.observability import stats

from mlcore.errors import MlcoreError
from mlcore.monitoring.history import History
from mlcore.pipeline.stages.monitor import monitor_run
from mlcore.records.monitoring import Monitored
from mlcore.registry.log import Registry
from mlcore.runs.run import Run
from mlcore.storage.workspace import Workspace
from mlcore_airflow.form import request_of
from mlcore_airflow.notices import Notifiers, notify
from mlcore_airflow.operators.planning import planned_run
from mlcore_airflow.operators.stages import Launch, StageOperator
from mlcore_airflow.pipelines import PipelineSource


class MonitorOperator(StageOperator):
    """Scores the served model on the window's days, raises alerts, and sends the figures to Airflow's metrics.

    It needs no plan, and runs however the tasks before it ended. Do not make it the only task after `publish`: the
    last tasks of a DAG decide whether its run has failed.

    :param on_decay: Notifiers to call once for each new alert. If one fails, the next run calls them again.
    """

    step = "monitor"

    def __init__(self, *, config: PipelineSource, on_decay: Notifiers = None, **kwargs: Any) -> None:
        super().__init__(config=config, **{"trigger_rule": "all_done", **kwargs})
        self.on_decay = on_decay

    @contextmanager
    def opened(self, context: Context) -> Iterator[Run | None]:
        if not Registry(Workspace.of(self.pipeline)).state().was_live:
            self.log.info("No model has been live, so there is nothing to monitor.")
            yield None
            return
        # What the form changes is an experiment with this one run, and no part of the history.
        date = min(request_of(context, self.pipeline).date, self.pipeline.schedule.local_day())
        with monitor_run(self.pipeline, date, context["run_id"]) as run:
            yield run

    def perform(self, launch: Launch, run: Run, context: Context) -> dict[str, Any]:
        launch(self.step)
        history = History(run.workspace)
        latest = history.latest()
        # The figures of an old date are no news.
        if latest is None or latest.date != run.plan.date:
            return {}
        _send_metrics(run, latest)
        for alert in latest.alerts:
            is_new = self.on_decay and not history.was_reported(alert)
            if is_new and notify(self.on_decay, context, run, "decay", alert.message, alert.version):
                history.mark_reported(alert)
        return {"alerts": [each.model_dump(mode="json") for each in latest.alerts]}


class DecideOperator(StageOperator):
    """With `schedule.retrain: when_needed`, skips itself and so the tasks after it, unless the night needs training.

    It also runs when `monitor` has failed. So the task after it has to depend on `validate` too.
    """

    step = "decide"

    def __init__(self, *, config: PipelineSource, **kwargs: Any) -> None:
        super().__init__(config=config, **{"trigger_rule": "all_done", **kwargs})

    @contextmanager
    def opened(self, context: Context) -> Iterator[Run | None]:
        run = None
        try:
            run = planned_run(self, context)
        except MlcoreError as error:
            if not error.retryable:
                raise
        if run is None or run.stage("validate") is None:
            self.log.info("Validation has not passed, so there is nothing to decide.")
            run = None
        yield run

    def perform(self, launch: Launch, run: Run, context: Context) -> dict[str, Any]:
        launch(self.step)
        if (result := run.result()) and result.status == "skipped":
            raise AirflowSkipException(result.reason)
        return {}


def _send_metrics(run: Run, latest: Monitored) -> None:
    """The pipeline is in each name, because plain StatsD has no tags."""
    figures: dict[str, float | None] = {"alerts": len(latest.alerts)}
    if live := Registry(run.workspace).state().live_version:
        figures["age_days"] = max((latest.date - live.date).days, 0)
    for day in latest.days[-1:]:
        figures["drift"] = day.drift
    for day in [day for day in latest.days if day.metrics][-1:]:
        figures |= {"rows": day.rows, **{f"served.{name}": value for name, value in day.metrics.items()}}
    for name, value in figures.items():
        if value is not None:
            gauge = f"mlcore.{run.config.name.replace('.', '_')}.{name}"
            stats.gauge(stats.normalize_name_for_stats(gauge, log_warning=False), value)
