"""Vertex AI: a version in its model registry for each that goes live, and an endpoint that serves the live one."""

import logging
import re
from typing import Any

from mlcore.config import Pipeline
from mlcore.config.publish import Vertex
from mlcore.errors import ConfigError
from mlcore.records.registry import Version
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.registry.targets.serving_folder import MARKER, model_location
from mlcore.storage import Location
from mlcore.vertex_client import REQUEST_SECONDS, connected, explained, vertex_library

log = logging.getLogger(__name__)
_OWNER = "mlcore-registry"
_OPERATION_SECONDS = 3600


def is_used(config: Pipeline) -> bool:
    return config.publish.vertex is not None


def align(config: Pipeline, registry: Registry) -> None:
    artifacts = registry.workspace.home / "vertex"
    # Listed first: a folder appears only after its log entry, so the state below knows every one of these.
    present = artifacts.children()
    state, settings = registry.state(), config.publish.vertex
    if settings is None or state.live is None:
        return
    library = vertex_library()
    with explained(f"serve version {state.live}", "publish.vertex", "what was uploaded or deployed is kept"):
        service = _Service(library, settings, settings.model or _id_from(config.name), state.registry_id)
        version = state.versions[state.live]
        artifact = artifacts / str(version.number)
        _write_artifact(artifact, model_location(registry.workspace, version))
        uploaded = service.uploaded(version, artifact.url)
        deployed = service.deployed(uploaded, version)
        # Deploying takes minutes and goes on after a kill. So it moves no traffic, and the log is asked again first.
        if registry.state().live == state.live:
            service.send_traffic_to(deployed, uploaded)
            service.undeploy_others(deployed, uploaded, state)
    for name in set(present) - {str(number) for number in state.served[:2]}:
        (artifacts / name).delete_whole(MARKER)


def _write_artifact(artifact: Location, model: Location) -> None:
    """Google's images look for the SavedModel in the folder itself, and TF Serving in a numbered folder inside."""
    for folder in (artifact, artifact / artifact.name):
        folder.copy_whole(model, MARKER)


def _id_from(name: str) -> str:
    text = re.sub(r"[^a-z0-9]+", "-", name.lower())
    return (text if text[0].isalpha() else f"model-{text}")[:63].rstrip("-")


class _Service:
    def __init__(self, library: Any, settings: Vertex, model_id: str, owner: str) -> None:
        self._settings, self._model_id, self._owner = settings, model_id, owner
        self._parent = f"projects/{settings.project}/locations/{settings.region}"
        self._endpoint_id = settings.endpoint or model_id
        self._model = f"{self._parent}/models/{model_id}"
        self._endpoint = f"{self._parent}/endpoints/{self._endpoint_id}"
        self._models = connected(library.ModelServiceClient, settings.region)
        self._endpoints = connected(library.EndpointServiceClient, settings.region)
        try:
            self._container = library.ModelContainerSpec({**settings.container, "image_uri": settings.image})
        except (ValueError, TypeError) as error:
            raise ConfigError(f"publish.vertex.container: {error}. Use the fields of ModelContainerSpec.") from None

    def uploaded(self, version: Version, artifact: str) -> Any:
        """The model's version in Vertex AI. Its alias holds mlcore's number, by which a retry finds it."""
        existing, alias = _found(self._models.get_model, self._model), f"v{version.number}"
        if existing and existing.labels.get(_OWNER, self._owner) != self._owner:
            raise ConfigError(
                f"{self._model} follows another store. Give this one its own publish.vertex.model and endpoint. "
                f"If the other store is gone, remove the model's label {_OWNER}."
            )
        if found := existing and _found(self._models.get_model, f"{self._model}@{alias}"):
            return found
        model = {
            "display_name": self._model_id,
            "version_aliases": [alias],
            "version_description": version.reason,
            "labels": {_OWNER: self._owner},
            "artifact_uri": artifact,
            "container_spec": self._container,
        }
        place = {"parent_model": self._model} if existing else {"model_id": self._model_id}
        log.info("Uploading version %d to %s.", version.number, self._model)
        _awaited(self._models.upload_model, parent=self._parent, model=model, **place)
        return self._models.get_model(name=f"{self._model}@{alias}", timeout=REQUEST_SECONDS)

    def deployed(self, model: Any, version: Version) -> str:
        """The id of the model's deployment on the endpoint."""
        endpoint = _found(self._endpoints.get_endpoint, self._endpoint) or _awaited(
            self._endpoints.create_endpoint,
            parent=self._parent,
            endpoint={"display_name": self._endpoint_id},
            endpoint_id=self._endpoint_id,
        )
        for each in _deployments_of(model, endpoint):
            if each.model_version_id == model.version_id:
                return each.id
        settings = self._settings
        deployment = {
            "model": f"{self._model}@{model.version_id}",
            "display_name": f"v{version.number}",
            "service_account": settings.service_account,
            "dedicated_resources": {
                "machine_spec": {"machine_type": settings.machine_type},
                "min_replica_count": settings.min_replicas,
                "max_replica_count": settings.max_replicas or settings.min_replicas,
            },
        }
        log.info("Deploying version %d to %s.", version.number, self._endpoint)
        done = _awaited(self._endpoints.deploy_model, endpoint=self._endpoint, deployed_model=deployment)
        return done.deployed_model.id

    def send_traffic_to(self, deployed: str, model: Any) -> None:
        endpoint = {"name": self._endpoint, "traffic_split": {deployed: 100}}
        self._endpoints.update_endpoint(
            {"endpoint": endpoint, "update_mask": {"paths": ["traffic_split"]}}, timeout=REQUEST_SECONDS
        )
        if "default" not in model.version_aliases:
            self._models.merge_version_aliases(
                name=f"{self._model}@{model.version_id}", version_aliases=["default"], timeout=REQUEST_SECONDS
            )

    def undeploy_others(self, deployed: str, model: Any, state: State) -> None:
        endpoint = self._endpoints.get_endpoint(name=self._endpoint, timeout=REQUEST_SECONDS)
        withdrawn = {f"v{number}" for number in state.withdrawn}
        spared = f"v{state.fallback}" if self._settings.keep_fallback else None
        for each in _deployments_of(model, endpoint):
            request = {"endpoint": self._endpoint, "deployed_model_id": each.id}
            if each.display_name in withdrawn:
                # A publish that the rollback overtook may send it traffic for as long as it is deployed.
                _awaited(self._endpoints.undeploy_model, **request, traffic_split={deployed: 100})
            elif each.id != deployed and each.display_name != spared and not endpoint.traffic_split.get(each.id):
                _awaited(self._endpoints.undeploy_model, **request)


def _deployments_of(model: Any, endpoint: Any) -> list[Any]:
    """Of any of the model's versions. Names are compared as Vertex AI gives them, with the project's number."""
    return [each for each in endpoint.deployed_models if each.model.partition("@")[0] == model.name.partition("@")[0]]


def _found(get: Any, name: str) -> Any:
    from google.api_core.exceptions import NotFound

    try:
        return get(name=name, timeout=REQUEST_SECONDS)
    except NotFound:
        return None


def _awaited(start: Any, **request: Any) -> Any:
    return start(request, timeout=REQUEST_SECONDS).result(timeout=_OPERATION_SECONDS)
