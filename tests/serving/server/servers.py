"""A server on a port of loopback, in a thread of the test's own process."""

import socket
import threading
from contextlib import contextmanager
from unittest.mock import patch

import httpx
import uvicorn

from mlcore.serving.server import Options, service
from mlcore.serving.server.app import create_app
from tests.hosts import until


@contextmanager
def serving(file, **options):
    """Gives a client. The server does its background work many times a second, and has written its log at the end."""
    quick = dict.fromkeys(["FOLLOW_SECONDS", "PACK_SECONDS", "WRITE_SECONDS", "HISTORY_SECONDS"], 0.2)
    with patch.multiple(service, **quick), socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(Options(file=file, **options)), log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            until(lambda: server.started or not thread.is_alive())
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def predict(client, rows, path="", name="shop"):
    return client.post(f"/v1/models/{name}{path}:predict", json={"instances": rows})


def answers(response, output="probability"):
    assert response.status_code == 200, response.text
    return [each[output] for each in response.json()["predictions"]]
