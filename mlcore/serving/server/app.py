"""The web application: both protocols behind one login, one limit on the queue, and one shape of error."""

import hmac
import os
import re
import sys
import time

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlcore.config import load_config
from mlcore.environment import set_up_process
from mlcore.errors import DataError, MissingDataError
from mlcore.serving.server import (
    OPTIONS_VARIABLE,
    TOKEN_VARIABLE,
    Options,
    is_loopback,
    metrics,
    open_inference,
    tf_serving,
)
from mlcore.serving.server.service import Service

_PROBES = ("/", "/v2/health/live", "/v2/health/ready")


def worker_app() -> FastAPI:
    set_up_process()
    # Scoring lets go of the GIL hundreds of times, and each time would wait 5 ms for a thread that loads a model.
    sys.setswitchinterval(0.0002)
    return create_app(Options.model_validate_json(os.environ[OPTIONS_VARIABLE]))


def create_app(options: Options) -> FastAPI:
    service = Service(load_config(options.file, options.overrides, options.root), options)
    app = FastAPI(title=f"mlcore: {service.name}", lifespan=service.running, redoc_url=None)
    app.include_router(tf_serving.routes(service))
    app.include_router(open_inference.routes(service))

    @app.get("/")
    async def alive() -> dict[str, str]:
        return {"status": "alive"}

    @app.get("/v1/models")
    async def models() -> dict[str, list[str]]:
        return {"models": [service.name]}

    @app.get("/metrics")
    async def prometheus() -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    async def explain(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            is_unrouted = error.detail == "Not Found"
            return _error(
                error.status_code,
                f"No such route. The model is {service.name}: see /docs." if is_unrouted else error.detail,
            )
        if isinstance(error, DataError | ClientDisconnect):
            return _error(503 if isinstance(error, MissingDataError) else 400, str(error))
        return _error(500, "The server failed. Its log has the reason.")

    for kind in (HTTPException, DataError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, explain)
    app.add_middleware(_Guard, options)
    return app


class _Guard:
    """Refuses before it reads a body, and counts the requests for predictions."""

    def __init__(self, app: ASGIApp, options: Options) -> None:
        self._app, self._options, self._pending = app, options, 0
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip().encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _PROBES:
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        refusal, is_prediction = self._refusal(Request(scope)), scope["method"] == "POST"
        self._pending += is_prediction
        try:
            return await (refusal or self._app)(scope, receive, noting)
        finally:
            if is_prediction:
                self._pending -= 1
                metrics.REQUESTS.labels(status).inc()
                metrics.SECONDS.observe(time.perf_counter() - started)

    def _refusal(self, request: Request) -> Response | None:
        if self._token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode("latin-1"), self._token):
                return _error(401, "Send the header `Authorization: Bearer TOKEN`.", {"www-authenticate": "Bearer"})
        elif not (self._options.behind_proxy or _is_local(request)):
            return _error(
                403, f"Only local programs may call this server. Set {TOKEN_VARIABLE}, or give --behind-proxy."
            )
        if request.method == "POST" and self._pending >= self._options.max_queue:
            return _error(429, "Too many requests are waiting. Try again.", {"retry-after": "1"})
        return None


def _is_local(request: Request) -> bool:
    """A page of another site, open in a browser on this machine, reaches loopback too. One of these names it."""
    names = (request.headers.get(header, "localhost").rpartition("//")[2] for header in ("host", "origin"))
    return all(is_loopback(re.sub(r"^\[|\]?(:\d+)?$", "", name)) for name in names)


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message}, status, headers)
