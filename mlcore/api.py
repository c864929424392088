"""Whole runs and their models, without Airflow."""

import datetime as dt
import os
from collections.abc import Generator
from contextlib import closing
from typing import Any

from mlcore.config import Pipeline, load_config
from mlcore.data.sources.connections import connection_variables
from mlcore.errors import ConfigError, MlcoreError
from mlcore.pipeline.commands.backfill import run_days
from mlcore.pipeline.commands.backfill.workers import workers_for
from mlcore.pipeline.commands.versions import described
from mlcore.pipeline.stages.plan import plan, resolve_date
from mlcore.pipeline.stages.runner import run_night
from mlcore.records.run import Failure, RunResult
from mlcore.registry.log import Registry
from mlcore.storage.workspace import Workspace


def run(
    config: Pipeline | str | os.PathLike[str],
    date: dt.date | str | None = None,
    *,
    promote: bool = True,
    skip_gate: bool = False,
) -> RunResult:
    """Retrain for one day. A rejected model is a result, with status `rejected`; any failure is an MlcoreError."""
    return run_night(plan(_settings(config), date, promote=promote, skip_gate=skip_gate))


def predict(config: Pipeline | str | os.PathLike[str], rows: Any, version: int | None = None) -> Any:
    """A pandas DataFrame or an Arrow table, as `rows` is, with what `mlcore predict` gives. Default: the live model."""
    from mlcore.serving.batch.unsaved import predict_table

    return predict_table(_settings(config), rows, version)


def versions(config: Pipeline | str | os.PathLike[str]) -> list[dict[str, Any]]:
    """What `mlcore versions --json` prints: the versions that retention has kept, newest first."""
    workspace = Workspace.of(_settings(config))
    state = Registry(workspace).state()
    return [described(workspace, state, number) for number in sorted(state.versions.keys() - state.removed)[::-1]]


def backfill_days(config: Pipeline, first: dt.date | str, last: dt.date | str) -> list[dt.date]:
    start, end = resolve_date(config, first), resolve_date(config, last)
    if start > end:
        raise ConfigError(f"The range starts on {start}, after its end on {end}. Swap the two dates.")
    return [start + dt.timedelta(days=offset) for offset in range((end - start).days + 1)]


def backfill(
    config: Pipeline, days: list[dt.date], promote: bool, jobs: int = 1
) -> Generator[tuple[dt.date, RunResult | MlcoreError], None, None]:
    """Each day's outcome, in order. A day that fails does not stop the rest, unless a setting is wrong."""
    with (
        workers_for(jobs, connection_variables(config)) as workers,
        closing(run_days(config, days, promote, workers)) as nights,
    ):
        for night in nights:
            assert night.outcome
            yield night.day, night.outcome.as_error() if isinstance(night.outcome, Failure) else night.outcome


def _settings(config: Pipeline | str | os.PathLike[str]) -> Pipeline:
    return config if isinstance(config, Pipeline) else load_config(config)
