"""Runs a stage in a fresh interpreter on this machine."""

import sys

from mlcore.pipeline.launchers.launcher import Ending, JobRequest, stage_command
from mlcore.processes import Process, describe_exit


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
        status = self._process.wait()
        last = f" Its last line: {self._process.last_line}" if status > 0 and self._process.last_line else ""
        return Ending(status == 0, f"{describe_exit(status)}.{last}")

    def cancel(self) -> None:
        self._process.cancel()
