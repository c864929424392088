"""Which logs, columns and days a pipeline's rows are built from. Plans are made with this, so it stays light."""

import datetime as dt
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from mlcore.config import Pipeline
from mlcore.config.data import Data, Each, Feed, Split
from mlcore.config.events import (
    Events,
    Outcome,
    closing_day,
    day_before,
    is_of_label,
    label_lag_days,
    last_labelled_day,
    start_of,
)
from mlcore.config.features import Feature
from mlcore.config.gate import Gate
from mlcore.config.history import NUMERIC_TAKES, OWN_ROWS, History
from mlcore.config.query import HIDDEN_URL
from mlcore.errors import MlcoreError
from mlcore.records.data import Partition, SourceFile
from mlcore.storage.fingerprints import fingerprint

REVISION = 2
"""Raise it when the same events and settings come to give other rows."""
DAY = dt.timedelta(days=1)
_ROLE = "events_"
_BUILT = "the rows that were built from events"


class Span(NamedTuple):
    """Days, with both ends."""

    first: dt.date
    last: dt.date

    @property
    def days(self) -> list[dt.date]:
        return [self.first + count * DAY for count in range((self.last - self.first).days + 1)]

    def joined(self, other: "Span") -> "Span":
        return Span(min(self.first, other.first), max(self.last, other.last))

    def holds(self, day: dt.date) -> bool:
        return self.first <= day <= self.last


class KeyedLog(NamedTuple):
    """A log's events by some of their columns. The work is divided by it."""

    log: str
    by: tuple[str, ...]

    @classmethod
    def of(cls, use: History | Outcome | Each) -> "KeyedLog":
        return cls(use.events or OWN_ROWS, tuple(use.by))


def role_of(log: str) -> str:
    """The role of a log's partitions in a plan."""
    return _ROLE + log


def log_of(role: str) -> str | None:
    return role.removeprefix(_ROLE) if role.startswith(_ROLE) else None


def stand_in_for_url(log: str) -> str:
    """The id under which a log's URL reaches another process, since stored settings hide it."""
    return f"mlcore_{role_of(log)}"


def groupings_of(config: Pipeline) -> dict[KeyedLog, list[str]]:
    """Each with the columns that are summarised under it."""
    found: dict[KeyedLog, set[str | None]] = {}
    for use in filter(None, [config.data.each, config.outcome, *config.histories.values()]):
        found.setdefault(KeyedLog.of(use), set()).add(None if isinstance(use, Each) else use.of)
    return {grouping: sorted(filter(None, columns)) for grouping, columns in found.items()}


def key_columns(config: Pipeline) -> list[str]:
    return list(dict.fromkeys(key for grouping in groupings_of(config) for key in grouping.by))


def window_of(config: Pipeline, date: dt.date) -> Span:
    """The days of the rows that a run for `date` learns from."""
    last = last_labelled_day(config, date)
    return Span(config.data.first_day(last), last)


def logs_read(config: Pipeline, rows: Span, *, labelled: bool) -> dict[str, Span]:
    """Like `days_read`, for the logs that have a source. The rows of `data.each` have none."""
    read = days_read(config, rows, labelled=labelled)
    return {name: span for name, span in read.items() if not (name == OWN_ROWS and config.data.each)}


def days_read(config: Pipeline, rows: Span, *, labelled: bool) -> dict[str, Span]:
    """For each log, the days of its events that the rows of these days depend on."""
    spans = [(each.log, history_days(config, each, rows)) for each in config.histories.values()]
    if own := [span for log, span in spans if log == OWN_ROWS]:
        # The earlier rows are themselves built, and their outcomes count as far as they closed before these rows.
        earlier = Span(min(span.first for span in own), max(span.last for span in own))
        spans += _days_of_each(config, earlier)
        of_label = [each for each in config.histories.values() if is_of_label(config, each)]
        if config.outcome and of_label:
            spans += [(config.outcome.events, history_days(config, each, rows)) for each in of_label]
    spans += _days_of_each(config, rows)
    if labelled and config.outcome:
        spans.append((config.outcome.events, Span(rows.first, closing_day(config, rows.last))))
    read: dict[str, Span] = {}
    for log, span in spans:
        read[log] = read.get(log, span).joined(span)
    return read


def history_days(config: Pipeline, history: History, rows: Span) -> Span:
    zone = config.schedule.timezone
    earliest, latest = start_of(rows.first, zone), start_of(rows.last, zone)
    if history.delay is not None:
        earliest = history.delay.added_to(earliest, -1)
        latest = history.delay.added_to(start_of(rows.last + DAY, zone), -1)
    last = day_before(latest)
    if is_of_label(config, history) and not config.outcome:
        last = min(last, rows.last - label_lag_days(config) * DAY)
    return Span(min(over.added_to(earliest, -1) for over in history.over).date(), last)


def _days_of_each(config: Pipeline, rows: Span) -> list[tuple[str, Span]]:
    if (each := config.data.each) is None:
        return []
    first = each.active.added_to(start_of(rows.first, config.schedule.timezone), -1).date()
    return [(each.events, Span(first, rows.last - DAY))]


def settings_of(config: Pipeline, log: str) -> Events:
    """The pipeline's own rows may lack days only where `data.max_missing_days` says that some may."""
    if log != OWN_ROWS:
        return config.events[log]
    shared = {name: getattr(config.data, name) for name in Feed.model_fields}
    return Events.model_construct(**shared, quiet_days=["any"] if config.data.max_missing_days else [])


def config_of(config: Pipeline, log: str) -> Pipeline:
    """A pipeline whose data is the log, and whose features are the columns that are read of it. Sources, readers and
    validation take that like any other."""
    feed = settings_of(config, log)
    shared = {name: getattr(feed, name) for name in Feed.model_fields}
    if feed.connection == HIDDEN_URL and log != OWN_ROWS:
        shared["connection"] = stand_in_for_url(log)
    data = Data.model_construct(**shared)
    uses = [use for use in (config.outcome, *config.histories.values()) if use and KeyedLog.of(use).log == log]
    numbers = {use.of for use in uses if isinstance(use, Outcome) or not NUMERIC_TAKES.isdisjoint(use.take)}
    types = {use.of: "number" if use.of in numbers else "category" for use in uses if use.of}
    types |= {key: "category" for each in groupings_of(config) if each.log == log or log == OWN_ROWS for key in each.by}
    own_labels = [name for name in config.label if log == OWN_ROWS and name in types]
    labels = [] if config.outcome else own_labels
    view = {
        "data": data,
        "features": {name: Feature(type=kind) for name, kind in types.items() if name not in own_labels},
        "label": labels,
        "task": config.task if labels and config.classifies else "regression",
        "validation": config.validation.model_copy(update={"schema_file": None}),
        "split": Split(test_days=1),
        "gate": Gate(),
        "events": {},
    }
    return config.model_copy(update=view | dict.fromkeys(["outcome", "weight", "group", "label_inputs"]))


def as_found_today(trained: Pipeline, today: Pipeline) -> Pipeline:
    """A version's own settings, with its rows and events from where the pipeline finds them today."""
    events = dict(trained.events)
    for name in events.keys() & today.events.keys():
        own = {"time_column": events[name].time_column, "where": events[name].where}
        events[name] = today.events[name].model_copy(update=own)
    found = {"data": today.data, "events": today.events | events, "beam": today.beam, "root": today.root}
    return trained.model_copy(update=found)


def definition_of(config: Pipeline) -> str:
    """A fingerprint of the settings that say what the built rows and columns mean."""
    logs = {log: settings_of(config, log) for log, _ in groupings_of(config)}
    return fingerprint(
        (config.histories, config.outcome, config.data.each, config.label, config.data.time_column),
        [(log.time_column, log.where) for log in logs.values()],
        (config.schedule.timezone, OWN_ROWS in logs and label_lag_days(config)),
    )


def built_file(config: Pipeline, key: str) -> SourceFile:
    """Stands for the events among the files of a built day, since a verdict goes by the digests of a day's files."""
    return SourceFile(url=_BUILT, size=0, digest=key, stamp=definition_of(config))


def was_built_otherwise(partition: Partition, config: Pipeline) -> bool:
    """Then its columns mean something else, even where they have the same names."""
    return any(file.url == _BUILT and file.stamp != definition_of(config) for file in partition.files)


def in_words_of(log: str | None, message: str) -> str:
    """A message about the log's `config_of`, with the names that its settings have in the file."""
    if log in (None, OWN_ROWS):
        return message
    return re.sub(rf"(?<![\w/.-])data\.(?=({'|'.join(Feed.model_fields)})\b)", f"events.{log}.", message)


@contextmanager
def errors_of(log: str | None) -> Iterator[None]:
    try:
        yield
    except MlcoreError as error:
        error.args = (in_words_of(log, str(error)),)
        raise
