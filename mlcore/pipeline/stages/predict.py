"""The step that scores a day into `predict.output`, where `stages.predict` places it."""

import datetime as dt
from collections.abc import Callable

from mlcore.config import Pipeline
from mlcore.data.sources.connections import connections_of
from mlcore.runs.run import BaseRun, StandaloneRun, standalone_run
from mlcore.serving.model_choice import choose_model


def predict(run: StandaloneRun) -> None:
    from mlcore.serving.batch.output import serve_day

    serve_day(run.config, run.date, choose_model(run.config), replace=not run.request.is_backfill)


def days_ahead(config: Pipeline) -> int:
    """From a run's date to the day that it scores. By default that is the newest whose rows can be whole."""
    lag = config.schedule.lag_days
    if config.predict.lag_days is not None:
        return lag - config.predict.lag_days
    return 1 if config.data.each else 0 if config.has_windows else max(lag - 1, 0)


def launch_predict(
    config: Pipeline, day: dt.date, run_id: str, launch: Callable[[BaseRun, str], None], *, is_backfill: bool
) -> None:
    if connections_of(config) and not config.placement("predict").launcher_settings.takes_secrets:
        config = config.model_copy(update={"stages": {}})
    with standalone_run(f"predict-{run_id}", config, day, is_backfill=is_backfill) as run:
        launch(run, "predict")
