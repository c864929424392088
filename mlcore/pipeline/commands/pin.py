"""Keeps runs from replacing the live version, and lets them again."""

import datetime as dt

from mlcore.config import Pipeline
from mlcore.environment import user_name
from mlcore.errors import ConfigError
from mlcore.pipeline.targets import align_targets
from mlcore.records.base import Record
from mlcore.records.registry import LogEntry
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.storage.workspace import Workspace


class Pinned(Record):
    live: int
    pinned: bool
    changed: bool


def pin(config: Pipeline, *, reason: str, by: str | None = None) -> Pinned:
    """Runs go on recording versions, and none goes live. A rollback moves the pin to the version that it serves."""
    if not reason.strip():
        raise ConfigError("A pin needs a reason, which every run that it holds back will show. Give one.")
    return _set(config, True, reason, by)


def unpin(config: Pipeline, *, reason: str = "", by: str | None = None) -> Pinned:
    """The live version stays until the next run that passes the gate."""
    return _set(config, False, reason, by)


def _set(config: Pipeline, pinned: bool, reason: str, by: str | None) -> Pinned:
    def decide(state: State) -> LogEntry | None:
        if state.live is None:
            raise ConfigError("No version is live, so none can be pinned. `mlcore run` makes one.")
        unchanged = bool(state.pin and state.pin.reason == reason) if pinned else state.pin is None
        now = dt.datetime.now(dt.UTC)
        return None if unchanged else LogEntry(time=now, pinned=pinned, by=by or user_name(), reason=reason)

    state, entry = Registry(Workspace.of(config)).change(decide)
    align_targets(config, Registry(Workspace.of(config)), ["reports"])
    return Pinned(live=state.served[0], pinned=pinned, changed=entry is not None)
