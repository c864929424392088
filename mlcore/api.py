"""Whole runs and their models, without Airflow."""

import datetime as dt
import os
from typing import Any

from mlcore.config import Pipeline, load_config
from mlcore.pipeline.commands.versions import describe_version
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_night
from mlcore.records.run import RunResult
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
    return [
        describe_version(workspace, state, number) for number in sorted(state.versions.keys() - state.removed)[::-1]
    ]


def _settings(config: Pipeline | str | os.PathLike[str]) -> Pipeline:
    return config if isinstance(config, Pipeline) else load_config(config)
