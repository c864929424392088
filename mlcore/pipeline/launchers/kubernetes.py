"""Runs a stage as a Kubernetes Job."""

import math
import os
import time
from contextlib import suppress

from mlcore.config.stores import bucket_scheme
from mlcore.errors import ConfigError, MlcoreError
from mlcore.pipeline.launchers.kubernetes_api import Namespace
from mlcore.pipeline.launchers.kubernetes_job import INDEX, Manifest, job_manifest, job_name, owned_manifests
from mlcore.pipeline.launchers.launcher import LABEL, Ending, JobRequest

# Kubernetes tries these again forever. A pod that waits for a node or a quota is not stuck.
_STUCK_REASONS = ("ErrImage", "ImagePullBackOff", "InvalidImageName", "CreateContainer", "FailedCreate")
_STUCK_SECONDS = 300


class KubernetesLauncher:
    page = None

    def __init__(self, request: JobRequest) -> None:
        self._request = request
        self._namespace = Namespace(request.settings.namespace, request.settings.kube_context)
        self._logged: set[str] = set()
        self._logged_until: dict[str, str] = {}
        self._stuck_since = math.inf

    def submit(self, token: str) -> None:
        name = job_name(self._request.stage, token)
        self._namespace.create("jobs", job_manifest(self._request, name, self._image()))
        self._adopt(name, self._namespace.get(f"jobs/{name}"))

    def reattach(self, token: str) -> bool:
        name = job_name(self._request.stage, token)
        job = self._namespace.get(f"jobs/{name}")
        if job is None or "deletionTimestamp" in job["metadata"] or _condition(job, "Failed", "FailureTarget"):
            return False
        self._adopt(name, job)
        return True

    def follow(self) -> Ending | None:
        # The Job first: if it has ended, the logs that are read after it are whole.
        job = self._namespace.get(f"jobs/{self._name}")
        if job is None:
            return Ending(False, f"lost its Job {self._name}, which was deleted.")
        pods = self._namespace.get("pods", labelSelector=f"{LABEL}={self._name}")["items"]
        container = job["spec"]["template"]["spec"]["containers"][0]["name"]
        for pod in pods:
            self._pass_on_log(pod, container)
        if condition := _condition(job, "Complete", "Failed"):
            with suppress(MlcoreError):
                self._namespace.delete(f"secrets/{self._name}")
            return Ending(condition["type"] == "Complete", self._how_it_failed(condition, pods))
        # A webhook, as of a service mesh, may have added a container that keeps the pod running after the stage.
        statuses = {_index(pod): _exit_status(pod, container) for pod in pods if len(pod["spec"]["containers"]) > 1}
        if statuses.get(0) == 0 or any(statuses.values()):
            self.cancel()
            return Ending(statuses.get(0) == 0, self._how_it_failed({}, pods))
        if reason := self._stuck_reason(pods):
            self.cancel()
            return Ending(False, f"could not start on Kubernetes. {reason}")
        return None

    def cancel(self) -> None:
        try:
            self._namespace.delete(f"jobs/{self._name}")
        except MlcoreError as error:
            self._log_once(
                f"{error} To stop the job: kubectl delete job {self._name} --namespace {self._namespace.name}"
            )

    def _image(self) -> str:
        settings = self._request.settings
        containers = (settings.pod_template or {}).get("spec", {}).get("containers") or [{}]
        if image := settings.image or containers[0].get("image"):
            return str(image)
        this_pod = os.environ.get("HOSTNAME") if "KUBERNETES_SERVICE_HOST" in os.environ else None
        if pod := this_pod and self._namespace.get(f"pods/{this_pod}"):
            return str(pod["spec"]["containers"][0]["image"])
        raise ConfigError(
            f"stages.{self._request.stage}: `launcher: kubernetes` needs image, unless it runs in a pod of the same "
            "namespace. Set it here or under stages.default."
        )

    def _adopt(self, name: str, job: Manifest | None) -> None:
        """Also makes what an earlier try did not live to make. Pods wait for their Secret."""
        self._name = name
        try:
            for kind, manifest in owned_manifests(self._request, job).items() if job else ():
                self._namespace.create(kind, manifest)
        except ConfigError:
            self.cancel()
            raise
        self._log_once(f"Kubernetes: the Job is {name}, in the namespace {self._namespace.name}.")

    def _pass_on_log(self, pod: Manifest, container: str) -> None:
        name = pod["metadata"]["name"]
        if not _state(pod, container).keys() & {"running", "terminated"}:
            return
        # Each line begins with its time, in a fixed width. A request can name only a whole second.
        seen = self._logged_until.get(name, "")
        query = {"container": container, "timestamps": "true"}
        try:
            text = self._namespace.text(f"pods/{name}/log", **query, **({"sinceTime": seen} if seen else {}))
        except MlcoreError as error:
            self._log_once(f"The log cannot be shown. {error}")
            return
        for stamp, _, line in (each.partition(" ") for each in text.split("\n")[:-1]):
            if stamp > seen:
                self._logged_until[name] = stamp
                self._request.on_line(f"[worker {_index(pod)}] {line}" if _index(pod) else line)

    def _stuck_reason(self, pods: list[Manifest]) -> str | None:
        """Logs why pods are not running yet. Returns one that has lasted too long."""
        findings = [each for pod in pods for each in _waiting_reasons(pod)]
        if not pods:
            with suppress(ConfigError):
                query = f"involvedObject.name={self._name},type=Warning"
                findings = self._namespace.get("events", fieldSelector=query)["items"]
        reasons = [f"{each.get('reason')}: {each.get('message', '')}".removesuffix(": ") for each in findings]
        for reason in reasons:
            self._log_once(f"Kubernetes: {reason}")
        stuck = [each for each in reasons if each.startswith(_STUCK_REASONS) and "exceeded quota" not in each]
        self._stuck_since = min(self._stuck_since, time.monotonic()) if stuck else math.inf
        return stuck[0] if time.monotonic() - self._stuck_since >= _STUCK_SECONDS else None

    def _how_it_failed(self, condition: Manifest, pods: list[Manifest]) -> str:
        causes = [f"{pod['metadata']['name']}: {cause}." for pod in pods if (cause := _failure_reason(pod))]
        if condition.get("reason") == "DeadlineExceeded":
            causes.insert(0, "It ran for longer than timeout_hours.")
        root = self._request.run.config.root
        if not bucket_scheme(root) and not (self._request.settings.pod_template or {}).get("spec", {}).get("volumes"):
            causes.append(f"Pods see {root} only if pod_template mounts it there.")
        return f"failed on Kubernetes. {' '.join(causes) or condition.get('message', '')}"

    def _log_once(self, line: str) -> None:
        if line not in self._logged:
            self._logged.add(line)
            self._request.on_line(line)


def _condition(job: Manifest, *types: str) -> Manifest | None:
    conditions = job["status"].get("conditions", [])
    return next((each for each in conditions if each["type"] in types and each["status"] == "True"), None)


def _index(pod: Manifest) -> int:
    return int(pod["metadata"].get("annotations", {}).get(INDEX, 0))


def _state(pod: Manifest, container: str) -> Manifest:
    return next((each["state"] for each in pod["status"].get("containerStatuses", []) if each["name"] == container), {})


def _exit_status(pod: Manifest, container: str) -> int | None:
    return _state(pod, container).get("terminated", {}).get("exitCode")


def _waiting_reasons(pod: Manifest) -> list[Manifest]:
    status = pod["status"]
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    unscheduled = [each for each in status.get("conditions", []) if each.get("reason") == "Unschedulable"]
    return [*unscheduled, *(each["state"]["waiting"] for each in containers if "waiting" in each["state"])]


def _failure_reason(pod: Manifest) -> str | None:
    status = pod["status"]
    if status.get("reason"):
        return f"{status['reason']}, {status.get('message', '')}".rstrip(", .")
    # The stage first, since a sidecar that is stopped after it also has an exit status.
    for container in [*status.get("containerStatuses", []), *status.get("initContainerStatuses", [])]:
        if (end := container["state"].get("terminated")) and end["exitCode"]:
            cure = "; raise resources.memory" if end.get("reason") == "OOMKilled" else ""
            return (
                f"{end.get('reason', 'Error')} with exit status {end['exitCode']} {end.get('message', '')}".strip()
                + cure
            )
    return None
