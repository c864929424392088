"""Answers rows with the right version, whatever the protocol, and runs the work that no request waits for."""

import asyncio
import hashlib
import logging
import random
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import compress

import numpy as np
from fastapi import HTTPException, Request, Response
from pydantic_core import from_json, to_json

from mlcore.config import Pipeline
from mlcore.data.columns.declared import Column
from mlcore.errors import DataError
from mlcore.registry.state import Trial
from mlcore.serving.server import Options, metrics
from mlcore.serving.server.following import Follower
from mlcore.serving.server.model import ServedModel
from mlcore.serving.server.recording import Recorder, Scored
from mlcore.serving.server.rows import Rows, checked, row_count

log = logging.getLogger(__name__)

FOLLOW_SECONDS, PACK_SECONDS, WRITE_SECONDS, HISTORY_SECONDS = 1.0, 1.0, 15.0, 120.0


@dataclass(frozen=True)
class Reply:
    outputs: dict[str, np.ndarray]
    models: list[ServedModel]
    """Those that answered. There are two where a canary took some of the rows."""

    def response(self, content: object) -> Response:
        headers = {"mlcore-version": ", ".join(str(each.version) for each in self.models)}
        if days := [each.day for model in self.models for each in model.histories if each.day and each.delay is None]:
            headers["mlcore-history-day"] = str(min(days))
        return Response(to_json(content), headers=headers, media_type="application/json")


class Service:
    def __init__(self, config: Pipeline, options: Options) -> None:
        self.name, self.options = config.name, options
        self.follower, self.recorder = Follower(config, options), Recorder(config)
        self._key = config.forecast.keys if config.forecast else config.key
        # Two models' scores cannot be ranked together.
        self._steady_by = [config.group] if config.group else self._key
        self._keys = [Column(name=name, type="category") for name in dict.fromkeys([*self._key, *self._steady_by])]
        self._shadows: set[asyncio.Task[None]] = set()

    @property
    def problems(self) -> list[str]:
        return [*self.follower.problems, *filter(None, [self.recorder.problem])]

    @asynccontextmanager
    async def running(self, _: object) -> AsyncIterator[None]:
        """The live model is loaded before the first request, and the answers are written after the last."""
        self.follower.follow()
        if not self.follower.state.live:
            log.warning("serve: %s has no live version yet. The server is ready once a run has made one.", self.name)
        work = {
            self.follower.follow: FOLLOW_SECONDS,
            self.follower.refresh_histories: HISTORY_SECONDS,
            self._report: PACK_SECONDS,
            self.recorder.write: WRITE_SECONDS,
        }
        ending = asyncio.Event()
        tasks = [asyncio.create_task(_repeat(function, seconds, ending)) for function, seconds in work.items()]
        yield
        ending.set()
        await asyncio.gather(*self._shadows, *tasks[2:])
        self.recorder.pack()
        self.recorder.write()

    def model(self, version: str = "") -> ServedModel:
        """By default the live one."""
        deployment = self.follower.deployment
        if deployment.live is None:
            raise HTTPException(503, f"No version of {self.name} is loaded.")
        named = {str(number): each for number, each in deployment.models.items()} | {"trial": deployment.tried}
        if model := deployment.live if version in ("", "live") else named.get(version):
            return model
        loaded = " and ".join(map(str, deployment.models))
        raise HTTPException(404, f"Version {version!r:.40} of {self.name} is not loaded. The server has {loaded}.")

    async def body(self, request: Request, json_bytes: int | None = None) -> tuple[dict[str, object], bytes]:
        """The JSON object, and the bytes after it."""
        content, most = bytearray(), self.options.max_body_mb * 2**20
        too_large = f"The request is over {self.options.max_body_mb:g} MiB. Send fewer rows at a time."
        if int(request.headers.get("content-length", 0)) > most:
            raise HTTPException(413, too_large)
        async for chunk in request.stream():
            content += chunk
            if len(content) > most:
                raise HTTPException(413, too_large)
        try:
            if isinstance(given := from_json(content[:json_bytes], cache_strings="keys"), dict):
                return given, bytes(content[json_bytes:]) if json_bytes else b""
        except ValueError as error:
            raise DataError(f"The request is not JSON: {error}.") from None
        raise DataError("The request has to be a JSON object.")

    def require_few(self, rows: int) -> None:
        if rows > self.options.max_rows:
            raise HTTPException(413, f"The request has {rows:,} rows, and the limit is {self.options.max_rows:,}.")

    async def answer(self, rows: Rows, version: str = "") -> Reply:
        """A request that names a version is no part of a trial."""
        self.require_few(count := row_count(rows))
        deployment, model = self.follower.deployment, self.model(version)
        keys = {each.name: checked(each, rows[each.name]) for each in self._keys if each.name in rows}
        trial, tried = (None, None) if version else (deployment.trial, deployment.tried)
        if trial and tried and trial.traffic:
            picked = self._picked(trial, keys, count)
            if _output_meaning(tried) != _output_meaning(model):
                picked = picked[:1] * count
            if any(picked) and (theirs := await self._try(tried, trial, _only(rows, picked), _only(keys, picked))):
                if all(picked):
                    return self._recorded([tried], theirs.answer.outputs, theirs)
                rest = [not each for each in picked]
                own = Scored(await model.score(_only(rows, rest)), _only(keys, rest), trial)
                return self._recorded([model, tried], _merged(own, theirs, picked), own, theirs)
        own = Scored(await model.score(rows), keys, trial)
        if trial and tried and not trial.traffic:
            self._shadows.add(task := asyncio.create_task(self._shadow(tried, trial, rows, keys)))
            task.add_done_callback(self._shadows.discard)
        return self._recorded([model], own.answer.outputs, own)

    def _recorded(self, models: list[ServedModel], outputs: dict[str, np.ndarray], *scored: Scored) -> Reply:
        self.recorder.scored += scored
        return Reply(outputs, models)

    def _picked(self, trial: Trial, keys: Rows, count: int) -> list[bool]:
        """The canary's rows. Every server picks the same keys, and a larger share keeps those of a smaller one."""
        if not self._steady_by or not keys.keys() >= set(self._steady_by):
            return [random.random() < trial.traffic] * count
        texts = (to_json([trial.version, *key]) for key in zip(*(keys[name] for name in self._steady_by), strict=True))
        return [int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) < trial.traffic * 2**64 for text in texts]

    async def _try(self, tried: ServedModel, trial: Trial, rows: Rows, keys: Rows) -> Scored | None:
        """No caller suffers from a version on trial: what that cannot score, the live one answers."""
        try:
            if len(self._shadows) <= self.options.max_queue:
                return Scored(await tried.score(rows), keys, trial, is_shadow=not trial.traffic)
        except Exception as error:
            log.debug("serve: Version %d could not score a request. %s", tried.version, error)
        self.recorder.failed.append((trial, row_count(rows)))
        return None

    async def _shadow(self, tried: ServedModel, trial: Trial, rows: Rows, keys: Rows) -> None:
        self.recorder.scored += filter(None, [await self._try(tried, trial, rows, keys)])

    def _report(self) -> None:
        self.recorder.pack()
        metrics.LIVE.set(live.version if (live := self.follower.deployment.live) else 0)
        metrics.PROBLEMS.set(len(self.problems))


def _only(rows: Rows, kept: list[bool]) -> Rows:
    return {name: list(compress(values, kept)) for name, values in rows.items()}


def _merged(own: Scored, theirs: Scored, picked: list[bool]) -> dict[str, np.ndarray]:
    """In the order of the request's rows."""
    order, outputs = np.argsort(np.argsort(picked, kind="stable")), theirs.answer.outputs
    return {name: np.concatenate([values, outputs[name]])[order] for name, values in own.answer.outputs.items()}


def _output_meaning(model: ServedModel) -> object:
    """Versions that differ in this cannot share one answer."""
    label = model.spec.label
    return label.task, label.names, label.classes, label.shape, label.quantiles


async def _repeat(function: Callable[[], None], seconds: float, ending: asyncio.Event) -> None:
    while not ending.is_set():
        try:
            await asyncio.to_thread(function)
        except Exception:
            log.exception("serve: Background work failed, and is tried again.")
        with suppress(TimeoutError):
            await asyncio.wait_for(ending.wait(), seconds)


def json_body(example: object) -> dict[str, object]:
    """For the OpenAPI docs of a route that reads its body itself."""
    return {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}, "example": example}}}}
