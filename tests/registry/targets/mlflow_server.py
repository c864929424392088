"""A real MLflow server on loopback. It has an environment of its own, which `make tools` builds."""

import os
from contextlib import contextmanager, suppress

import httpx

from tests.hosts import descendants, free_addresses
from tests.programs import TOOLS, server

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


@contextmanager
def running_mlflow(folder):
    """Yields its address."""
    programs = TOOLS / "mlflow/bin"
    assert programs.exists(), "This test needs the MLflow server, which `make tools` installs."
    [address] = free_addresses(1)
    port = address.rpartition(":")[2]
    url = f"http://127.0.0.1:{port}"

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success

    command = [programs / "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri=sqlite:///{folder}/mlflow.db", f"--artifacts-destination={folder}/artifacts"]
    with server(command, folder, answers, env={**os.environ, **QUIET}) as process:
        try:
            yield url
        finally:
            # The command only starts the process that serves.
            for child in descendants(process.pid):
                child.kill()
