"""The manifests that run a stage on Kubernetes: a Job, and the NetworkPolicy, Service and Secret that it owns."""

import copy
import json
import math
from pathlib import Path
from typing import Any

from mlcore.pipeline.launchers.kubernetes_api import POLICY_API
from mlcore.pipeline.launchers.launcher import LABEL, JobRequest, replicas_of, stage_command
from mlcore.storage import gcs_client, s3

Manifest = dict[str, Any]
INDEX = "batch.kubernetes.io/job-completion-index"
_PORT = 2222
# Time for a retry to take the result, and for a person to look at a failed pod.
_KEEP_SECONDS = 86_400


def job_name(stage: str, token: str) -> str:
    return f"mlcore-{stage}-{token[:12]}"


def job_manifest(request: JobRequest, name: str, image: str) -> Manifest:
    """mlcore's own settings are laid over the pod template, whose first container runs the stage."""
    settings, workers = request.settings, replicas_of(request.run, request.stage)
    template = copy.deepcopy(settings.pod_template or {})
    labels = {LABEL: name, "mlcore-stage": request.stage, "app.kubernetes.io/managed-by": "mlcore"}
    template.setdefault("metadata", {}).setdefault("labels", {}).update(labels)
    pod = template.setdefault("spec", {})
    first, *others = pod.get("containers") or [{}]
    pod |= {"restartPolicy": "Never", "containers": [_container(request, name, {**first, "image": image})]}
    if others:
        # Kubernetes stops this kind of sidecar when the stage ends. An ordinary container would keep the pod running.
        pod.setdefault("initContainers", []).extend(each | {"restartPolicy": "Always"} for each in others)
    if settings.service_account:
        pod["serviceAccountName"] = settings.service_account
    # Airflow retries the task instead, since only mlcore knows whether an error is transient.
    spec: Manifest = {"template": template, "backoffLimit": 0, "ttlSecondsAfterFinished": _KEEP_SECONDS}
    if settings.timeout_hours:
        spec["activeDeadlineSeconds"] = math.ceil(settings.timeout_hours * 3600)
    if workers > 1:
        pod["subdomain"] = name
        # The NetworkPolicy goes with a deleted Job, so the workers must not linger.
        pod.setdefault("terminationGracePeriodSeconds", 1)
        spec |= {"completionMode": "Indexed", "completions": workers, "parallelism": workers}
        # Once the chief has committed, the exit status of the others does not matter.
        spec["successPolicy"] = {"rules": [{"succeededIndexes": "0"}]}
    notes = {"mlcore-pipeline": request.run.config.name, "mlcore-date": str(request.run.date)}
    metadata = {"name": name, "labels": labels, "annotations": notes}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def owned_manifests(request: JobRequest, job: Manifest) -> dict[str, Manifest]:
    """By their kind's path, in the order to make them. Kubernetes removes them with the Job."""
    name = job["metadata"]["name"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
    common = {"apiVersion": "v1", "metadata": {"name": name, "labels": {LABEL: name}, "ownerReferences": [owner]}}
    owned = {}
    if replicas_of(request.run, request.stage) > 1:
        # TensorFlow's workers have no login, and run the code of whoever reaches them.
        own_pods = {"podSelector": {"matchLabels": {LABEL: name}}}
        policy = {**own_pods, "policyTypes": ["Ingress"], "ingress": [{"from": [own_pods]}]}
        owned["networkpolicies"] = {**common, "apiVersion": POLICY_API, "kind": "NetworkPolicy", "spec": policy}
        # It gives each pod a name in DNS.
        spec = {"clusterIP": "None", "selector": {LABEL: name}, "publishNotReadyAddresses": True}
        owned["services"] = {**common, "kind": "Service", "spec": spec}
    if _has_secret(request):
        owned["secrets"] = {**common, "kind": "Secret", "stringData": _pod_variables(request)}
    return owned


def _has_secret(request: JobRequest) -> bool:
    """A pod waits for its Secret. So workers get one even if it is empty, and start only behind their NetworkPolicy."""
    return bool(_pod_variables(request)) or replicas_of(request.run, request.stage) > 1


def _container(request: JobRequest, name: str, given: Manifest) -> Manifest:
    settings = request.settings
    # Kubernetes would expand $(NAME) in a path.
    command = [
        word.replace("$", "$$") for word in stage_command(settings.python or "python", request.run, request.stage)
    ]
    amounts = {**(settings.resources or {}), **({"nvidia.com/gpu": str(settings.gpus)} if settings.gpus else {})}
    resources = given.get("resources", {})
    secrets = [*([name] if _has_secret(request) else []), *(settings.secrets or [])]
    return {
        "name": "stage",
        **given,
        "command": command[:1],
        "args": command[1:],
        "env": [{"name": "PYTHONUNBUFFERED", "value": "1"}, *given.get("env", []), *_tf_config(request, name)],
        "envFrom": [*({"secretRef": {"name": each}} for each in secrets), *given.get("envFrom", [])],
        "resources": resources | {kind: resources.get(kind, {}) | amounts for kind in ("requests", "limits")},
    }


def _tf_config(request: JobRequest, name: str) -> list[Manifest]:
    if (workers := replicas_of(request.run, request.stage)) == 1:
        return []
    cluster = json.dumps({"worker": [f"{name}-{index}.{name}:{_PORT}" for index in range(workers)]})
    task = '{"type": "worker", "index": $(JOB_COMPLETION_INDEX)}'
    return [
        # Kubernetes would add this one last, and a variable can refer only to those before it.
        {"name": "JOB_COMPLETION_INDEX", "valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{INDEX}']"}}},
        {"name": "TF_CONFIG", "value": f'{{"cluster": {cluster}, "task": {task}}}'},
    ]


def _pod_variables(request: JobRequest) -> dict[str, str]:
    """The task's credentials, without references to files that only its own machine has."""
    variables = {name: value for name, value in request.env.items() if value and name != s3.PROFILE}
    if (key := variables.get(gcs_client.KEY)) and not key.lstrip().startswith("{"):
        variables[gcs_client.KEY] = Path(key).read_text()
    return variables
