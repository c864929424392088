"""Reads from a pipeline's store what the Models page tells about it."""

import calendar
import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from mlcore.config import Pipeline
from mlcore.errors import DataError
from mlcore.monitoring.alerts import standing
from mlcore.monitoring.history import History
from mlcore.pipeline.targets import targets_behind
from mlcore.records.monitoring import Alert, MonitoredDay
from mlcore.records.registry import Version
from mlcore.records.validation import Validated
from mlcore.registry.history import events_of
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.runs.run import Run, plans_in, run_folder
from mlcore.storage import Location
from mlcore.storage.workspace import Workspace
from mlcore_airflow.ui.catalog import Listing
from mlcore_airflow.ui.outcomes import Outcome, outcome_in_airflow, outcome_of

_RUNS_READ = 15
_MONTHS_SHOWN = 12


@dataclass(frozen=True)
class Day:
    status: Literal["trained", "missing", "left out"]
    reason: str = ""


@dataclass(frozen=True)
class Month:
    first: dt.date
    days: list[dt.date]


def months_of(days: Mapping[dt.date, Day]) -> list[Month]:
    """The newest months that hold one of these days, oldest first."""
    firsts = sorted({day.replace(day=1) for day in days})[-_MONTHS_SHOWN:]
    lengths = (calendar.monthrange(first.year, first.month)[1] for first in firsts)
    return [
        Month(first, [first.replace(day=number + 1) for number in range(length)])
        for first, length in zip(firsts, lengths, strict=True)
    ]


@dataclass(frozen=True)
class Overview:
    state: State
    last: Outcome | None
    """Of the newest run that is no backfill, in Airflow or from the command line."""
    served: list[MonitoredDay]
    """How the served model did on each recent day."""
    alerts: list[Alert]
    targets_behind: list[str]
    """Those that missed a person's rollback, or the undoing of one."""
    runs: list[Outcome] = field(default_factory=list)
    """Newest first."""
    days: dict[dt.date, Day] = field(default_factory=dict)

    @property
    def live(self) -> Version | None:
        return self.state.live_version

    @property
    def live_since(self) -> dt.datetime | None:
        return max((each.time for each in events_of(self.state) if each.kind == "went live"), default=None)


def read_summary(listing: Listing) -> Overview:
    """Enough for one line: it leaves out the recent runs and their days."""
    registry = Registry(listing.workspace)
    state, monitored = registry.state(), History(listing.workspace).latest()
    served, alerts = (monitored.days, standing(monitored.alerts, state)) if monitored else ([], [])
    # A run whose promotion a target has missed shows that as its failure.
    change = state.last_change_entry
    config = settings_of(listing) if change and change.by else None
    behind = targets_behind(config, registry, state) if config else []
    return Overview(state, _last_outcome(listing, state), served, alerts, behind)


def read_overview(listing: Listing) -> Overview:
    summary = read_summary(listing)
    recent = [Run.open(folder.url) for folder in plans_in(listing.workspace.runs)[:_RUNS_READ]]
    runs = sorted(recent, key=lambda run: run.plan.created)
    return replace(
        summary,
        runs=[outcome_of(run, summary.state, listing) for run in reversed(runs)],
        days={day: status for run in runs for day, status in _days(run).items()},
    )


def newest_plan(workspace: Workspace, run_id: str) -> Location | None:
    return next(iter(plans_in(run_folder(workspace, run_id))), None)


def settings_of(listing: Listing) -> Pipeline | None:
    """From a stored plan, because the API server reads no DAG file.

    The DAG's own plans come first: a run from the command line may have been given other targets with `--set`.
    """
    workspace = listing.workspace
    of_dag = (newest_plan(workspace, run.run_id) for run in listing.runs)
    folder = next(filter(None, of_dag), None) or next(iter(plans_in(workspace.runs)), None)
    return Run.open(folder.url).config.model_copy(update={"root": workspace.home.parent.url}) if folder else None


def _last_outcome(listing: Listing, state: State) -> Outcome | None:
    night = next((each for each in listing.runs if not each.is_backfill), None)
    folder = newest_plan(listing.workspace, night.run_id) if night else None
    planned = Run.open(folder.url) if folder else None
    since = planned.plan.created if planned else night.time if night else None
    for other in plans_in(listing.workspace.runs)[:_RUNS_READ]:
        run = planned if planned and other == folder else Run.open(other.url)
        if since and run.plan.created <= since:
            break
        # A backfill from the command line is told by its dates, which lie before the live model's.
        is_backfill = run.plan.run_id.startswith("backfill__") or not state.may_go_live(run.plan.date)
        # An experiment, or a command for one stage, must not hide how the night ended.
        replaces_night = run.plan.promote and (run.result() or run.failure())
        if not is_backfill and (night is None or replaces_night):
            return outcome_of(run, state, listing)
    if planned:
        return outcome_of(planned, state, listing)
    return outcome_in_airflow(night, listing) if night else None


def _days(run: Run) -> dict[dt.date, Day]:
    days = dict.fromkeys(run.plan.missing, Day("missing"))
    if result := run.result():
        days |= dict.fromkeys(result.partitions, Day("trained"))
    if validated := run.find("validate", Validated):
        days |= {each.date: Day("left out", each.reason) for each in validated.value.left_out}
    failure = run.failure()
    if failure and failure.stage == "validate" and failure.exit_status == DataError.exit_status:
        days[run.plan.date] = Day("left out", failure.message)
    return days
