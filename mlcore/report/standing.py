"""What every page says of a version or a run: reports, model cards, the Models page and a request for approval.

What holds now is derived from the registry's present state. A stored sentence appears only as a fact about its time.
"""

import datetime as dt
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from mlcore.evaluation.wording import moment
from mlcore.records.evaluation import Evaluation
from mlcore.records.run import Failure, RunResult
from mlcore.registry.history import Event, answer_event, events_of, present_status
from mlcore.registry.promotion import reason_not_to_serve, reason_to_hold_runs
from mlcore.registry.state import State
from mlcore.runs.run import Run
from mlcore.validation.acceptances import Acceptance, acceptances_on, accepted_in
from mlcore.validation.summary import validation_summary

_MOST_TOLD = 3


class Wording(NamedTuple):
    label: str
    tone: str
    predicate: str = ""
    """Of a version, to follow its name."""
    events: tuple[str, ...] = ()
    """The last of these gave the version its status."""


STATUSES = {
    "live": Wording("Live", "good", "is live", ("went live",)),
    "trial": Wording("On trial", "neutral", "is on trial", ("trial began",)),
    "superseded": Wording("Replaced", "plain", "was live and has been replaced", ("superseded", "restored")),
    "passed": Wording("Recorded", "neutral", "is recorded and not served", ("trial ended",)),
    "refused": Wording("Refused", "bad", "was refused and is not served", ("not approved",)),
    "unanswered": Wording("Not approved", "warn", "was not approved in time", ("not approved",)),
    "rejected": Wording("Rejected", "bad", "was rejected"),
    "withdrawn": Wording("Rolled back", "bad", "was withdrawn and is not served", ("withdrawn",)),
    "skipped": Wording("Skipped", "plain"),
    "failed": Wording("Failed", "bad"),
    "approval": Wording("Needs approval", "warn"),
    "unfinished": Wording("Unfinished", "plain"),
}


@dataclass(frozen=True)
class Standing:
    status: str
    headline: str
    now: list[str] = field(default_factory=list)
    """What holds, and the next step."""
    then: list[str] = field(default_factory=list)
    """What a run did at the time."""


class Standings:
    """As of one state of the registry."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._events: dict[int, list[Event]] = defaultdict(list)
        for event in events_of(state):
            self._events[event.version].append(event)

    def history(self, number: int) -> list[Event]:
        """By the clock. An approval is given before its run writes to the log, so the log's order may differ."""
        return sorted(self._events[number], key=lambda event: event.time)

    def last(self, number: int, *kinds: str) -> Event | None:
        return next((event for event in reversed(self._events[number]) if event.kind in kinds), None)

    @property
    def pin(self) -> str:
        """The one that stands, whichever version it was put on."""
        pin = self.state.pin
        return f"Pinned by {pin.by} on {moment(pin.time)}. {pin.reason.rstrip('.')}." if pin else ""

    def status(self, number: int) -> str:
        status, trial = present_status(self.state, number), self.state.trial
        if trial and trial.version == number:
            return "trial"
        answer = self.last(number, "approved", "not approved")
        if status == "passed" and answer and answer.kind == "not approved":
            return "refused" if answer.by else "unanswered"
        return status

    def of_version(self, number: int) -> Standing:
        state, status = self.state, self.status(number)
        is_pinned, wording = state.is_pinned(number), STATUSES[status]
        event = self.last(number, *wording.events)
        now = [described(event)] if event else []
        now += [self.pin] if is_pinned else []
        if number in state.removed:
            now.append("Retention has removed its files.")
        elif status == "trial":
            now.append("No run goes live until it is promoted, or a rollback ends the trial.")
        elif status != "rejected" and number not in state.was_live:
            obstacle = reason_not_to_serve(state, state.versions[number], promote=True)
            now.append(obstacle or "To serve it, promote it or run its day again.")
        return Standing(status, f"Version {number} {wording.predicate}{' and pinned' * is_pinned}", now)

    def of_run(self, run: Run, result: RunResult | None) -> Standing:
        """`result` may be one that is not stored yet."""
        if failure := run.failure():
            return self._of_failure(run, failure)
        if result is None:
            return self._of_unpublished(run)
        if result.status == "skipped":
            return Standing("skipped", "No training was needed", then=[result.reason])
        if (version := self.state.versions.get(result.version)) is None:
            return Standing(result.status, f"Version {result.version} was {result.status}", then=[result.reason])
        standing = self.of_version(version.number)
        # Each run of the same model has a verdict of its own, and the registry keeps one.
        is_own = version.outputs["evaluate"] == result.evaluation
        evaluated = None if is_own else run.workspace.outputs("evaluate", Evaluation).find(result.evaluation)
        verdict = evaluated.value.reason if evaluated else version.reason
        then = [f"This run {_deed(run, result)}. {verdict}", *_answer(run)]
        return Standing(standing.status, standing.headline, standing.now, [x for x in then if x not in standing.now])

    def for_approver(self, date: dt.date) -> list[str]:
        """What to know before approving a model of this date: what would hold it back, and who refused one like it."""
        hold, live = reason_to_hold_runs(self.state), self.state.live or 0
        refusals = [
            f"Version {number}: {described(event)}"
            for number, version in sorted(self.state.versions.items())
            if (version.date == date or number > live) and (event := self.last(number, "not approved")) and event.by
        ]
        return [*([f"An approval will only record the model: {hold}"] if hold else []), *refusals[-_MOST_TOLD:]]

    def promoted_by(self, run: Run) -> int | None:
        """A run can fail after its promotion, as when a target is down."""
        this = run.workspace.home.relative(run.folder), run.plan.created
        return next((each.live for each in self.state.history if each.live and (each.run, each.planned) == this), None)

    def live_at(self, time: dt.datetime) -> int | None:
        return next((each.live for each in reversed(self.state.history) if each.live and each.time <= time), None)

    def _of_failure(self, run: Run, failure: Failure) -> Standing:
        summary, day, remedy = validation_summary(run), failure.day_to_accept, failure.last_line
        causes = [each.message for each in summary.anomalies] if summary and not summary.passed else []
        if day and not causes:
            causes = [line.removeprefix("- ") for line in failure.message.splitlines()[1:-1]]
        if day and day in accepted_in(run.workspace, run.plan.partitions):
            remedy = f"{described_acceptance(acceptances_on(run.workspace, [day])[0])} A new run takes that as real."
        if promoted := self.promoted_by(run):
            then = f"The run made version {promoted} live before it stopped."
        elif served := self.live_at(run.plan.created):
            then = f"Version {served} was live when the run began, and the run left it so."
        else:
            then = "No model was live when the run began."
        return Standing("failed", f"The run stopped in {failure.stage}", [*causes[:_MOST_TOLD], remedy], [then])

    def _of_unpublished(self, run: Run) -> Standing:
        evaluated = run.find("evaluate", Evaluation)
        if evaluated is None:
            return Standing("unfinished", "The run has not reached a verdict")
        then = [evaluated.value.reason, *_answer(run)]
        if not evaluated.value.passed:
            return Standing("rejected", "The model was rejected", then=then)
        now = self.for_approver(run.date) if run.withheld() and not run.answer() else []
        return Standing("unfinished", "The model passed the gate and is not published yet", now, then)


def described(event: Event) -> str:
    return f"{event.title} on {moment(event.time)}. {event.explanation}".strip()


def described_acceptance(acceptance: Acceptance) -> str:
    why = f": {acceptance.reason.rstrip('.')}" if acceptance.reason else ""
    return f"{acceptance.by} accepted the data of {acceptance.date} on {moment(acceptance.created)}{why}."


def _answer(run: Run) -> list[str]:
    return [described(answer_event(0, answer))] if (answer := run.answer()) else []


def _deed(run: Run, result: RunResult) -> str:
    if result.went_live:
        return "made it live"
    recorded = "recorded it" if run.plan.promote else "recorded it, and was not to promote it"
    deeds = {"live": "found it live already", "withdrawn": "found it withdrawn", "rejected": "rejected it"}
    return deeds.get(result.status, recorded)
