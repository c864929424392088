"""Runs a stage as a Vertex AI CustomJob."""

import datetime as dt
import difflib
from contextlib import AbstractContextManager
from typing import Any

from mlcore.errors import ConfigError, MlcoreError
from mlcore.pipeline.launchers.launcher import LABEL, Ending, JobRequest, replicas_of, stage_command
from mlcore.processes import CANCEL_SECONDS
from mlcore.runs.run import BaseRun
from mlcore.vertex_client import REQUEST_SECONDS, connected, explained, is_transient, vertex_library

_DEFAULT_MACHINE = "n1-standard-4"
_MAX_DISPLAY_NAME = 128
# A job outlasts an outage of the API, so reads are tried again for a long time.
_READ_RETRY_SECONDS = 600
_END_STATES = ("succeeded", "partially_succeeded", "failed", "cancelled", "expired")


class VertexLauncher:
    _job: Any

    def __init__(self, request: JobRequest) -> None:
        library, settings = vertex_library(), request.settings
        from google.api_core.retry import Retry

        known = [kind.name for kind in library.AcceleratorType if kind.value]
        if settings.accelerator and settings.accelerator not in known:
            nearest = difflib.get_close_matches(settings.accelerator.upper(), known, 1, 0)[0]
            raise ConfigError(f"Vertex AI has no accelerator {settings.accelerator!r}. Did you mean {nearest}?")
        self._request, self._parent = request, f"projects/{settings.project}/locations/{settings.region}"
        self._retry = Retry(is_transient, initial=0.5, timeout=_READ_RETRY_SECONDS)
        with _explained("connect"):
            self._client = connected(library.JobServiceClient, settings.region)

    @property
    def page(self) -> str:
        _, project, _, region, _, number = self._job.name.split("/")
        return f"https://console.cloud.google.com/agent-platform/locations/{region}/training/{number}?project={project}"

    def submit(self, token: str) -> None:
        job = custom_job(self._request.run, self._request.stage, token)
        # Never repeated: the request may have arrived although its reply did not.
        with _explained("create the job"):
            self._job = self._client.create_custom_job(parent=self._parent, custom_job=job, timeout=REQUEST_SECONDS)
        self._request.on_line(f"Started {self._job.name}.")

    def reattach(self, token: str) -> bool:
        query = {"parent": self._parent, "filter": f"labels.{LABEL}={token}"}
        with _explained("list the jobs"):
            jobs = self._client.list_custom_jobs(query, retry=self._retry, timeout=REQUEST_SECONDS)
            self._job = next(iter(jobs), None)
        return self._job is not None and (self._state == "succeeded" or self._state not in ("cancelling", *_END_STATES))

    def follow(self) -> Ending | None:
        before, name = self._state, self._job.name
        with _explained(f"read {name}"):
            self._job = self._client.get_custom_job(name=name, retry=self._retry, timeout=REQUEST_SECONDS)
        if self._state != before:
            self._request.on_line(f"Vertex AI: {self._state}.")
        how = f"ended as {self._state} on Vertex AI. {self._job.error.message}".strip()
        return Ending(self._state == "succeeded", f"{how} See {self.page}") if self._state in _END_STATES else None

    def cancel(self) -> None:
        retry = self._retry.with_timeout(CANCEL_SECONDS)
        try:
            with _explained(f"cancel {self._job.name}"):
                self._client.cancel_custom_job(name=self._job.name, retry=retry, timeout=CANCEL_SECONDS)
        except MlcoreError as error:
            self._request.on_line(f"{error} If the job still runs, cancel it at {self.page}")

    @property
    def _state(self) -> str:
        return str(self._job.state.name).removeprefix("JOB_STATE_").lower()


def _explained(action: str) -> AbstractContextManager[None]:
    return explained(action, "stages", "a job that was started is followed, not repeated")


def custom_job(run: BaseRun, stage: str, token: str) -> dict[str, Any]:
    """The CustomJob that runs a stage, in the field names of Google's client."""
    placement = run.config.placement(stage)
    machine: dict[str, Any] = {"machine_type": placement.machine_type or _DEFAULT_MACHINE}
    if placement.accelerator:
        machine |= {"accelerator_type": placement.accelerator, "accelerator_count": placement.accelerator_count or 1}
    command = stage_command(placement.python or "python", run, stage)
    pool: dict[str, Any] = {
        "machine_spec": machine,
        "container_spec": {"image_uri": placement.image, "command": command[:1], "args": command[1:]},
    }
    if placement.disk_gb:
        pool["disk_spec"] = {"boot_disk_size_gb": placement.disk_gb}
    # The first pool is the chief and must have one replica. The second holds the other workers.
    pools = [{**pool, "replica_count": count} for count in (1, replicas_of(run, stage) - 1) if count]
    return {
        "display_name": f"{run.config.name} {run.date} {stage}"[:_MAX_DISPLAY_NAME],
        "labels": {LABEL: token, "mlcore-stage": stage},
        "job_spec": {
            "worker_pool_specs": pools,
            "service_account": placement.service_account,
            "network": placement.network,
            "scheduling": {"timeout": dt.timedelta(hours=hours)} if (hours := placement.timeout_hours) else None,
        },
    }
