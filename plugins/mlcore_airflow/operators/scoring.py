"""The tasks that score each new day into `predict.output`."""

import datetime as dt
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from mlcore.errors import DataError
from mlcore.pipeline.commands.intervene import accept_scored_rows
from mlcore.pipeline.stages.predict import days_ahead, launch_predict
from mlcore.registry.log import Registry
from mlcore.serving.score_log import ScoredDays
from mlcore.storage.workspace import Workspace
from mlcore_airflow.assets import daily_scores
from mlcore_airflow.form import Request, request_of
from mlcore_airflow.notices import Notifiers, notify
from mlcore_airflow.operators.base import LaunchingOperator
from mlcore_airflow.operators.planning import WaitForDataSensor
from mlcore_airflow.pipelines import PipelineSource


class WaitForRowsSensor(WaitForDataSensor):
    """Waits for the rows to score, where they are of a later day than the run's."""

    step = "wait_for_rows"

    def awaited_day(self, request: Request) -> dt.date:
        return request.date + dt.timedelta(days=days_ahead(self.pipeline))


class ScoreDayOperator(LaunchingOperator):
    """Scores the newest day into `predict.output` with the live version, and sends an event to `daily_scores`.

    It needs no plan, and runs however the tasks before it ended. A backfill, or a run whose model may not go live, only
    fills a day that has no scores.

    :param on_anomaly: Notifiers to call when bad data stops it.
    """

    step = "predict"

    def __init__(self, *, config: PipelineSource, on_anomaly: Notifiers = None, **kwargs: Any) -> None:
        super().__init__(config=config, **{"trigger_rule": "all_done", **kwargs})
        self.outlets = [*self.outlets, daily_scores(self.pipeline.name)]
        self.on_anomaly = on_anomaly

    def execute(self, context: Context) -> dict[str, Any]:
        with self.launching(context) as launch:
            config, request = self.pipeline, request_of(context, self.pipeline)
            day, days = request.date + dt.timedelta(days=days_ahead(config)), ScoredDays(Workspace.of(config))
            if Registry(days.workspace).state().live is None:
                raise AirflowSkipException("No version is live yet.")
            if request.accept:
                by = getattr(context["dag_run"], "triggering_user_name", None) or f"run {context['run_id']}"
                accept_scored_rows(config, day, by, request.accept_reason)
            before, is_backfill = days.on(day), context["dag_run"].run_type == "backfill" or not request.promote
            try:
                launch_predict(config, day, context["run_id"], launch, is_backfill=is_backfill)
            except DataError as error:
                notify(self.on_anomaly, context, day, "anomaly", str(error))
                raise
            if (scored := days.on(day)) is None or scored == before:
                raise AirflowSkipException(f"{day} keeps the scores that it has.")
        event = scored.model_dump(mode="json", include={"date", "version", "rows", "output"})
        context["outlet_events"][daily_scores(config.name)].extra = event
        return event
