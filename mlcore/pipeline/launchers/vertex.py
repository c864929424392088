"""Runs a stage as a Vertex AI CustomJob."""

import datetime as dt
from typing import Any

from mlcore.errors import MlcoreError
from mlcore.pipeline.launchers.launcher import LABEL, Ending, JobRequest, replicas_of, stage_command
from mlcore.pipeline.launchers.vertex_api import CustomJobs, RemoteJob
from mlcore.runs.run import BaseRun

_DEFAULT_MACHINE = "n1-standard-4"
_MAX_DISPLAY_NAME = 128


class VertexLauncher:
    _job: RemoteJob

    def __init__(self, request: JobRequest) -> None:
        self._request = request
        settings = request.settings
        self._jobs = CustomJobs(settings.project, settings.region)
        if settings.accelerator:
            self._jobs.check_accelerator(settings.accelerator)

    @property
    def page(self) -> str:
        return self._job.page

    def submit(self, token: str) -> None:
        self._job = self._jobs.create(custom_job(self._request.run, self._request.stage, token))
        self._request.on_line(f"Started {self._job.name}.")

    def reattach(self, token: str) -> bool:
        job = self._jobs.labelled(LABEL, token)
        if job is None or job.state == "cancelling" or (job.ended and job.state != "succeeded"):
            return False
        self._job = job
        return True

    def follow(self) -> Ending | None:
        before, job = self._job, self._jobs.get(self._job.name)
        self._job = job
        if job.state != before.state:
            self._request.on_line(f"Vertex AI: {job.state}.")
        how = f"ended as {job.state} on Vertex AI. {job.error}".strip()
        return Ending(job.state == "succeeded", f"{how} See {job.page}") if job.ended else None

    def cancel(self) -> None:
        try:
            self._jobs.cancel(self._job.name)
        except MlcoreError as error:
            self._request.on_line(f"{error} If the job still runs, cancel it at {self.page}")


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
