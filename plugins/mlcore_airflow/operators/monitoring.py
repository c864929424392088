"""The tasks that watch the served model, and decide whether a night needs training."""

from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException
from airflow.sdk.observability import stats

from mlcore.config import Pipeline
from mlcore.monitoring.history import History
from mlcore.pipeline.stages.decide import may_skip
from mlcore.pipeline.stages.runner import run_monitor
from mlcore.records.monitoring import Monitored
from mlcore.registry.log import Registry
from mlcore.storage.workspace import Workspace
from mlcore_airflow.form import request_of
from mlcore_airflow.notices import Notifiers, notify
from mlcore_airflow.operators.base import LaunchingOperator
from mlcore_airflow.operators.planning import find_planned_run, reference_to
from mlcore_airflow.pipelines import PipelineSource


class MonitorOperator(LaunchingOperator):
    """Scores the served model on the window's days, raises alerts, and sends the figures to Airflow's metrics.

    It needs no plan, and runs however the tasks before it ended. Do not make it the only task after `publish`: the
    last tasks of a DAG decide whether its run has failed.

    :param on_decay: Notifiers to call once for each new alert. If one fails, the next run calls them again.
    """

    step = "monitor"

    def __init__(self, *, config: PipelineSource, on_decay: Notifiers = None, **kwargs: Any) -> None:
        super().__init__(config=config, **{"trigger_rule": "all_done", **kwargs})
        self.on_decay = on_decay

    def execute(self, context: Context) -> dict[str, Any]:
        with self.launching(context) as launch:
            config, history = self.pipeline, History(Workspace.of(self.pipeline))
            # What the form changes is an experiment with this one run, and no part of the history.
            date = min(request_of(context, config).date, config.schedule.local_day())
            run_monitor(config, date, context["run_id"], launch)
            latest = history.latest()
            # The figures of an old date are no news.
            if latest is None or latest.date != date:
                return {}
            _send_metrics(config, latest)
            for alert in latest.alerts:
                is_new = self.on_decay and not history.was_reported(alert)
                if is_new and notify(self.on_decay, context, date, "decay", alert.message, alert.version):
                    history.mark_reported(alert)
        alerts = [each.model_dump(mode="json") for each in latest.alerts]
        return {"pipeline": config.name, "date": date.isoformat(), "alerts": alerts}


class DecideOperator(LaunchingOperator):
    """With `schedule.retrain: when_needed`, skips itself and so the tasks after it, unless the night needs training.

    It also runs when `monitor` has failed. So the task after it has to depend on `validate` too.
    """

    step = "decide"

    def __init__(self, *, config: PipelineSource, **kwargs: Any) -> None:
        super().__init__(config=config, **{"trigger_rule": "all_done", **kwargs})

    def execute(self, context: Context) -> dict[str, Any]:
        with self.launching(context) as launch:
            run = find_planned_run(self, context)
            if run is None or run.stage("validate") is None:
                self.log.info("Validation has not passed, so there is nothing to decide.")
                return {}
            if may_skip(run.config):
                launch(run, self.step)
            if (result := run.result()) and result.status == "skipped":
                raise AirflowSkipException(result.reason)
            return reference_to(run)


def _send_metrics(config: Pipeline, latest: Monitored) -> None:
    """The pipeline is in each name, because plain StatsD has no tags."""
    figures: dict[str, float | None] = {"alerts": len(latest.alerts)}
    if live := Registry(Workspace.of(config)).state().live_version:
        figures["age_days"] = max((latest.date - live.date).days, 0)
    for day in latest.days[-1:]:
        figures["drift"] = day.drift
    for day in [day for day in latest.days if day.metrics][-1:]:
        figures |= {"rows": day.rows, **{f"served.{name}": value for name, value in day.metrics.items()}}
    for name, value in figures.items():
        if value is not None:
            gauge = f"mlcore.{config.name.replace('.', '_')}.{name}"
            stats.gauge(stats.normalize_name_for_stats(gauge, log_warning=False), value)
