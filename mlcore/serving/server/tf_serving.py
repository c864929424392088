"""TF Serving's REST API, which is also KServe's protocol v1."""

import asyncio
import base64
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response

from mlcore.errors import DataError
from mlcore.serving.server.model import ServedModel
from mlcore.serving.server.rows import UNNAMED, Rows, row_count
from mlcore.serving.server.service import Reply, Service, json_body


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix=f"/v1/models/{service.name}", tags=["TF Serving's REST API"])

    async def predict(request: Request, version: str = "") -> Response:
        """Scores `instances`, a list of rows, or `inputs`, an object of columns."""
        body, _ = await service.body(request)
        rows, model = _rows(service, body), service.model(version)
        if signature := _own_signature(model, body.get("signature_name"), rows):
            service.require_few(row_count(rows))
            reply = Reply(await asyncio.to_thread(model.call, signature, rows), [model])
        else:
            reply = await service.answer(rows, version)
        columns = {name: _listed(name, values) for name, values in reply.outputs.items()}
        if len(columns) == 1:
            return reply.response({"outputs" if "inputs" in body else "predictions": columns.popitem()[1]})
        if "inputs" in body:
            return reply.response({"outputs": columns})
        answers = zip(*columns.values(), strict=True)
        return reply.response({"predictions": [dict(zip(columns, each, strict=True)) for each in answers]})

    async def status(version: str = "") -> dict[str, Any]:
        """The versions that are loaded or should be, and whatever keeps the server from following the registry."""
        follower = service.follower
        live, trial = follower.deployment.live, follower.deployment.trial
        state = follower.state
        wanted = filter(None, [state.live, state.trial.version if state.trial else None])
        states = dict.fromkeys(follower.deployment.models, "AVAILABLE")
        states |= {each: "END" if each in follower.failures else "LOADING" for each in wanted if each not in states}
        asked = (
            states if not version else [int(version) if version in map(str, states) else service.model(version).version]
        )
        return {
            "model_version_status": [_status(each, states[each], follower.failures.get(each)) for each in asked],
            "name": service.name,
            "ready": live is not None,
            "live": live and str(live.version),
            "trial": trial and {"version": str(trial.version), "traffic": trial.traffic},
            "problems": service.problems,
        }

    async def metadata(version: str = "") -> dict[str, Any]:
        """The SavedModel's signatures."""
        model = service.model(version)
        spec = {"name": service.name, "signature_name": "", "version": str(model.version)}
        return {"model_spec": spec, "metadata": {"signature_def": {"signature_def": model.signatures}}}

    for path in ("", "/versions/{version}", "/labels/{version}"):
        router.post(f"{path}:predict", openapi_extra=json_body({"instances": [{"INPUT": 1}]}))(predict)
        router.get(path)(status)
        router.get(f"{path}/metadata")(metadata)
    return router


def _rows(service: Service, body: dict[str, Any]) -> Rows:
    if ("instances" in body) == ("inputs" in body):
        raise DataError('The request needs either "instances", a list of rows, or "inputs", an object of columns.')
    if "inputs" in body:
        columns = body["inputs"] if _has_names(body["inputs"]) else {UNNAMED: body["inputs"]}
        if wrong := [name for name, values in columns.items() if not isinstance(values, list)]:
            raise DataError(f"The input {wrong[0] or 'inputs'!r:.80} has to be a list, with a value for each row.")
        return dict(columns)
    if not isinstance(instances := body["instances"], list):
        raise DataError('"instances" has to be a list of rows.')
    service.require_few(len(instances))
    if not any(map(_has_names, instances)):
        return {UNNAMED: instances}
    for number, row in enumerate(instances):
        if not _has_names(row):
            raise DataError(f"Instance {number} has to be an object, with a value for each input.")
        if odd := row.keys() ^ instances[0].keys():
            raise DataError(f"Only one of the instances 0 and {number} has {min(odd)!r:.80}. Send null for a blank.")
    return {name: [row[name] for row in instances] for name in instances[0]}


def _has_names(value: object) -> bool:
    return isinstance(value, dict) and value.keys() != {"b64"}


def _own_signature(model: ServedModel, name: object, rows: Rows) -> str | None:
    """The signature to call as it is, unless the request gives the model's inputs by name."""
    if name and name not in ("serving_default", "serving_raw", model.spec.signature):
        return str(name)
    if model.spec.call is None:
        return None
    signature = str(name or model.spec.signature)
    fits = UNNAMED in rows or rows.keys() == model.signatures.get(signature, {}).get("inputs", {}).keys()
    return signature if fits and (name or not rows.keys() >= model.inputs.keys()) else None


def _listed(name: str, values: np.ndarray) -> Any:
    if name.endswith("_bytes") and values.dtype == object:
        values = np.vectorize(lambda each: {"b64": base64.b64encode(each)}, [object])(values)
    return values.tolist()


def _status(version: int, state: str, error: str | None) -> dict[str, Any]:
    status = {"error_code": "UNKNOWN" if error else "OK", "error_message": error or ""}
    return {"version": str(version), "state": state, "status": status}
