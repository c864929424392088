"""Requests to one namespace of a cluster, through Kubernetes' client, with its errors turned into mlcore's."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlcore.errors import ConfigError, MlcoreError
from mlcore.processes import CANCEL_SECONDS
from mlcore.storage.bucket import TRANSIENT_STATUSES, with_retries

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REQUEST_SECONDS = 60
_GRANT = "Give the caller's account that right, as docker/kubernetes-role.yaml does."
POLICY_API = "networking.k8s.io/v1"
_APIS = {"jobs": "apis/batch/v1", "networkpolicies": f"apis/{POLICY_API}"}


class Namespace:
    """Objects are plain mappings, as in a manifest. A path starts at their kind, as in `jobs/name`.

    The client's typed models are left aside, because they drop in silence what they do not know in a pod template.
    """

    def __init__(self, name: str | None, context: str | None) -> None:
        try:
            from kubernetes import client, config, dynamic
        except ImportError:
            raise ConfigError(
                '`launcher: kubernetes` needs its client. In mlcore\'s folder, run: pip install ".[kubernetes]"'
            ) from None
        settings = client.Configuration()
        # `with_retries` repeats more kinds of failure.
        settings.retries = 0
        files = os.environ.get("KUBECONFIG") or "~/.kube/config"
        try:
            if context or any(Path(file).expanduser().is_file() for file in files.split(os.pathsep)):
                config.load_kube_config(files, context, settings)
                contexts, current = config.list_kube_config_contexts(files)
                chosen = next((each for each in contexts if each["name"] == context), current)
                self.name: str = name or chosen["context"].get("namespace") or "default"
            else:
                config.load_incluster_config(settings)
                self.name = name or _POD_NAMESPACE.read_text().strip()
        except config.ConfigException as error:
            raise ConfigError(
                f"`launcher: kubernetes` finds no cluster ({error}). Set KUBECONFIG and check `kube_context`, or run "
                "in a pod that has a service account."
            ) from None
        self._client = dynamic.DynamicClient(client.ApiClient(settings), discoverer=lambda *_: None)

    def get(self, path: str, **query: str) -> Any:
        """None if it is absent."""
        content = self._request("GET", path, query)
        return content and json.loads(content)

    def text(self, path: str, **query: str) -> str:
        return (self._request("GET", path, query, retry=False) or b"").decode(errors="replace")

    def create(self, kind: str, body: dict[str, Any]) -> None:
        """One that exists is left as it is, so a request whose reply was lost can be repeated."""
        self._request("POST", kind, {"fieldValidation": "Strict"}, body)

    def delete(self, path: str) -> None:
        self._request("DELETE", path, {"propagationPolicy": "Background"}, retry=False, seconds=CANCEL_SECONDS)

    def _request(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        body: dict[str, Any] | None = None,
        retry: bool = True,
        seconds: int = _REQUEST_SECONDS,
    ) -> bytes | None:
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        api = _APIS.get(path.partition("/")[0], "api/v1")
        url = f"/{api}/namespaces/{self.name}/{path}"

        def send() -> bytes:
            options = {"query_params": list(query.items()), "_request_timeout": seconds, "serialize": False}
            return self._client.request(method, url, body, **options).data

        try:
            return with_retries(send, _is_transient) if retry else send()
        except (ApiException, HTTPError) as error:
            status = getattr(error, "status", None)
            if (_status_field(error, "reason") == "AlreadyExists") if method == "POST" else status == 404:
                return None
            message = _status_field(error, "message") or getattr(error, "reason", str(error))
            problem = f"Kubernetes did not take {method} {path} in the namespace {self.name}: {message}."
            # A quota frees up, and a token may have expired while the job ran.
            if _is_transient(error) or status == 401 or "exceeded quota" in problem:
                raise MlcoreError(f"{problem} Run again: a job that was started is followed, not repeated.") from None
            cure = _GRANT if status == 403 else "Check the settings under `stages`."
            raise ConfigError(f"{problem} {cure}") from None


def _is_transient(error: Exception) -> bool:
    from urllib3.exceptions import HTTPError

    # Pods and Jobs that are made at the same time update their namespace's quota, and one of them loses.
    lost_race = _status_field(error, "reason") == "Conflict"
    return lost_race or isinstance(error, HTTPError) or getattr(error, "status", None) in (0, *TRANSIENT_STATUSES)


def _status_field(error: Any, name: str) -> str | None:
    """From the Status object with which the API server explains a refusal."""
    with suppress(AttributeError, TypeError, ValueError, KeyError):
        return str(json.loads(error.body)[name])
    return None
