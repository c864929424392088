"""The four calls that the launcher makes to Vertex AI."""

import difflib
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from mlcore.errors import ConfigError
from mlcore.processes import CANCEL_SECONDS
from mlcore.vertex_client import REQUEST_SECONDS, connected, explained, is_transient, vertex_library

# A job outlasts an outage of the API, so reads are tried again for a long time.
_READ_RETRY_SECONDS = 600


@dataclass(frozen=True)
class RemoteJob:
    name: str
    """`projects/<project>/locations/<region>/customJobs/<id>`"""
    state: str
    """A JobState in lower case and without its prefix, such as `running`."""
    error: str

    @property
    def ended(self) -> bool:
        return self.state in ("succeeded", "partially_succeeded", "failed", "cancelled", "expired")

    @property
    def page(self) -> str:
        _, project, _, region, _, number = self.name.split("/")
        return f"https://console.cloud.google.com/agent-platform/locations/{region}/training/{number}?project={project}"


class CustomJobs:
    """The CustomJobs of one project and region."""

    def __init__(self, project: str, region: str) -> None:
        self._types = vertex_library()
        from google.api_core.retry import Retry

        self._parent = f"projects/{project}/locations/{region}"
        self._retry = Retry(is_transient, initial=0.5, timeout=_READ_RETRY_SECONDS)
        with _explained("connect"):
            self._client = connected(self._types.JobServiceClient, region)

    def check_accelerator(self, name: str) -> None:
        known = [kind.name for kind in self._types.AcceleratorType if kind.value]
        if name not in known:
            nearest = difflib.get_close_matches(name.upper(), known, 1, 0)[0]
            raise ConfigError(f"Vertex AI has no accelerator {name!r}. Did you mean {nearest}?")

    def create(self, job: dict[str, Any]) -> RemoteJob:
        # Never repeated: the request may have arrived although its reply did not.
        with _explained("create the job"):
            return _remote(self._client.create_custom_job(parent=self._parent, custom_job=job, timeout=REQUEST_SECONDS))

    def labelled(self, key: str, value: str) -> RemoteJob | None:
        request = {"parent": self._parent, "filter": f"labels.{key}={value}"}
        with _explained("list the jobs"):
            found = self._client.list_custom_jobs(request, retry=self._retry, timeout=REQUEST_SECONDS)
            return next(map(_remote, found), None)

    def get(self, name: str) -> RemoteJob:
        with _explained(f"read {name}"):
            return _remote(self._client.get_custom_job(name=name, retry=self._retry, timeout=REQUEST_SECONDS))

    def cancel(self, name: str) -> None:
        retry = self._retry.with_timeout(CANCEL_SECONDS)
        with _explained(f"cancel {name}"):
            self._client.cancel_custom_job(name=name, retry=retry, timeout=CANCEL_SECONDS)


def _remote(job: Any) -> RemoteJob:
    return RemoteJob(job.name, job.state.name.removeprefix("JOB_STATE_").lower(), job.error.message)


def _explained(action: str) -> AbstractContextManager[None]:
    return explained(action, "stages", "a job that was started is followed, not repeated")
