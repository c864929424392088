"""Reads from a pipeline's store what the Models page tells about it."""

import datetime as dt
import functools
import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Literal

from mlcore.config import Pipeline
from mlcore.config.schedule import Schedule
from mlcore.errors import DataError
from mlcore.monitoring.alerts import standing
from mlcore.monitoring.history import History
from mlcore.monitoring.trial import compare_trial
from mlcore.pipeline.targets import targets_behind
from mlcore.records.monitoring import Alert, MonitoredDay, TrialComparison
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.report.standing import Standings, described_acceptance
from mlcore.runs.run import Run, plans_in, run_folder
from mlcore.serving.score_log import ScoredDay, ScoredDays
from mlcore.validation.acceptances import acceptances_on
from mlcore.validation.summary import validation_summary
from mlcore_airflow.ui.catalog import Listing
from mlcore_airflow.ui.outcomes import Outcome, outcome_of, outcome_without_plan

_RUNS_READ = 15
_SCORED_DAYS_READ = 7


@dataclass(frozen=True)
class Day:
    status: Literal["trained", "accepted", "missing", "left out"]
    reason: str = ""


@dataclass(frozen=True)
class Overview:
    standings: Standings
    config: Pipeline | None
    """From a stored plan, because the API server reads no DAG file."""
    runs: list[Outcome]
    """Newest first, as is `scored`."""
    last: Outcome | None
    """The run that says how the newest night stands."""
    served: list[MonitoredDay]
    """How the served model did on each recent day."""
    alerts: list[Alert]
    targets_behind: list[str]
    """Those that missed a person's change of the live version."""
    scored: list[ScoredDay]
    """How the morning's scoring ended on each recent day."""
    days: dict[dt.date, Day] = field(default_factory=dict)
    comparison: TrialComparison | None = None

    @property
    def state(self) -> State:
        return self.standings.state

    @property
    def latest(self) -> list[Outcome]:
        """`last`, and then the newest run if that is another."""
        return [self.last, *(each for each in self.runs[:1] if each is not self.last)] if self.last else []

    @property
    def stopped(self) -> Outcome | None:
        """The run for which a day can be accepted."""
        return next((each for each in self.latest if each.day_to_accept), None)


def read_overview(listing: Listing, in_full: bool = True) -> Overview:
    """Unless `in_full`, it has only what one line and the actions need."""
    workspace = listing.workspace
    registry, monitored = Registry(workspace), History(workspace).latest()
    state, folders = registry.state(), plans_in(workspace.runs)
    standings, open_run = Standings(state), functools.cache(Run.open)
    ids = {run_folder(workspace, run.run_id).name: run for run in listing.runs}
    of_dag = [each.url for each in folders if each.parent.name in ids]
    # The DAG's own plans come first: a run from the command line may have been given other targets with `--set`.
    newest = next(iter(of_dag or [each.url for each in folders]), None)
    config = open_run(newest).config.model_copy(update={"root": workspace.home.parent.url}) if newest else None
    schedule = config.schedule if config else Schedule()

    # The DAG's runs are read however many a backfill from the command line has made since.
    recent = dict.fromkeys([*(each.url for each in folders[:_RUNS_READ]), *of_dag])
    planned = (outcome_of(open_run(url), standings, listing) for url in recent)
    stored = {each.parent.name for each in folders}
    unplanned = [run for name, run in ids.items() if name not in stored and run.state != "success"]
    others = [outcome_without_plan(run, standings, listing, schedule) for run in unplanned]
    others.sort(key=lambda each: each.time, reverse=True)
    outcomes = heapq.merge(planned, others, key=lambda each: each.time, reverse=True)
    runs = list(islice(outcomes, _RUNS_READ if in_full else 1))

    # A run whose promotion a target has missed shows that as its failure.
    change = state.last_change_entry
    summary = Overview(
        standings,
        config,
        runs=runs,
        last=_last_night(chain(runs, outcomes), schedule.default_date) or next(iter(runs), None),
        served=monitored.days if monitored else [],
        alerts=standing(monitored.alerts, state) if monitored else [],
        targets_behind=targets_behind(config, registry, state) if config and change and change.by else [],
        scored=list(islice(ScoredDays(workspace).newest_first(), _SCORED_DAYS_READ if in_full else 1)),
    )
    if not in_full:
        return summary
    days = dict(day for each in reversed(runs) if each.run for day in _days(each.run))
    return replace(summary, days=days, comparison=compare_trial(workspace, state))


def _last_night(outcomes: Iterable[Outcome], due_at: Callable[[dt.datetime], dt.date]) -> Outcome | None:
    """The newest run for the latest day, so that neither an older day nor an experiment hides how the night ended.

    A run for a day that was not yet due counts as one for the day that was, or a mistyped year would stand for ever.
    """
    night, day = None, dt.date.min
    for each in outcomes:
        due = due_at(each.time)
        if each.is_night and min(each.date, due) > day:
            night, day = each, min(each.date, due)
        if day >= due:
            break
    return night


def _days(run: Run) -> Iterator[tuple[dt.date, Day]]:
    result, summary, failure = run.result(), validation_summary(run), run.failure()
    yield from ((date, Day("missing")) for date in run.plan.missing)
    yield from ((date, Day("trained")) for date in (result.partitions if result else []))
    accepted = acceptances_on(run.workspace, run.plan.accepted) if run.plan.accepted else []
    yield from ((each.date, Day("accepted", described_acceptance(each))) for each in accepted if each.date)
    yield from ((each.date, Day("left out", each.reason)) for each in (summary.left_out if summary else []))
    if failure and failure.stage == "validate" and failure.exit_status == DataError.exit_status:
        yield (summary and summary.date) or failure.day_to_accept or run.date, Day("left out", "It stopped its run.")
