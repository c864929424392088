"""How a run stands, from what the store and Airflow each know of it."""

import datetime as dt
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from mlcore.config.schedule import Schedule
from mlcore.report.standing import Standing, Standings
from mlcore.runs.run import Run
from mlcore_airflow.form import form_to_repeat
from mlcore_airflow.timetable import day_named
from mlcore_airflow.ui.catalog import DagRun, Listing


@dataclass(frozen=True)
class Outcome:
    standing: Standing
    run_id: str
    dag_run: DagRun | None
    """None for a run from the command line."""
    time: dt.datetime
    date: dt.date
    is_night: bool
    """Whether it was to replace the live model, as a backfill, an experiment or a command for one stage is not."""
    run: Run | None = None
    version: int | None = None
    day_to_accept: dt.date | None = None
    form: dict[str, Any] = field(default_factory=dict)
    """The trigger form's values that repeat the run."""

    @property
    def kind(self) -> str:
        return self.standing.status

    @property
    def report(self) -> str | None:
        """Its address under the pipeline's page."""
        return f"{self.run.workspace.home.relative(self.run.folder)}/report" if self.run else None

    @property
    def other_failures(self) -> dict[str, str]:
        """Of tasks that do not decide what becomes of the model, such as the morning's scoring."""
        told = self.dag_run.reason if self.dag_run and self.kind in ("failed", "rejected") else None
        return {task: why for task, why in (self.dag_run.failures if self.dag_run else {}).items() if why != told}


def outcome_of(run: Run, standings: Standings, listing: Listing) -> Outcome:
    plan, failure, result = run.plan, run.failure(), run.result()
    dag_run, standing = listing.run(plan.run_id), standings.of_run(run, result)
    # A DAG run that is back at its plan has been cleared, and has left this one behind.
    if dag_run and dag_run.state != "success" and (dag_run.is_before_plan or not (failure or result)):
        in_airflow = standing_in_airflow(dag_run, listing)
        standing = replace(in_airflow, now=in_airflow.now + standing.now) if dag_run.awaits_approval else in_airflow
    return Outcome(
        standing,
        plan.run_id,
        dag_run,
        plan.created,
        plan.date,
        is_night=plan.promote and bool(dag_run or failure or result),
        run=run,
        version=result.version if result else None,
        day_to_accept=failure.day_to_accept if failure and standing.status == "failed" else None,
        # Only Airflow knows the values of the DAG's own parameters.
        form={**(dag_run.conf if dag_run else {}), **form_to_repeat(plan)},
    )


def outcome_without_plan(run: DagRun, standings: Standings, listing: Listing, schedule: Schedule) -> Outcome:
    date = (run.logical_date and day_named(run.logical_date, schedule)) or schedule.default_date(run.time)
    with suppress(ValueError):
        date = dt.date.fromisoformat(str(run.conf.get("date")))
    is_night = not run.is_backfill and run.conf.get("promote") not in ("no", False)
    standing = standing_in_airflow(run, listing)
    return Outcome(standing, run.run_id, run, run.time, date, is_night and standings.state.may_go_live(date))


def standing_in_airflow(run: DagRun, listing: Listing) -> Standing:
    """The store knows nothing of a run that has no plan, of a task that was killed, or of a pause."""
    if run.state == "failed":
        reason = run.reason or "It was stopped from outside, or its worker died."
        return Standing("failed", f"The run stopped{f' in {run.task}' if run.task else ''}", [reason])
    if run.awaits_approval:
        return Standing("approval", "Waiting for an approval", ["Its model passed the gate."])
    if run.state == "success":
        reason = "It ended without a plan of this pipeline, or retention has removed its files."
    elif listing.paused:
        reason = "The DAG is paused, so the run cannot go on. Unpause it."
    elif run.task == "wait_for_data":
        reason = f"It waits for its data. {run.reason}".strip()
    else:
        reason = f"It is at {run.task}." if run.task else "It waits for a worker, or for an earlier run."
    accepting = f"{run.by or 'Someone'} started it to accept the data: {run.conf.get('accept_reason') or 'no reason'}"
    return Standing("unfinished", "The run has not finished", [reason], [accepting] if run.conf.get("accept") else [])
