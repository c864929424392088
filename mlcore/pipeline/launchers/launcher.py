"""What a launcher has to do, and the one for this machine. `config/launchers.py` has the table of them."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from mlcore.processes import OnLine, Process
from mlcore.runs.run import BaseRun

LABEL = "mlcore-launch"
"""The key under which a remote job is marked, so that a retry can find it."""
TRAINING_STAGES = ("train", "refit")
"""Those that use `train.workers` and `replicas`."""


@dataclass(frozen=True)
class JobRequest:
    run: BaseRun
    stage: str
    on_line: OnLine
    env: Mapping[str, str]

    @property
    def settings(self) -> Any:
        """An instance of the launcher's settings class."""
        return self.run.config.placement(self.stage).launcher_settings


@dataclass(frozen=True)
class Ending:
    succeeded: bool
    how: str
    """The rest of a sentence that begins with the stage's name."""


class Launcher(Protocol):
    """Runs `stage_command` in one job. It is made from a `JobRequest`."""

    page: str | None
    """Where a person can watch the job."""

    def submit(self, token: str) -> None:
        """Start the job, marked with the token."""

    def reattach(self, token: str) -> bool:
        """Take over the job with this token, if it is running or has succeeded."""

    def follow(self) -> Ending | None:
        """Pass on the job's news. Is called until it returns an ending. An `MlcoreError` means that contact is lost."""

    def cancel(self) -> None:
        """Stop the job, within a few seconds. May be called from a signal handler."""


def is_worker() -> bool:
    """Whether a cluster launcher started this process as one of a training's workers."""
    return bool(os.environ.get("TF_CONFIG"))


def replicas_of(run: BaseRun, stage: str) -> int:
    return (run.config.placement(stage).replicas or run.config.train.workers) if stage in TRAINING_STAGES else 1


def stage_command(python: str, run: BaseRun, stage: str) -> list[str]:
    return [python, "-m", "mlcore.pipeline.stages", stage, "--plan", run.folder.url]


class LocalLauncher:
    """Runs a stage in a fresh interpreter on this machine."""

    page = None

    def __init__(self, request: JobRequest) -> None:
        self._request = request

    def submit(self, token: str) -> None:
        request = self._request
        command = stage_command(request.settings.python or sys.executable, request.run, request.stage)
        self._process = Process(command, on_line=request.on_line, env=request.env)

    def reattach(self, token: str) -> bool:
        return False

    def follow(self) -> Ending:
        return Ending(self._process.wait() == 0, self._process.describe_ending())

    def cancel(self) -> None:
        self._process.cancel()
