"""Starts a stage in another process or on another machine. Imports nothing that Airflow does not have."""

from collections.abc import Callable, Mapping

from mlcore.config import Pipeline
from mlcore.data.sources.connections import connection_variables
from mlcore.pipeline.launchers.job import Job
from mlcore.pipeline.launchers.launcher import TRAINING_STAGES, JobRequest, is_worker
from mlcore.processes import OnLine
from mlcore.runs.run import BaseRun


def start(
    run: BaseRun,
    stage: str,
    *,
    on_line: OnLine,
    on_link: Callable[[str], None] | None = None,
    env: Mapping[str, str] | None = None,
) -> Job:
    """Start a stage where `stages.<stage>` places it.

    `on_line` gets the log, and `on_link` the address of a remote job's page. `env` is added to the stage's
    environment. It may hold credentials, so a launcher that cannot keep it secret leaves it out.
    """
    return Job(JobRequest(run, stage, on_line, {**connection_variables(run.config), **(env or {})}), on_link)


def runs_elsewhere(config: Pipeline, stage: str) -> bool:
    """Whether the stage has to go through `start`, rather than be called in this process."""
    if stage in TRAINING_STAGES and is_worker():
        return False
    settings = config.placement(stage).launcher_settings
    # Devices can be set up only before a process first uses TensorFlow.
    needs_devices = settings.wants_gpu or (stage in TRAINING_STAGES and config.train.workers > 1)
    return settings.remote or needs_devices or settings.python is not None


__all__ = ["Job", "runs_elsewhere", "start"]
