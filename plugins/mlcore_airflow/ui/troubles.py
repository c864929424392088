"""What needs a person, for a pipeline's line on the Models page."""

from collections.abc import Iterator
from typing import NamedTuple

from mlcore.report.standing import described
from mlcore_airflow.ui.catalog import Listing
from mlcore_airflow.ui.overview import Overview

_TONES = ("bad", "warn", "neutral", "plain", "good")
_OF_RUN = {
    "failed": ("bad", "Run failed"),
    "rejected": ("bad", "Model rejected"),
    "refused": ("bad", "Model refused"),
    "unanswered": ("warn", "Not approved"),
    "passed": ("warn", "Not served"),
    "approval": ("warn", "Needs approval"),
    "unfinished": ("plain", "Not finished"),
}


class Trouble(NamedTuple):
    tone: str
    words: str
    text: str

    @property
    def rank(self) -> int:
        return _TONES.index(self.tone)


def troubles_of(listing: Listing, overview: Overview) -> list[Trouble]:
    """All of them, the worst first, so that none hides another."""
    last = overview.last
    is_well = Trouble("good", "OK", f"{last.standing.headline}." if last else "No run yet.")
    return sorted(_found(listing, overview), key=lambda each: each.rank) or [is_well]


def _found(listing: Listing, overview: Overview) -> Iterator[Trouble]:
    standings, state, last = overview.standings, overview.state, overview.last
    for name in overview.targets_behind:
        yield Trouble("bad", "Target behind", f"{name} may still serve another version.")
    told = [each for each in overview.latest if each.is_night or (each is last and each.kind != "passed")]
    for each in (each for each in told if each.kind in _OF_RUN):
        facts = " ".join(each.standing.now or each.standing.then)
        yield Trouble(*_OF_RUN[each.kind], f"{each.date}: {each.standing.headline}. {facts}")
    stopped = [day for day in overview.scored[:1] if day.status == "stopped"]
    yield from (Trouble("bad", "Scoring stopped", f"{day.date}: {day.reason}") for day in stopped)
    for task, reason in last.other_failures.items() if last else ():
        if not any(reason in day.reason for day in stopped):
            yield Trouble("bad", "Task failed", f"{task}: {reason}")
    yield from (Trouble("bad", "Model alert", alert.message) for alert in overview.alerts)
    for run in listing.runs:
        if run.awaits_approval and run not in (each.dag_run for each in told):
            yield Trouble("warn", "Needs approval", f"The model of the run {run.run_id} needs a decision.")
    if state.live is None:
        yield Trouble("plain", "No live model", "Nothing is served.")
    elif (
        (change := state.last_change_entry) and change.withdrawn and (event := standings.last(state.live, "went live"))
    ):
        yield Trouble("warn", "Rolled back", described(event))
    if listing.paused:
        yield Trouble("warn", "Paused", "No run starts until the DAG is unpaused.")
    if state.pin:
        yield Trouble("warn", "Pinned", standings.pin)
    if state.trial:
        yield Trouble("neutral", "Trial running", f"{state.trial}.")
