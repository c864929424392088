"""The monitor: judges the scores and the inputs of each day of the window, and raises alerts."""

import datetime as dt
import functools
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from mlcore.config import Pipeline
from mlcore.config.events import closing_day
from mlcore.data.events.needs import DAY, Span, logs_read, role_of, window_of
from mlcore.data.sources.partitions import current_partition, look_ahead
from mlcore.errors import ConfigError, DataError
from mlcore.monitoring.alerts import alerts_on, standing
from mlcore.monitoring.history import RECENT_DAYS, History
from mlcore.monitoring.serving import ServedVersions
from mlcore.records.data import Partition, Role
from mlcore.records.monitoring import Monitored, MonitoredDay
from mlcore.registry.lineage import source_of
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.runs.plan import Plan
from mlcore.runs.run import StandaloneRun
from mlcore.serving.score_log import ScoreLog
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.workspace import Workspace

if TYPE_CHECKING:
    from mlcore.monitoring.inputs import InputWatch

log = logging.getLogger(__name__)


def monitor(run: StandaloneRun) -> None:
    config, history, state = run.config, History(run.workspace), Registry(run.workspace).state()
    if config.has_days:
        _look_ahead(config, run.date)
        _judge_days(run, history, state)
    # A run for an old date must not turn back what the pages show.
    scored = [day.date for day in history.days(run.date + DAY) if day.metrics]
    current = status_on(config, max(scored, default=run.date), RECENT_DAYS)
    history.store_latest(current)
    for alert in current.alerts:
        log.warning("monitor: %s", alert.message)


def status_on(config: Pipeline, date: dt.date, most_days: int | None = None) -> Monitored:
    """From what has been scored so far."""
    workspace = Workspace.of(config)
    history, state = History(workspace), Registry(workspace).state()
    days, latest = history.days(last=_last_day(config, date), most=most_days), history.latest()
    # The first day of a decay is an estimate, and notifiers must not hear of it again when that moves.
    before = [each for each in (latest.alerts if latest else []) if each.kind not in ("input", "drift")]
    told = {(each.kind, each.metric): each.since for each in standing(before, state)}
    alerts = [
        each.model_copy(update={"since": min(each.since, told.get((each.kind, each.metric), each.since))})
        for each in alerts_on(date, days, state, config)
    ]
    return Monitored(date=date, days=days, alerts=alerts)


def _last_day(config: Pipeline, date: dt.date) -> dt.date:
    """The days after a run's date are over too, although their labels are not due."""
    return max(date, min(date + config.schedule.lag_days * DAY, config.schedule.local_day()) - DAY)


def _look_ahead(config: Pipeline, date: dt.date) -> None:
    try:
        look_ahead(config, date, _last_day(config, date))
    except ConfigError as error:  # A job on Vertex AI is not given the query's connection.
        log.warning("monitor: The days after %s were not queried, so their inputs are not watched. %s", date, error)


def _judge_days(run: StandaloneRun, history: History, state: State) -> None:
    config, date = run.config, run.date
    served, scores = ServedVersions(state, config.schedule), ScoreLog(run.workspace)
    if served.first_day is None or state.versions.keys() <= state.removed:
        return
    span = Span(max(window_of(config, date).first, served.first_day), _last_day(config, date))
    days = {each.date: each for each in history.days(span.first - RECENT_DAYS * DAY, span.last, empty=True)}
    partition_of = functools.cache(functools.partial(_partition, config))
    watch = recorder = None
    for day in span.days:
        known, stamp = days.get(day), scores.stamp(day)
        labels_due = closing_day(config, day) <= date or bool(known and known.metrics)
        partition, live = _inputs(config, day, labels_due, partition_of), known.version if known else served.on(day)
        if partition is None or not (live or stamp):
            continue
        source = fingerprint(source_of(partition).digest, labels_due, stamp, config.key)
        # The figures of scores that retention has removed since are better than any that could be made now.
        is_current = known and (known.source == source or (known.kept and known.metrics and not stamp))
        # A day that looks broken is judged again, because it or a day before it may have been accepted or repaired.
        if is_current and known and not known.looks_broken:
            continue
        watch, record = watch or _watch(run, state, day), known
        if not is_current:
            from mlcore.monitoring.days import DayRecorder

            recorder = recorder or DayRecorder(run, state, watch)
            record = recorder.record(day, partition, live, known, labels_due=labels_due)
        if record:
            record = watch.judged(record, [days[each] for each in sorted(days) if each < day])
            days[day] = record.model_copy(
                update={"source": source, "replayed": not record.kept and served.is_replayed(day)}
            )
            history.store(days[day])
            _log(record)


def _watch(run: StandaloneRun, state: State, first: dt.date) -> "InputWatch":
    from mlcore.monitoring.inputs import InputWatch

    newest = state.versions[max(state.versions.keys() - state.removed)]
    plan = Plan.read(run.workspace.home / newest.run / "plan.json")
    return InputWatch(plan.model_copy(update={"config": run.config}), first)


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


def _log(day: MonitoredDay) -> None:
    if day.rows or day.note:
        how = "by the scores that were kept" if day.kept else "scored again"
        score = "" if day.score is None else f"{day.metric} {day.score:.4g} on {day.rows:,} rows, {how}. "
        log.info("monitor: %s, version %d: %s%s", day.date, day.version, score, day.note)
