"""What a person decides: a rollback, the undoing of one, a pin, and the acceptance of a day that was stopped."""

import datetime as dt
from collections.abc import Callable
from typing import Any

from mlcore.config import Pipeline
from mlcore.data.sources.partitions import partitions_on
from mlcore.environment import user_name
from mlcore.errors import ConfigError, MissingDataError
from mlcore.pipeline.stages.plan import resolve_date
from mlcore.pipeline.targets import align_targets, targets_behind
from mlcore.records.base import Record
from mlcore.records.data import Partition
from mlcore.records.registry import LogEntry
from mlcore.registry.log import Registry
from mlcore.registry.promotion import rollback_fields, undo_fields
from mlcore.registry.state import State
from mlcore.registry.targets.serving_folder import MARKER, in_serving, model_location
from mlcore.serving.score_log import ScoredDays
from mlcore.storage.workspace import Workspace
from mlcore.validation.acceptances import Acceptance, accept


class RolledBack(Record):
    live: int
    withdrawn: list[int]
    restored: list[int] = []
    resumed: bool = False
    """Whether this only finished what an earlier call had recorded."""


def rollback(config: Pipeline, to: int | None = None, *, reason: str = "", by: str | None = None) -> RolledBack:
    """Make `to`, or else the fallback, live, and withdraw every served version above it."""
    registry = Registry(Workspace.of(config))
    state, present = registry.state(), in_serving(registry.workspace)
    last = state.last_change_entry
    # Repeating an interrupted rollback finishes it, and must not go one version further.
    if last and last.withdrawn and to in (None, state.live):
        lingers = any(number in present for number in last.withdrawn)
        if lingers or targets_behind(config, registry, state):
            return _aligned(config, registry, last, resumed=True)
    return _record_rollback(config, lambda now: {} if to and to == now.live else rollback_fields(now, to), reason, by)


def undo_rollback(config: Pipeline, *, reason: str, by: str | None = None) -> RolledBack:
    """Give back what the newest rollback withdrew. It goes live again, unless a later version has since."""
    registry = Registry(Workspace.of(config))
    state = registry.state()
    last = state.last_change_entry
    if last and last.restored and targets_behind(config, registry, state):
        return _aligned(config, registry, last, resumed=True)
    if not reason.strip():
        raise ConfigError("Undoing a rollback needs a reason, for whoever made it. Give one.")
    return _record_rollback(config, undo_fields, reason, by)


def _record_rollback(
    config: Pipeline, fields_for: Callable[[State], dict[str, Any]], reason: str, by: str | None
) -> RolledBack:
    registry = Registry(Workspace.of(config))

    def decide(state: State) -> LogEntry | None:
        if not (fields := fields_for(state)):
            return None
        entry = LogEntry(time=dt.datetime.now(dt.UTC), by=by or user_name(), reason=reason, **fields)
        if entry.live:
            model = model_location(registry.workspace, state.versions[entry.live])
            if not (model / MARKER).exists():
                raise ConfigError(f"The model of version {entry.live} is gone from {model}. Choose another version.")
        return entry

    return _aligned(config, registry, registry.change(decide)[1])


def _aligned(config: Pipeline, registry: Registry, entry: LogEntry | None, resumed: bool = False) -> RolledBack:
    align_targets(config, registry)
    withdrawn, restored = (entry.withdrawn, entry.restored) if entry else ([], [])
    return RolledBack(live=registry.state().served[0], withdrawn=withdrawn, restored=restored, resumed=resumed)


class Pinned(Record):
    live: int
    pinned: bool
    changed: bool


def pin(config: Pipeline, *, reason: str, by: str | None = None) -> Pinned:
    """Runs go on recording versions, and none goes live. A rollback moves the pin to the version that it serves."""
    if not reason.strip():
        raise ConfigError("A pin needs a reason, which every run that it holds back will show. Give one.")
    return _set_pin(config, True, reason, by)


def unpin(config: Pipeline, *, reason: str = "", by: str | None = None) -> Pinned:
    """The live version stays until the next run that passes the gate."""
    return _set_pin(config, False, reason, by)


def _set_pin(config: Pipeline, pinned: bool, reason: str, by: str | None) -> Pinned:
    def decide(state: State) -> LogEntry | None:
        if state.live is None:
            raise ConfigError("No version is live, so none can be pinned. `mlcore run` makes one.")
        unchanged = bool(state.pin and state.pin.reason == reason) if pinned else state.pin is None
        now = dt.datetime.now(dt.UTC)
        return None if unchanged else LogEntry(time=now, pinned=pinned, by=by or user_name(), reason=reason)

    registry = Registry(Workspace.of(config))
    state, entry = registry.change(decide)
    align_targets(config, registry, ["reports"])
    return Pinned(live=state.served[0], pinned=pinned, changed=entry is not None)


def accept_day(config: Pipeline, date: dt.date | str, *, reason: str = "", by: str | None = None) -> Acceptance:
    """Accept the day's rows as they are now. Runs that are planned afterwards use them."""
    day, by = resolve_date(config, date), by or user_name()
    accepted = accept_scored_rows(config, day, by, reason)
    try:
        accepted += [accept(Workspace.of(config), each, by, reason) for each in partitions_on(config, day)]
    except MissingDataError:
        # The rows of a morning are built from the events before it, and the day itself may have none yet.
        if not accepted:
            raise
    if not accepted:
        raise ConfigError(
            "The data does not come by day, so there is no day to accept. "
            "Change the schema or the limits under `validate`."
        )
    return accepted[0]


def accept_scored_rows(config: Pipeline, day: dt.date, by: str, reason: str) -> list[Acceptance]:
    """The day's rows as they were last validated for scoring, if they were."""
    rows = Partition.read_if_present(ScoredDays(Workspace.of(config)).checked_rows(day))
    return [accept(Workspace.of(config), rows, by, reason)] if rows else []
