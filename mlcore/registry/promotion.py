"""What a verdict, a rollback or the undoing of one has to tell the log. Nothing here reads or writes."""

import datetime as dt
from typing import Any

from mlcore.errors import ConfigError
from mlcore.records.registry import Answer, LogEntry, Version
from mlcore.registry.state import State

_FILE_FIELDS = ("model", "held_out", "trained_rows", "created", "run")


def reason_not_to_serve(state: State, version: Version, promote: bool, withheld: str | None = None) -> str | None:
    """Why `version` cannot go live now, or None if it can."""
    number, live = version.number, state.live
    if number not in state.was_live and (original := state.withdrawn_as(version)):
        but = ", apart from its refit," if version.held_out and version.identity not in state.withdrawn_models else ""
        return (
            f"Not served: this is{but} the same model as version {original}, which a rollback withdrew. "
            "To train another, change the data or a setting such as `train.seed`."
        )
    if number in state.withdrawn:
        return "A rollback withdrew this version. Only `mlcore undo-rollback` brings it back."
    if number == live:
        return "This version is live already."
    if not version.passed:
        return "This version has been live, so it keeps its status." if number in state.was_live else "Not served."
    if not state.may_go_live(version.date):
        return "Not served: a version of a later date has been live."
    if not promote:
        return "Not served: this run may not promote."
    if live is not None and live > number:
        return f"Not served: version {live} is live and has a higher number. Use `mlcore rollback --to {number}`."
    if pin := state.pin:
        why = pin.reason.rstrip(".")
        return f"Not served: {pin.by} pinned the live version on {pin.time:%Y-%m-%d}: {why}. `mlcore unpin` ends that."
    return None if withheld is None else f"Not served: {withheld}"


def entry_for(
    state: State, version: Version, goes_live: bool, planned: dt.datetime, answer: Answer | None
) -> LogEntry | None:
    """What to append for this verdict, or None if the log knows all that matters."""
    number = version.number
    known = state.versions.get(number)
    new_answer = answer and all(entry.answer != answer for entry in state.history)
    if number in state.withdrawn:
        return None
    if known and number in state.was_live:
        # Its verdict is settled. Only its files can be new, and a refit is no stand-in for a held-out model.
        has_new_files = known.model != version.model and bool(known.held_out) == bool(version.held_out)
        if not has_new_files and number not in state.removed:
            return None
        version = known.model_copy(update={name: getattr(version, name) for name in _FILE_FIELDS})
    elif known and not (goes_live or new_answer or number in state.removed) and _standing(known) == _standing(version):
        return None
    live = number if goes_live else None
    now = dt.datetime.now(dt.UTC)
    return LogEntry(time=now, run=version.run, planned=planned, recorded=version, live=live, answer=answer)


def _standing(version: Version) -> tuple[bool, bool, bool, str]:
    return version.passed, version.gate_skipped, version.forced, version.model


def rollback_fields(state: State, to: int | None) -> dict[str, Any]:
    """The fields of the entry that makes `to`, or else the fallback, live."""
    target = _rollback_target(state, to)
    # Removed versions too: a rerun could restore one, and it would then be the highest.
    above = sorted(number for number in state.was_live - state.withdrawn if number > target)
    return {"live": target, "withdrawn": above}


def undo_fields(state: State) -> dict[str, Any]:
    """The fields of the entry that takes back the newest rollback which still stands."""
    if not state.rollbacks:
        raise ConfigError("There is no rollback to undo.")
    restored = state.rollbacks[-1].entry.withdrawn
    newest = max(restored)
    if state.live is not None and state.live > newest:
        return {"restored": restored}
    if newest in state.removed:
        raise ConfigError(
            f"Retention has removed version {newest}, so the rollback stands. "
            f"To train another, use `mlcore run --date {state.versions[newest].date}` with a new `train.seed`."
        )
    return {"restored": restored, "live": newest}


def _rollback_target(state: State, to: int | None) -> int:
    if state.live is None:
        raise ConfigError("No version is live, so there is nothing to roll back.")
    target = state.fallback if to is None else to
    if target is None:
        raise ConfigError(
            f"Version {state.live} is the only one served, and a rollback would leave none. "
            "Name an earlier passing version with --to; `mlcore versions` lists them."
        )
    if target not in state.versions:
        raise ConfigError(f"There is no version {target}. `mlcore versions` lists them.")
    status = "removed by retention" if target in state.removed else state.status(target)
    if status != "passed":
        raise ConfigError(f"Version {target} was {status}. Choose one that `mlcore versions` lists as passed.")
    if target > state.live:
        raise ConfigError(
            f"Version {target} is newer than the live version {state.live}. "
            f"To have it judged and served, use `mlcore run --date {state.versions[target].date}`."
        )
    return target
