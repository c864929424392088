"""The monitor: scores the version that served each day of the window, and raises alerts."""

import datetime as dt
import functools
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mlcore.config import Pipeline
from mlcore.config.events import closing_day
from mlcore.data.events.needs import Span, logs_read, role_of, window_of
from mlcore.data.sources.partitions import current_partition
from mlcore.errors import DataError
from mlcore.evaluation.metric_names import gate_direction
from mlcore.monitoring.alerts import alerts_on
from mlcore.monitoring.history import RECENT_DAYS, History
from mlcore.monitoring.serving import ServedVersions
from mlcore.records.data import Partition, Role
from mlcore.records.monitoring import Monitored, MonitoredDay
from mlcore.records.registry import Version
from mlcore.registry.lineage import source_of
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.runs.plan import Plan
from mlcore.runs.standalone import StandaloneRun
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.workspace import Workspace

if TYPE_CHECKING:
    from mlcore.monitoring.scoring import VersionScorer

log = logging.getLogger(__name__)
_DAY = dt.timedelta(days=1)


def monitor(run: StandaloneRun) -> None:
    config, history, state = run.config, History(run.workspace), Registry(run.workspace).state()
    if config.has_days:
        _score_days(run, history, state)
    # A run for an old date must not turn back what the pages show.
    scored = [day.date for day in history.days(run.date + _DAY) if day.metrics]
    current = status_on(config, max(scored, default=run.date), RECENT_DAYS)
    history.store_latest(current)
    for alert in current.alerts:
        log.warning("monitor: %s", alert.message)


def status_on(config: Pipeline, date: dt.date, most_days: int | None = None) -> Monitored:
    """From what has been scored so far."""
    workspace = Workspace.of(config)
    history, state = History(workspace), Registry(workspace).state()
    days, latest = history.days(last=_last_day(config, date), most=most_days), history.latest()
    since = {(each.kind, each.metric): each.since for each in (latest.alerts if latest else [])}
    alerts = [
        each.model_copy(update={"since": min(each.since, since.get((each.kind, each.metric), each.since))})
        for each in alerts_on(date, days, state.live_version, config)
    ]
    return Monitored(date=date, days=days, alerts=alerts)


def _last_day(config: Pipeline, date: dt.date) -> dt.date:
    """The days after a run's date are over too, although their labels are not due."""
    return max(date, min(date + config.schedule.lag_days * _DAY, config.schedule.local_day()) - _DAY)


def _score_days(run: StandaloneRun, history: History, state: State) -> None:
    config, date = run.config, run.date
    served = ServedVersions(state, config.schedule)
    if served.first_day is None:
        return
    first = max(window_of(config, date).first, served.first_day)
    last = _last_day(config, date)
    days = {each.date: each for each in history.days(first - RECENT_DAYS * _DAY, last, empty=True)}
    partition_of = functools.cache(functools.partial(_partition, config))

    @functools.lru_cache(maxsize=1)
    def scorer(number: int) -> "VersionScorer":
        from mlcore.monitoring.scoring import VersionScorer

        return VersionScorer(run, state.versions[number])

    for day in (first + count * _DAY for count in range((last - first).days + 1)):
        known = days.get(day)
        labels_due = closing_day(config, day) <= date or bool(known and known.metrics)
        partition = _inputs(config, day, labels_due, partition_of)
        if partition is None or (number := known.version if known else served.on(day)) is None:
            continue
        source = fingerprint(source_of(partition).digest, labels_due)
        if known and known.source == source:
            continue
        figures: dict[str, Any] | None = None
        if number not in state.removed:
            earlier = [days[each] for each in sorted(days) if each < day]
            figures = scorer(number).figures(day, partition, labels_due, earlier, known.content if known else "")
        elif known is None:
            figures = {"note": "Retention removed the version before the day was scored."}
        if figures is None and known:
            days[day] = known.model_copy(update={"source": source})
        else:
            fields = {"date": day, "replayed": served.is_replayed(day), "source": source, **(figures or {})}
            days[day] = _record(run.workspace, state.versions[number], fields)
        history.store(days[day])


def _inputs(
    config: Pipeline, day: dt.date, labelled: bool, partition_of: Callable[[Role, dt.date | None], Partition | None]
) -> Partition | None:
    """The files that the day's rows are made from, those of events too. None if the day has no rows of its own."""
    own = partition_of("data", day if config.data.dated else None)
    if not config.uses_events or not (own or config.data.each):
        return own
    spans = logs_read(config, Span(day, day), labelled=labelled).items()
    found = (partition_of(role_of(log), each) for log, span in spans for each in (None, *span.days))
    return Partition(date=day, files=[file for each in (own, *found) if each for file in each.files])


def _partition(config: Pipeline, role: Role, day: dt.date | None) -> Partition | None:
    try:
        return current_partition(config, role, day, looking=True)
    except DataError:  # Its files are being written, and the next run will find them whole.
        return None


def _record(workspace: Workspace, version: Version, fields: dict[str, Any]) -> MonitoredDay:
    # By the version's own settings, which may differ from today's. A day without a score needs no direction.
    plan = Plan.read_if_present(workspace.home / version.run / "plan.json") if fields.get("metrics") else None
    direction = gate_direction(plan.config, version.metric) if plan else "max"
    day = MonitoredDay(version=version.number, metric=version.metric, direction=direction, **fields)
    if day.rows or day.note:
        score = "" if day.score is None else f"{day.metric} {day.score:.4g} on {day.rows:,} rows. "
        log.info("monitor: %s, version %d: %s%s", day.date, day.version, score, day.note)
    return day
