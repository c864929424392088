"""What has happened to each version, read from the log. Nothing here reads or writes."""

import datetime as dt
from collections.abc import Iterator
from typing import Any, Literal

from mlcore.records.base import Record
from mlcore.records.registry import Answer, LogEntry, Status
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
_OF_ENTRY = {"time", "by", "reason", "run"}
_DEEDS = {"went live": "Made live", "superseded": "Replaced", "not approved": "Refused", "trial began": "Trial begun"}


class Event(Record):
    version: int
    kind: Kind
    time: dt.datetime
    by: str | None = None
    """The person who did it. None for a run, for retention, and for a rollback whose author was not recorded."""
    reason: str = ""
    run: str | None = None
    """The folder of the plan that did it, relative to the pipeline's folder."""
    cause: str = ""
    """What `reason` was given for, where that is not this event."""

    @property
    def title(self) -> str:
        if self.by is None:
            return "Not approved in time" if self.kind == "not approved" else self.kind.capitalize()
        return f"{_DEEDS.get(self.kind, self.kind.capitalize())} by {self.by}"

    @property
    def explanation(self) -> str:
        text = ": ".join(filter(None, (self.cause, self.reason.rstrip("."))))
        return text and f"{text}."


def present_status(state: State, number: int) -> Status | Literal["superseded"]:
    """Like `State.status`, and it tells a version that has been replaced from one that was never served."""
    status = state.status(number)
    return "superseded" if status == "passed" and number in state.was_live else status


def history_of(state: State, number: int) -> list[Event]:
    return [event for event in events_of(state) if event.version == number]


def answer_event(number: int, answer: Answer, run: str | None = None) -> Event:
    kind: Kind = "approved" if answer.approved else "not approved"
    return Event(version=number, kind=kind, time=answer.time, by=answer.by, reason=answer.reason, run=run)


def events_of(state: State) -> list[Event]:
    """Of all versions, oldest first. Each `went live` holds until the next."""
    replayed = State()
    return [event for entry in state.history for event in _apply(replayed, entry)]


def _apply(state: State, entry: LogEntry) -> Iterator[Event]:
    def event(number: int, kind: Kind, **differing: Any) -> Event:
        return Event(version=number, kind=kind, **{**entry.model_dump(include=_OF_ENTRY), **differing})

    live, withdrawn, trial = state.live, set(state.withdrawn), state.trial
    state.add(entry)
    if version := entry.recorded:
        # The verdict was known when the approver answered, which is before the run wrote either to the log.
        judged = min(entry.time, entry.answer.time) if entry.answer else entry.time
        yield event(version.number, "passed" if version.passed else "rejected", reason=version.reason, time=judged)
        if entry.answer:
            yield answer_event(version.number, entry.answer, entry.run)
    yield from (event(number, "withdrawn") for number in sorted(state.withdrawn - withdrawn))
    yield from (event(number, "restored") for number in sorted(withdrawn - state.withdrawn))
    if trial and trial != state.trial:
        yield event(trial.version, "trial ended")
    if entry.tried:
        yield event(entry.tried, "trial began", reason=f"{state.trial}. {entry.reason}")
    if state.live and state.live != live:
        if live and live not in state.withdrawn:
            yield event(live, "superseded", reason=f"Version {state.live} went live.")
        cause = f"Version {live} was rolled back" if entry.withdrawn else "A rollback was undone" * bool(entry.restored)
        yield event(state.live, "went live", cause=cause)
        if pin := state.pin:
            cause = f"The pin of {pin.by} came along from version {live}"
            yield event(state.live, "pinned", by=None, reason=pin.reason, cause=cause)
    if state.live and entry.pinned is not None:
        yield event(state.live, "pinned" if entry.pinned else "unpinned")
    yield from (event(number, "removed") for number in entry.removed)
