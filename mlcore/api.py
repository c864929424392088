"""Whole runs and their models, without Airflow."""

import datetime as dt
import os
from typing import TYPE_CHECKING, Any

from mlcore.config import Pipeline, load_config
from mlcore.pipeline.commands.versions import describe_version
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_night
from mlcore.records.run import RunResult
from mlcore.registry.log import Registry
from mlcore.serving.model_choice import choose_model
from mlcore.storage.workspace import Workspace

if TYPE_CHECKING:
    from mlcore.serving.batch.unsaved import LoadedModel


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
    return load_model(config, version).predict(rows)


def load_model(config: Pipeline | str | os.PathLike[str], version: int | None = None) -> "LoadedModel":
    """A version, by default the live one, that stays loaded between calls of its `predict(rows)`."""
    from mlcore.serving.batch.unsaved import LoadedModel

    settings = _settings(config)
    return LoadedModel(settings, choose_model(settings, version))


def versions(config: Pipeline | str | os.PathLike[str]) -> list[dict[str, Any]]:
    """What `mlcore versions --json` prints: the versions that retention has kept, newest first."""
    workspace = Workspace.of(_settings(config))
    state = Registry(workspace).state()
    return [
        describe_version(workspace, state, number) for number in sorted(state.versions.keys() - state.removed)[::-1]
    ]


def _settings(config: Pipeline | str | os.PathLike[str]) -> Pipeline:
    return config if isinstance(config, Pipeline) else load_config(config)
