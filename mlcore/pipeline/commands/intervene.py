"""What a person decides: a promotion, a rollback, the undoing of one, a pin, and the acceptance of a stopped day."""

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
from mlcore.registry.promotion import promotion_fields, rollback_fields, undo_fields
from mlcore.registry.state import State
from mlcore.registry.targets.serving_folder import MARKER, in_serving, model_location
from mlcore.serving.score_log import ScoredDays
from mlcore.storage.workspace import Workspace
from mlcore.validation.acceptances import Acceptance, accept


class Promoted(Record):
    live: int
    trial: int | None = None
    """The version that is on trial."""
    traffic: float | None = None
    changed: bool


def promote(
    config: Pipeline,
    version: int,
    *,
    reason: str,
    traffic: float | None = None,
    shadow: bool = False,
    by: str | None = None,
) -> Promoted:
    """Make a passing version live or, with `traffic` or `shadow`, have `mlcore serve` try it beside the live one."""
    if not reason.strip():
        raise ConfigError("A promotion needs a reason, which the version's history will show. Give one.")
    if traffic is not None and (shadow or not 0 < traffic < 1):
        raise ConfigError("Give --traffic a share between 0 and 1, such as 0.1, or give --shadow, but not both.")
    registry = Registry(Workspace.of(config))
    entry = _record(registry, lambda now: promotion_fields(now, version, 0 if shadow else traffic), reason, by)
    align_targets(config, registry, ["reports"] if shadow or traffic else None)
    state = registry.state()
    running = {"trial": state.trial.version, "traffic": state.trial.traffic} if state.trial else {}
    return Promoted.model_validate({"live": state.live, "changed": entry is not None, **running})


class RolledBack(Record):
    live: int
    withdrawn: list[int]
    restored: list[int] = []
    ended_trial: bool = False
    resumed: bool = False
    """Whether this only finished what an earlier call had recorded."""


def rollback(config: Pipeline, to: int | None = None, *, reason: str = "", by: str | None = None) -> RolledBack:
    """Make `to`, or else the fallback, live, and withdraw the versions served since. It ends a trial first."""
    registry = Registry(Workspace.of(config))
    state, present = registry.state(), in_serving(registry.workspace)
    last = state.last_change_entry
    # Repeating an interrupted rollback finishes it, and must not go one version further.
    if last and last.withdrawn and not state.trial and to in (None, state.live):
        lingers = any(number in present for number in last.withdrawn)
        if lingers or targets_behind(config, registry, state):
            return _aligned(config, registry, last, resumed=True)
    return _aligned(config, registry, _record(registry, lambda now: rollback_fields(now, to), reason, by))


def undo_rollback(config: Pipeline, to: int | None = None, *, reason: str, by: str | None = None) -> RolledBack:
    """Give back what the newest rollback withdrew. It goes live again, unless a later version has since.

    With `to`, the version that this is expected to serve, a repeated call undoes no earlier rollback.
    """
    registry = Registry(Workspace.of(config))
    state = registry.state()
    last = state.last_change_entry
    if last and last.restored and targets_behind(config, registry, state):
        return _aligned(config, registry, last, resumed=True)
    if not reason.strip():
        raise ConfigError("Undoing a rollback needs a reason, for whoever made it. Give one.")
    return _aligned(config, registry, _record(registry, lambda now: undo_fields(now, to), reason, by))


def _record(
    registry: Registry, fields_for: Callable[[State], dict[str, Any]], reason: str, by: str | None
) -> LogEntry | None:
    def decide(state: State) -> LogEntry | None:
        if not (fields := fields_for(state)):
            return None
        entry = LogEntry(time=dt.datetime.now(dt.UTC), by=by or user_name(), reason=reason, **fields)
        if number := entry.live or entry.tried:
            model = model_location(registry.workspace, state.versions[number])
            if not (model / MARKER).exists():
                raise ConfigError(f"The model of version {number} is gone from {model}. Choose another version.")
        return entry

    return registry.change(decide)[1]


def _aligned(config: Pipeline, registry: Registry, entry: LogEntry | None, resumed: bool = False) -> RolledBack:
    align_targets(config, registry)
    withdrawn, restored, ended = (entry.withdrawn, entry.restored, entry.ends_trial) if entry else ([], [], False)
    live = registry.state().served[0]
    return RolledBack(live=live, withdrawn=withdrawn, restored=restored, ended_trial=ended, resumed=resumed)


class Pinned(Record):
    live: int
    pinned: bool
    changed: bool


def pin(config: Pipeline, *, reason: str, by: str | None = None) -> Pinned:
    """Runs go on recording versions, and none goes live. A promotion or a rollback takes the pin along."""
    if not reason.strip():
        raise ConfigError("A pin needs a reason, which every run that it holds back will show. Give one.")
    return _set_pin(config, True, reason, by)


def unpin(config: Pipeline, *, reason: str = "", by: str | None = None) -> Pinned:
    """The live version stays until the next run that passes the gate."""
    return _set_pin(config, False, reason, by)


def _set_pin(config: Pipeline, pinned: bool, reason: str, by: str | None) -> Pinned:
    def fields_for(state: State) -> dict[str, Any]:
        if state.live is None:
            raise ConfigError("No version is live, so none can be pinned. `mlcore run` makes one.")
        unchanged = bool(state.pin and state.pin.reason == reason) if pinned else state.pin is None
        return {} if unchanged else {"pinned": pinned}

    registry = Registry(Workspace.of(config))
    entry = _record(registry, fields_for, reason, by)
    align_targets(config, registry, ["reports"])
    return Pinned(live=registry.state().served[0], pinned=pinned, changed=entry is not None)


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
