"""What a verdict, a promotion, a rollback or the undoing of one has to tell the log. Nothing here reads or writes."""

import datetime as dt
from itertools import takewhile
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
    if number in state.was_live:
        return f"Not served: version {live} was promoted in its place. `mlcore promote` serves it again."
    hold = reason_to_hold_runs(state) or withheld
    return None if hold is None else f"Not served: {hold}"


def reason_to_hold_runs(state: State) -> str | None:
    """Why no run's model goes live at present."""
    if trial := state.trial:
        return f"version {trial.version} is on trial. `mlcore promote` or `mlcore rollback` ends that."
    if pin := state.pin:
        why = pin.reason.rstrip(".")
        return f"{pin.by} pinned the live version on {pin.time:%Y-%m-%d}: {why}. `mlcore unpin` ends that."
    return None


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


def promotion_fields(state: State, number: int, traffic: float | None = None) -> dict[str, Any]:
    """The fields of the entry that makes a version live or, with `traffic`, begins its trial. Empty if that holds."""
    if traffic is None and number == state.live:
        return {}
    _require_passed(state, number)
    if traffic is None:
        return {"live": number}
    if state.live is None:
        raise ConfigError(f"No version is live to try {number} against. Promote it without --traffic and --shadow.")
    is_running = state.trial and (state.trial.version, state.trial.traffic) == (number, traffic)
    return {} if is_running else {"tried": number, "traffic": traffic}


def rollback_fields(state: State, to: int | None) -> dict[str, Any]:
    """The fields of the entry that makes `to`, or else the fallback, live. Without `to`, a trial is all that ends."""
    ending = {"ends_trial": True} if state.trial else {}
    if (to and to == state.live) or (ending and to is None):
        return ending
    target = _rollback_target(state, to)
    # Removed versions too: a rerun could restore one, and it would then be the fallback.
    since = takewhile(lambda number: number != target, state.by_recency)
    taken = {number for number in since if number > target or number == state.live} - state.withdrawn
    return {"live": target, "withdrawn": sorted(taken), **ending}


def undo_fields(state: State, to: int | None = None) -> dict[str, Any]:
    """The fields of the entry that takes back the newest rollback which still stands. Empty once `to` is live."""
    if to and to == state.live:
        return {}
    if not state.rollbacks:
        raise ConfigError("There is no rollback to undo.")
    entry, replaced = state.rollbacks[-1].entry, state.rollbacks[-1].replaced
    if state.live is not None and state.live != entry.live:
        return {"restored": entry.withdrawn}
    if replaced in state.removed:
        raise ConfigError(
            f"Retention has removed version {replaced}, so the rollback stands. "
            f"To train another, use `mlcore run --date {state.versions[replaced].date}` with a new `train.seed`."
        )
    return {"restored": entry.withdrawn, "live": replaced}


def _rollback_target(state: State, to: int | None) -> int:
    if state.live is None:
        raise ConfigError("No version is live, so there is nothing to roll back.")
    target = state.fallback if to is None else to
    if target is None:
        raise ConfigError(
            f"Version {state.live} is the only one served, and a rollback would leave none. "
            "Name an earlier passing version with --to; `mlcore versions` lists them."
        )
    _require_passed(state, target)
    if target > state.live and target != state.fallback:
        raise ConfigError(
            f"Version {target} is newer than the live version {state.live}. Use `mlcore promote --version {target}`."
        )
    return target


def _require_passed(state: State, number: int) -> None:
    if number not in state.versions:
        raise ConfigError(f"There is no version {number}. `mlcore versions` lists them.")
    status = "removed by retention" if number in state.removed else state.status(number)
    if status != "passed":
        undo = " `mlcore undo-rollback` gives back what the last rollback withdrew." if status == "withdrawn" else ""
        verb = "is" if status == "live" else "was"
        raise ConfigError(f"Version {number} {verb} {status}. Choose one that `mlcore versions` lists as passed.{undo}")
