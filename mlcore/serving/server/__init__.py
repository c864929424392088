"""`mlcore serve`: the live model over HTTP. This module only starts the processes, so it imports nothing heavy."""

import functools
import ipaddress
import os
import tempfile
from pathlib import Path

from mlcore.errors import ConfigError
from mlcore.records.base import Record

TOKEN_VARIABLE = "MLCORE_SERVE_TOKEN"
OPTIONS_VARIABLE = "MLCORE_SERVE_OPTIONS"


class Options(Record):
    """As `mlcore serve` describes them. Each worker reads the pipeline file for itself."""

    file: Path
    overrides: list[str] = []
    root: str | None = None
    behind_proxy: bool = False
    max_body_mb: float = 8
    max_rows: int = 10_000
    max_queue: int = 512
    max_history_days: int = 1


@functools.lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def serve(options: Options, host: str, port: int, workers: int) -> None:
    import uvicorn

    if not (is_loopback(host) or os.environ.get(TOKEN_VARIABLE, "").strip() or options.behind_proxy):
        raise ConfigError(
            f"Whoever reaches {host} could call the model. Set {TOKEN_VARIABLE} to a secret that callers send as a "
            "bearer token, or give --behind-proxy if a proxy does the login."
        )
    os.environ[OPTIONS_VARIABLE] = options.model_dump_json()
    if workers > 1:
        shared = tempfile.TemporaryDirectory(prefix="mlcore-")
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared.name
    uvicorn.run(
        f"{__name__}.app:worker_app",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        access_log=False,
        # Longer than a load balancer keeps an idle connection, which would otherwise be closed under a request.
        timeout_keep_alive=620,
        timeout_graceful_shutdown=20,
        # A worker answers no ping while it imports TensorFlow.
        timeout_worker_healthcheck=120,
    )
