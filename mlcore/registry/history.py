"""What has happened to each version, read from the log. Nothing here reads or writes."""

import datetime as dt
from collections.abc import Iterator
from typing import Literal

from mlcore.records.base import Record
from mlcore.records.registry import LogEntry, Status
from mlcore.registry.state import State

Kind = Literal[
    "passed",
    "rejected",
    "approved",
    "not approved",
    "went live",
    "superseded",
    "withdrawn",
    "restored",
    "pinned",
    "unpinned",
    "trial began",
    "trial ended",
    "removed",
]


class Event(Record):
    version: int
    kind: Kind
    time: dt.datetime
    by: str | None = None
    """The person who did it. None for a run, for retention, and for a rollback whose author was not recorded."""
    reason: str = ""
    run: str | None = None
    """The folder of the plan that did it, relative to the pipeline's folder."""


def present_status(state: State, number: int) -> Status | Literal["superseded"]:
    """Like `State.status`, and it tells a version that has been replaced from one that was never served."""
    status = state.status(number)
    return "superseded" if status == "passed" and number in state.was_live else status


def history_of(state: State, number: int) -> list[Event]:
    return [event for event in events_of(state) if event.version == number]


def events_of(state: State) -> list[Event]:
    """Of all versions, oldest first. Each `went live` holds until the next."""
    replayed = State()
    return [event for entry in state.history for event in _apply(replayed, entry)]


def _apply(state: State, entry: LogEntry) -> Iterator[Event]:
    def event(number: int, kind: Kind, reason: str = entry.reason) -> Event:
        return Event(version=number, kind=kind, time=entry.time, by=entry.by, reason=reason, run=entry.run)

    live, withdrawn, trial = state.live, set(state.withdrawn), state.trial
    state.add(entry)
    if version := entry.recorded:
        yield event(version.number, "passed" if version.passed else "rejected", version.reason)
        if answer := entry.answer:
            kind: Kind = "approved" if answer.approved else "not approved"
            yield event(version.number, kind, answer.reason).model_copy(update={"by": answer.by, "time": answer.time})
    yield from (event(number, "withdrawn") for number in sorted(state.withdrawn - withdrawn))
    yield from (event(number, "restored") for number in sorted(withdrawn - state.withdrawn))
    if trial and trial != state.trial:
        yield event(trial.version, "trial ended")
    if entry.tried:
        yield event(entry.tried, "trial began", f"{state.trial}. {entry.reason}")
    if state.live and state.live != live:
        if live and live not in state.withdrawn:
            yield event(live, "superseded", f"Version {state.live} went live.")
        yield event(state.live, "went live")
    if state.live and entry.pinned is not None:
        yield event(state.live, "pinned" if entry.pinned else "unpinned")
    yield from (event(number, "removed") for number in entry.removed)
