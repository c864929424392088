"""Runs in KServe's own environment: asks the server at argv[1] about the columns on stdin, over both protocols."""

import asyncio
import base64
import json
import sys

import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig


def tensor(name, values, is_binary):
    array = np.array(values, object)
    is_text = any(isinstance(each, str | dict) for each in array.flat)
    if any(isinstance(each, dict) for each in array.flat):
        array = np.array([base64.b64decode(each["b64"]) if is_binary else each["b64"] for each in values], object)
    given = InferInput(name, list(array.shape), "BYTES" if is_text else "FP64")
    given.set_data_from_numpy(array if is_text else array.astype(float), binary_data=is_binary)
    return given


async def ask(url, columns):
    async with InferenceRESTClient(RESTConfig(protocol="v1")) as client:
        assert await client.is_server_live(url) and await client.is_model_ready(url, "shop")
        outputs = (await client.infer(url, {"inputs": columns}, "shop"))["outputs"]
        answers = [outputs if isinstance(outputs, dict) else {"prediction": outputs}]
    async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
        assert await client.is_server_live(url) and await client.is_server_ready(url)
        assert await client.is_model_ready(url, "shop")
        for is_binary in (False, True):
            request = InferRequest("shop", [tensor(*each, is_binary) for each in columns.items()])
            response = await client.infer(url, request, "shop")
            answers.append({each.name: each.as_numpy().tolist() for each in response.outputs})
    return answers


print(json.dumps(asyncio.run(ask(sys.argv[1], json.load(sys.stdin)))))
