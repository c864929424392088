"""The Open Inference Protocol over REST, with tensors as JSON or, in a request, as binary data."""

import io
import math
from importlib.metadata import version as installed_version
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from mlcore.data.columns import tensors_of
from mlcore.errors import DataError
from mlcore.serving.server.service import Service, json_body

_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "BYTES": np.dtype(object),
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}


class _Parameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None


class _Named(BaseModel):
    name: str


class _Tensor(_Named):
    shape: list[NonNegativeInt] = Field(min_length=1, max_length=8)
    datatype: str
    parameters: _Parameters | None = None
    data: list[Any] | None = None


class _Inference(BaseModel):
    id: str | None = None
    inputs: list[_Tensor]
    outputs: list[_Named] | None = None


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])

    async def infer(request: Request, version: str = "") -> Response:
        """Scores one tensor for each input, whose first dimension is the rows."""
        length = request.headers.get("inference-header-content-length", "")
        body, binary = await service.body(request, int(length) if length.isdecimal() and len(length) < 20 else None)
        try:
            asked, stream = _Inference.model_validate(body), io.BytesIO(binary)
        except ValidationError as error:
            fault = error.errors()[0]
            raise DataError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
        wanted, known = [each.name for each in asked.outputs or []], service.model(version).outputs
        if unknown := [name for name in wanted if name not in known]:
            raise DataError(f"There is no output {unknown[0]!r:.80}. The model has {', '.join(known)}.")
        service.require_few(max((each.shape[0] for each in asked.inputs), default=0))
        reply = await service.answer({each.name: _values(each, stream) for each in asked.inputs}, version)
        outputs = [
            {"name": name, "datatype": _DATATYPES[each.dtype], "shape": each.shape, "data": each.ravel().tolist()}
            for name in wanted or sorted(reply.outputs)
            if (each := reply.outputs.get(name)) is not None
        ]
        named = {"model_name": service.name, "model_version": str(reply.models[0].version), "id": asked.id}
        return reply.response({key: value for key, value in named.items() if value} | {"outputs": outputs})

    async def metadata(version: str = "") -> dict[str, Any]:
        """The inputs and outputs. The server fills in a history that is left out, if its key is given."""
        model = service.model(version)
        inputs = [
            {
                "name": name,
                "datatype": "FP32" if each.type == "number" else "BYTES",
                "shape": [-1, *(each.shape or []), *[-1] * tensors_of(each.type).takes_lists],
            }
            for name, each in model.inputs.items()
        ]
        outputs = [
            {"name": name, "datatype": _DATATYPES[each.dtype], "shape": [-1, *each.shape[1:]]}
            for name, each in sorted(model.outputs.items())
        ]
        described = {
            "versions": list(map(str, service.follower.deployment.models)),
            "inputs": inputs,
            "outputs": outputs,
        }
        return {"name": service.name, "platform": "tensorflow_savedmodel", **described}

    async def ready(version: str = "") -> dict[str, Any]:
        """503 until a version is loaded."""
        service.model(version)
        return {"name": service.name, "ready": True}

    for path in (f"/models/{service.name}", f"/models/{service.name}/versions/{{version}}"):
        example = {"inputs": [{"name": "INPUT", "datatype": "FP32", "shape": [1], "data": [1]}]}
        router.post(f"{path}/infer", openapi_extra=json_body(example))(infer)
        router.get(path)(metadata)
        router.get(f"{path}/ready")(ready)

    @router.get("/health/ready")
    async def server_ready() -> dict[str, Any]:
        """503 until a version is loaded."""
        service.model()
        return {"ready": True}

    @router.get("/health/live")
    async def live() -> dict[str, Any]:
        return {"live": True}

    @router.get("")
    async def server() -> dict[str, Any]:
        return {"name": "mlcore", "version": installed_version("mlcore"), "extensions": []}

    return router


def _values(tensor: _Tensor, binary: io.BytesIO) -> list[Any]:
    """One for each row."""
    try:
        if (dtype := _DTYPES.get(tensor.datatype)) is None:
            raise ValueError(f"there is no datatype {tensor.datatype!r:.40}")
        if (size := tensor.parameters.binary_data_size if tensor.parameters else None) is None:
            array = np.array(tensor.data or [], object)
        else:
            content = binary.read(size)
            array = np.array(_texts(content), object) if tensor.datatype == "BYTES" else np.frombuffer(content, dtype)
        # Dimensions that no value backs, as in [1, 10**9, 0], would still become lists.
        if array.size != math.prod(tensor.shape) or not (array.size or len(tensor.shape) < 3):
            raise ValueError(f"it has {array.size} values, and the shape {tensor.shape}")
        return list(array.reshape(tensor.shape).tolist())
    except (ValueError, OverflowError) as error:
        raise DataError(f"The input {tensor.name!r:.80} is wrong: {error}.") from None


def _texts(content: bytes) -> list[bytes]:
    """Each follows its length."""
    stream, texts = io.BytesIO(content), []
    while head := stream.read(4):
        texts.append(stream.read(size := int.from_bytes(head, "little")))
        if len(texts[-1]) < size:
            raise ValueError("its binary data is cut short")
    return texts
