"""Keeps the versions that the registry names loaded. Whatever goes wrong, the one that was answering goes on."""

import gc
import logging
import time
from dataclasses import dataclass, replace

from mlcore.config import Pipeline
from mlcore.errors import MlcoreError, StorageError
from mlcore.registry.log import Registry
from mlcore.registry.state import State, Trial
from mlcore.serving.model_choice import choose_model
from mlcore.serving.server import Options
from mlcore.serving.server.model import ServedModel
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)

_RETRY_SECONDS = 8
_SLOW_SECONDS = 5


@dataclass(frozen=True)
class Deployment:
    """It is replaced whole, so that a request sees one state of the registry."""

    live: ServedModel | None = None
    tried: ServedModel | None = None
    trial: Trial | None = None

    @property
    def models(self) -> dict[int, ServedModel]:
        return {each.version: each for each in (self.live, self.tried) if each}


class Follower:
    def __init__(self, config: Pipeline, options: Options) -> None:
        self._config, self._options, self._registry = config, options, Registry(Workspace.of(config))
        self.state, self.deployment = State(), Deployment()
        self.failures: dict[int, str] = {}
        """By version, why it is not loaded."""
        self._retry_at, self._has_garbage = 0.0, False
        self._unread: str | None = None
        self._reading_since: float | None = None

    @property
    def problems(self) -> list[str]:
        # A bucket's client tries for minutes before it gives up.
        is_slow = time.monotonic() - (self._reading_since or time.monotonic()) > _SLOW_SECONDS
        histories = [each.problem for model in self.deployment.models.values() for each in model.histories]
        unread = self._unread or ("The store does not answer." if is_slow else None)
        return list(dict.fromkeys(filter(None, [unread, *self.failures.values(), *histories])))

    def follow(self) -> None:
        if self._has_garbage:
            # Only this frees a model that was replaced. Its last requests have ended since the last call.
            gc.collect()
        self._has_garbage = self._has_changed() or bool(self.failures and time.monotonic() >= self._retry_at)
        if self._has_garbage:
            self._deploy()
            self._retry_at = time.monotonic() + _RETRY_SECONDS

    def refresh_histories(self, model: ServedModel | None = None) -> None:
        for each in [model] if model else self.deployment.models.values():
            for history in each.histories:
                history.refresh(max(version.date for version in self.state.versions.values()))

    def _has_changed(self) -> bool:
        self._reading_since, before = time.monotonic(), self.state
        try:
            if self._registry.length() != len(before.history):
                state = self._registry.state()
                if before.live and not state.live:
                    raise StorageError("It has no live version any more. Check that the store is mounted.")
                self.state = state
            self._unread = None
        except Exception as error:
            self._unread = _reported("The registry cannot be read.", error, self._unread)
        self._reading_since = None
        return self.state is not before

    def _deploy(self) -> None:
        state, trial, old, failures = self.state, self.state.trial, self.deployment, {}

        def loaded(number: int) -> ServedModel | None:
            try:
                return old.models.get(number) or self._load(number)
            except Exception as error:
                failures[number] = _reported(f"Version {number} cannot be loaded.", error, self.failures.get(number))
                return None

        if not (trial and trial.version in old.models):
            # A trial that was called off does not wait for another model to load.
            self.deployment = Deployment(old.live)
        if state.live and (live := loaded(state.live)) and live is not old.live:
            self.deployment = replace(self.deployment, live=live)
            log.info("serve: Version %d answers.", live.version)
        if trial and trial != old.trial and (tried := loaded(trial.version)):
            self.deployment = Deployment(self.deployment.live, tried, trial)
            log.info("serve: %s.", trial)
        self.failures = failures

    def _load(self, number: int) -> ServedModel:
        model = ServedModel(self._config, choose_model(self._config, number), self._options)
        self.refresh_histories(model)
        return model


def _reported(problem: str, error: Exception, before: str | None) -> str:
    """For the status, which a caller may read. Only mlcore's own messages are known to hold no trace or secret."""
    text = f"{problem} {error if isinstance(error, MlcoreError) else f'The log has the {type(error).__name__}.'}"
    if text != before:
        log.warning("serve: %s %s", problem, error)
    return text
