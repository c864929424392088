"""A stand-in for Vertex AI's models and endpoints, with the rules of the API's reference. It holds one of each."""

import json
import re
from urllib.parse import parse_qs, urlsplit

from google.cloud import aiplatform_v1 as api

from tests.gcs_emulator import LoopbackServer
from tests.vertex_emulator import Handler, refusal

# Vertex AI answers with the project's number, whichever way it was asked.
PARENT = "projects/123/locations/europe-west4"


class WithPatch(Handler):
    do_PATCH = Handler.do_GET


def as_json(message):
    return json.loads(type(message).to_json(message))


def operation(response):
    kind = f"type.googleapis.com/{type(response).pb(response).DESCRIPTOR.full_name}"
    return 200, {"name": f"{PARENT}/operations/1", "done": True, "response": {"@type": kind, **as_json(response)}}


class VertexServing(LoopbackServer):
    def __init__(self):
        super().__init__(WithPatch)
        self.versions, self.endpoint, self.deployments = [], None, 0
        self.after = {}
        """By the end of a request's path: what to call once it is done. A number that it returns replaces the reply."""

    def serving(self):
        """The share of the traffic that each deployed artifact folder gets, by its name."""
        folder = {each.version_id: int(each.artifact_uri.rpartition("/")[2]) for each in self.versions}
        split = self.endpoint.traffic_split
        return {folder[each.model_version_id]: split.get(each.id, 0) for each in self.endpoint.deployed_models}

    def answer(self, method, url, body):
        url = urlsplit(url.replace("%40", "@"))
        path = re.sub(r"^/v1/projects/[^/]+/locations/[^/]+/", "", url.path)
        serve = self._models if path.startswith("models") else self._endpoints
        reply = serve(method, path, {key: value for key, (value,) in parse_qs(url.query).items()}, body)
        hook = self.after.pop(path.rpartition(":")[2], None)
        return refusal(status, "Refused by the test.") if hook and (status := hook()) else reply

    def _version(self, name):
        wanted = name.partition("@")[2] or "default"
        return next((each for each in self.versions if wanted in (each.version_id, *each.version_aliases)), None)

    def _models(self, method, path, query, body):
        if path == "models:upload":
            request = api.UploadModelRequest.from_json(body)
            model, is_first = request.model, not self.versions
            if is_first == bool(request.parent_model):
                return refusal(404 if is_first else 409, "parentModel is for later versions, and only for those.")
            if not (model.display_name and model.container_spec.image_uri and model.artifact_uri.startswith("gs://")):
                return refusal(400, "displayName, imageUri and a gs:// artifactUri are required.")
            if not all(re.fullmatch(r"[a-z][a-zA-Z0-9-]{0,126}[a-z0-9]", each) for each in model.version_aliases):
                return refusal(400, "An alias is invalid.")
            model.name = f"{PARENT}/models/{request.model_id}" if is_first else self.versions[0].name
            model.version_id = str(len(self.versions) + 1)
            model.version_aliases.extend(["default"] * is_first)
            self.versions.append(model)
            return operation(api.UploadModelResponse(model=model.name, model_version_id=model.version_id))
        model = self._version(path.partition(":")[0])
        if model is None:
            return refusal(404, "No such model.")
        for alias in json.loads(body)["versionAliases"] if method == "POST" else []:
            for each in self.versions:
                each.version_aliases = [name for name in each.version_aliases if name != alias]
            model.version_aliases.append(alias)
        return 200, as_json(model)

    def _endpoints(self, method, path, query, body):
        if path == "endpoints":
            self.endpoint = api.Endpoint(name=f"{PARENT}/endpoints/{query['endpointId']}")
            return operation(self.endpoint)
        if self.endpoint is None:
            return refusal(404, "No such endpoint.")
        deployed = self.endpoint.deployed_models
        if path.endswith(":deployModel"):
            request = api.DeployModelRequest.from_json(body)
            new, model = request.deployed_model, self._version(request.deployed_model.model)
            assert not request.traffic_split and new.dedicated_resources.min_replica_count
            self.deployments += 1
            new.id, new.model, new.model_version_id = str(self.deployments), model.name, model.version_id
            deployed.append(new)
            return operation(api.DeployModelResponse(deployed_model=new))
        if path.endswith(":undeployModel"):
            gone = json.loads(body)["deployedModelId"]
            self.endpoint.traffic_split = json.loads(body).get("trafficSplit") or dict(self.endpoint.traffic_split)
            if self.endpoint.traffic_split.get(gone):
                return refusal(400, "It still has traffic.")
            del deployed[[each.id for each in deployed].index(gone)]
            return operation(api.UndeployModelResponse())
        if method == "PATCH":
            split = json.loads(body)["trafficSplit"]
            known = split.keys() <= {each.id for each in deployed}
            if query["updateMask"] != "trafficSplit" or sum(split.values()) != 100 or not known:
                return refusal(400, "The traffic must add up to 100, over deployed models.")
            self.endpoint.traffic_split = split
        return 200, as_json(self.endpoint)
