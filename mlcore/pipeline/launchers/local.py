"""Runs a stage in a fresh interpreter on this machine."""

import sys

from mlcore.pipeline.launchers.launcher import Ending, JobRequest, stage_command
from mlcore.processes import Process


class LocalLauncher:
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
