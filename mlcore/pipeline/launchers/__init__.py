"""Starts a stage in another process or on another machine. Imports nothing that Airflow does not have.

A retry follows the job of an earlier try instead of paying for another.
"""

import pkgutil
import time
import uuid
from collections.abc import Callable, Mapping

from mlcore.config import Pipeline
from mlcore.data.sources.connections import connection_variables
from mlcore.errors import MlcoreError
from mlcore.pipeline.launchers.launcher import TRAINING_STAGES, Ending, JobRequest, Launcher, is_worker
from mlcore.processes import OnLine
from mlcore.records.base import Record
from mlcore.runs.run import BaseRun

_FIRST_POLL_SECONDS = 0.5
_LONGEST_POLL_SECONDS = 15
_NAP_SECONDS = 0.1


class Launch(Record):
    """A job whose end nobody has seen yet.

    It is stored before the job is asked for, and the job carries `token`. So a retry finds the job even if the try
    that made it died before it learnt the job's name.
    """

    token: str


class Job:
    """A stage that has been started."""

    def __init__(self, request: JobRequest, on_link: Callable[[str], None] | None) -> None:
        self._request = request
        self._launch = request.run.folder / f"launches/{request.stage}.json"
        self._cancelled = False
        self._following = True
        self._launcher: Launcher = pkgutil.resolve_name(request.settings.implementation)(request)
        earlier = Launch.read_if_present(self._launch)
        if earlier and self._launcher.reattach(earlier.token):
            request.on_line("Following the job that an earlier try started.")
        else:
            request.run.forget_failure()
            launch = Launch(token=uuid.uuid4().hex)
            launch.write(self._launch)
            self._launcher.submit(launch.token)
        if page := self._launcher.page:
            request.on_line(f"Its log is at {page}")
            if on_link:
                on_link(page)

    def wait(self) -> None:
        """Follow the stage to its end, and raise its error if it failed. An interrupted wait cancels the stage."""
        try:
            ending = self._follow()
        except BaseException as error:
            # After an MlcoreError contact is lost, but the job may be well. It runs on, for the retry to find.
            if not isinstance(error, MlcoreError):
                self.cancel()
            raise
        finally:
            self._following = False
        if self._cancelled or ending is None:
            raise MlcoreError(f"The {self._request.stage} stage was cancelled.")
        self._launch.delete()
        if not ending.succeeded:
            raise stage_error(self._request.run, f"The {self._request.stage} stage {ending.how}")

    def cancel(self) -> None:
        """Stop the stage, so that `wait` raises. Does nothing once `wait` has ended."""
        if self._following and not self._cancelled:
            self._cancelled = True
            self._launcher.cancel()

    def detach(self) -> None:
        """Make `wait` raise, and leave a remote job running for the next try to follow."""
        self._following = False

    def _follow(self) -> Ending | None:
        pause = _FIRST_POLL_SECONDS
        while not (ending := self._launcher.follow()):
            # Short naps on a plain flag, because `cancel` may be called from a signal handler.
            due = time.monotonic() + pause
            while time.monotonic() < due and self._following and not self._cancelled:
                time.sleep(_NAP_SECONDS)
            if self._cancelled:
                return None
            if not self._following:
                raise MlcoreError(f"The task was stopped. The {self._request.stage} job runs on, for the next try.")
            pause = min(pause * 1.2, _LONGEST_POLL_SECONDS)
        return ending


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


def stage_error(run: BaseRun, otherwise: str) -> MlcoreError:
    """The error that the stage stored. If it died without one, a retryable error that says `otherwise`."""
    failure = run.failure()
    return failure.as_error() if failure else MlcoreError(otherwise)
