"""The top of a run's report: what the run did, and how its version stands now.

It is the only part that changes once a run has ended, and can be replaced without the run's outputs.
"""

import datetime as dt
import re
from collections.abc import Mapping
from dataclasses import dataclass

from mlcore.evaluation.wording import moment
from mlcore.records.evaluation import Evaluation
from mlcore.records.run import Failure, RunResult
from mlcore.registry.history import Event, history_of, present_status
from mlcore.registry.state import State
from mlcore.report.rendering import render
from mlcore.runs.run import Run
from mlcore.validation.summary import validation_summary

_HEADER = re.compile(r'<header class="verdict.*?</header>', re.DOTALL)
_TITLE_STATUS = re.compile(r"(<title>[^<:]*)[^<]*")
_TONES = {"live": "good", "superseded": "plain", "passed": "neutral", "rejected": "bad", "withdrawn": "bad"}


@dataclass(frozen=True)
class Standing:
    """A version's present status, or that of a run which has no version."""

    status: str
    tone: str
    headline: str
    detail: str = ""


def standing_of(state: State, number: int) -> Standing:
    status = present_status(state, number)
    words, kind = {
        "live": ("is live and pinned", "pinned") if state.is_pinned(number) else ("is live", "went live"),
        "superseded": ("was live and has been replaced", "superseded"),
        "passed": ("is recorded and not served", None),
        "rejected": ("was rejected", None),
        "withdrawn": ("was withdrawn and is not served", "withdrawn"),
    }[status]
    event = next((each for each in reversed(history_of(state, number)) if each.kind == kind), None)
    details = [described(event) if event else "", "Retention has removed its files." if number in state.removed else ""]
    return Standing(status, _TONES[status], f"Version {number} {words}", " ".join(filter(None, details)))


def described(event: Event) -> str:
    who = f" by {event.by}" if event.by and event.kind != "went live" else ""
    why = f" {event.reason.rstrip('.')}." if event.reason else ""
    return f"{event.kind.capitalize()}{who} on {moment(event.time)}.{why}"


def header_of(run: Run, result: RunResult | None, state: State, links: Mapping[str, str] | None = None) -> str:
    """`links` are given where the page is served, and so can also tell what is live at this moment."""
    failure = run.failure()
    evaluated = run.find("evaluate", Evaluation)
    evaluation = evaluated.value if evaluated else None
    version = state.versions.get(result.version) if result and result.status != "skipped" and not failure else None
    summary = validation_summary(run) if failure else None
    return render(
        "header.html",
        plan=run.plan,
        standing=standing_of(state, version.number) if version else _unpublished(failure, result, evaluation),
        at_the_time=_at_the_time(result) if version and result else "",
        answer=run.answer(),
        gate_skipped=run.plan.skip_gate and evaluation is not None,
        failure=failure,
        causes=[each.message for each in summary.anomalies[:3]] if summary and not summary.passed else [],
        served=_live_at(state, run.plan.created),
        promoted=promoted_by(run, state),
        live=state.live,
        links=links or {},
    )


def restated(run: Run, state: State, links: Mapping[str, str] | None = None) -> bytes:
    """The run's stored report, under a header that is true now."""
    page = _TITLE_STATUS.sub(r"\1", run.report.read_bytes().decode(), count=1)
    return _HEADER.sub(lambda _: header_of(run, run.result(), state, links), page, count=1).encode(errors="replace")


def _unpublished(failure: Failure | None, result: RunResult | None, evaluation: Evaluation | None) -> Standing:
    if failure:
        return Standing("failed", "bad", f"The run stopped in {failure.stage}", failure.last_line)
    if result:
        made = (
            "No training was needed" if result.status == "skipped" else f"Version {result.version} was {result.status}"
        )
        return Standing(result.status, _TONES.get(result.status, "plain"), made, result.reason)
    if evaluation and evaluation.passed:
        return Standing("waiting", "neutral", "The model passed the gate and is not published yet", evaluation.reason)
    if evaluation:
        return Standing("rejected", "bad", "The model was rejected", evaluation.reason)
    return Standing("unfinished", "neutral", "The run has not reached a verdict")


def _at_the_time(result: RunResult) -> str:
    if result.status == "rejected":
        return result.reason
    did = {"live": "found it live already", "withdrawn": "found it withdrawn"}
    return f"This run {'made it live' if result.went_live else did.get(result.status, 'recorded it')}. {result.reason}"


def _live_at(state: State, time: dt.datetime) -> int | None:
    return State.of(entry for entry in state.history if entry.time <= time).live


def promoted_by(run: Run, state: State) -> int | None:
    """A run can fail after its promotion, as when a target is down."""
    this = run.workspace.home.relative(run.folder), run.plan.created
    return next((entry.live for entry in state.history if entry.live and (entry.run, entry.planned) == this), None)
