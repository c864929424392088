"""How a run stands, from what the store and Airflow each know of it."""

import datetime as dt
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from mlcore.errors import DataError
from mlcore.registry.history import present_status
from mlcore.registry.state import State
from mlcore.report.header import promoted_by, standing_of
from mlcore.runs.run import Run
from mlcore.validation.summary import validation_summary
from mlcore_airflow.form import form_to_repeat
from mlcore_airflow.ui.catalog import DagRun, Listing

Kind = Literal["live", "superseded", "passed", "rejected", "withdrawn", "skipped", "failed", "approval", "unfinished"]
_HEADLINES = {
    "live": "Its model is live",
    "superseded": "Its model was live, and has been replaced",
    "passed": "Its model is recorded and not served",
    "rejected": "Its model was rejected",
    "withdrawn": "Its model was rolled back",
    "skipped": "No training was needed",
    "failed": "Failed",
    "approval": "Waiting for an approval",
    "unfinished": "Not finished",
}


@dataclass(frozen=True)
class Outcome:
    kind: Kind
    """Where the run made a version, that version's status now."""
    reason: str
    run_id: str
    dag_run: DagRun | None
    """None for a run from the command line."""
    date: dt.date | None = None
    version: int | None = None
    went_live: bool = False
    remedy: str = ""
    acceptable: bool = False
    """Whether validation stopped at a change that a person may take as real."""
    form: dict[str, Any] = field(default_factory=dict)
    """Of a run that failed: the trigger form's values that repeat it."""
    folder: str | None = None
    """Of a run that has a report, relative to the pipeline's folder."""

    @property
    def headline(self) -> str:
        return "Its model went live" if self.kind == "live" and self.went_live else _HEADLINES[self.kind]


def outcome_of(run: Run, state: State, listing: Listing) -> Outcome:
    dag_run, failure, result = listing.run(run.plan.run_id), run.failure(), run.result()
    folder = run.workspace.home.relative(run.folder) if run.report.exists() else None
    known = Outcome("unfinished", "", run.plan.run_id, dag_run, run.plan.date, folder=folder)
    if failure:
        summary = validation_summary(run) if failure.exit_status == DataError.exit_status else None
        anomalies = summary.anomalies if summary and not summary.passed else []
        return replace(
            known,
            kind="failed",
            went_live=promoted_by(run, state) is not None,
            reason="\n".join(each.message for each in anomalies[:3]) or failure.last_line,
            remedy=failure.last_line if anomalies else "",
            acceptable=bool(anomalies and summary and summary.date) and all(each.check != "read" for each in anomalies),
            # Only Airflow knows the values of the DAG's own parameters.
            form={**((dag_run and dag_run.conf) or {}), **form_to_repeat(run.plan)},
        )
    if result and (result.status == "skipped" or result.version not in state.versions):
        return replace(known, kind="skipped", reason=result.reason)
    if result:
        answer, status = run.answer(), present_status(state, result.version)
        parts = [
            standing_of(state, result.version).detail if status == "withdrawn" else "",
            "An earlier run published the same model." if result.status == "live" and not result.went_live else "",
            result.reason,
            f"Approved by {answer.by}." if answer and answer.approved else "",
        ]
        reason = " ".join(filter(None, parts))
        return replace(known, kind=status, reason=reason, version=result.version, went_live=result.went_live)
    if dag_run and dag_run.state != "success":
        return replace(outcome_in_airflow(dag_run, listing), date=known.date, folder=folder)
    return replace(known, reason="It has not published a model.")


def outcome_in_airflow(run: DagRun, listing: Listing) -> Outcome:
    """The store knows nothing of a run that has no plan, of a task that was killed, or of a pause."""
    kind: Kind = "failed" if run.state == "failed" else "approval" if run.awaits_approval else "unfinished"
    if run.state == "failed":
        reason = run.failure or f"{run.task or 'A task'} was stopped from outside, or its worker died."
    elif run.awaits_approval:
        reason = "Its model passed the gate, and goes live once a person approves it."
    elif run.state == "success":
        reason = "It ended without a plan of this pipeline, or retention has removed its files."
    elif listing.paused:
        reason = "The DAG is paused, so the run cannot go on. Unpause it."
    elif run.task == "wait_for_data":
        reason = "It waits for its data."
    else:
        reason = f"It is at {run.task}." if run.task else "It waits for a worker, or for an earlier run."
    return Outcome(kind, reason, run.run_id, run)
