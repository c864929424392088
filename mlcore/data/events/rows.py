"""The rows of some days with their history and outcome: the way in for a run, the gate, the monitor and commands."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from mlcore.config import Pipeline
from mlcore.config.events import closing_day, is_of_label
from mlcore.config.history import OWN_ROWS
from mlcore.data.columns.declared import Column
from mlcore.data.events.building import RowBuilder
from mlcore.data.events.index import indexed, settings_for_log
from mlcore.data.events.logs import Log, open_log
from mlcore.data.events.needs import (
    DAY,
    Span,
    built_file,
    config_of,
    days_read,
    key_columns,
    logs_read,
    role_of,
    window_of,
)
from mlcore.data.events.reading import Code, parsing_of_rows
from mlcore.data.ingest.partitions import read_partitions
from mlcore.data.ingest.profiles import Profile, ProfileSettings
from mlcore.data.ingest.stored import BAD_ROWS, StoredPartition
from mlcore.data.sources.partitions import partitions_between
from mlcore.errors import ConfigError, DataError, MissingDataError
from mlcore.records.data import ParsedPartition, Partition, Role
from mlcore.storage.workspace import Workspace

_LATE_DAYS = 7
"""How many days after the last that it needs a look goes on reading, for events that were delivered late."""


@dataclass(frozen=True)
class Look:
    """How a command that trains nothing finds partitions. It never changes what a run gets."""

    code: Code = field(default_factory=dict)
    """The user's readers. Default: as their files are now."""
    date: dt.date | None = None
    """It sees no event after this day. Default: all that have come."""
    planned: Sequence[Partition] = ()
    """These are taken as they are."""
    refresh: bool = True
    """Without it, the days of a query are taken as they were last read."""

    def partitions(self, config: Pipeline, role: Role, days: Span) -> list[Partition]:
        return partitions_between(config, role, days, self.planned, refresh=self.refresh)

    def logs(self, config: Pipeline, days: Span, *, labelled: bool) -> dict[str, Log]:
        """The logs behind the rows of these days."""
        before, logs = days_read(config, days, labelled=False), {}
        for name, needed in logs_read(config, days, labelled=labelled).items():
            date = None if name == OWN_ROWS else self.date
            last = date or min(needed.last + _LATE_DAYS * DAY, self.date or config.schedule.local_day())
            partitions = self.partitions(config, role_of(name), Span(needed.first - DAY, last))
            due = before[name].last if name in before else dt.date.min
            logs[name] = open_log(config, name, partitions, needed, date, self.code, due)
        return logs


@dataclass(frozen=True)
class EventRows:
    config: Pipeline
    days: Span
    logs: Mapping[str, Log]
    sources: Sequence[Partition]
    """Those of `data`, for these days."""
    code: Code

    @classmethod
    def of_run(cls, config: Pipeline, partitions: Sequence[Partition], date: dt.date, code: Code) -> Self:
        """The window of a run, from the partitions that its plan names. It sees no event after `date`."""
        if config.outcome and date >= config.schedule.local_day():
            raise ConfigError(
                f"{date} is not over, so outcomes that end with it are still open. Run for an earlier day."
            )
        days = window_of(config, date)
        logs = {}
        for name, needed in logs_read(config, days, labelled=True).items():
            own = [each for each in partitions if each.role == role_of(name) and each.files]
            logs[name] = open_log(config, name, own, needed, days.last if name == OWN_ROWS else date, code)
        return cls(config, days, logs, [each for each in partitions if each.role == "data"], code)

    @classmethod
    def of_days(cls, config: Pipeline, days: Span, look: Look) -> Self:
        """For a command that only looks. The logs have to reach the rows' cutoffs, but not their outcomes."""
        sources = [] if config.data.each else look.partitions(config, "data", days)
        return cls(config, days, look.logs(config, days, labelled=True), sources, look.code)

    @property
    def labelled_days(self) -> list[dt.date]:
        """Those whose history and outcome the logs cover."""
        outcome = self.config.outcome and self.logs[self.config.outcome.events].known

        def is_covered(day: dt.date) -> bool:
            before = days_read(self.config, Span(day, day), labelled=False)
            known = {name: log.known for name, log in self.logs.items() if name in before}
            reached = all(days.first <= day and before[name].last <= days.last for name, days in known.items())
            return reached and (not outcome or (outcome.holds(day) and outcome.holds(closing_day(self.config, day))))

        return list(filter(is_covered, self.days.days))

    def build(
        self, days: Sequence[dt.date], *, keeps_unlabelled: bool = False, more: Sequence[Column] = ()
    ) -> "BuiltRows":
        """`more` are further columns of the files, which the pipeline itself does not read."""
        config = self.config
        parsing = parsing_of_rows(config, self.code, more).model_copy(update={"keeps_unlabelled": keeps_unlabelled})
        given = read_partitions(Workspace.of(config), config, self.sources, parsing, self.days) if self.sources else []
        if not config.uses_events:
            return BuiltRows(given)
        good, broken = list[StoredPartition](), list[StoredPartition]()
        for each in given:
            # Rows that have no label yet may lack its column.
            faults = each.faults(config.data.max_bad_rows, config.label if keeps_unlabelled else ())
            (good if each.reading.parsed.rows and not faults else broken).append(each)
        logs = with_own_rows(config, self.logs, self.days)
        builder = RowBuilder(
            config, logs, [each.reading.parsed for each in good], ProfileSettings.of(config), keeps_unlabelled
        )
        files = {each.source.date: each.source.files for each in good}
        built = []
        for day, output in builder.build(days).items():
            source = Partition(date=day, files=[*files.get(day, []), built_file(config, output.key)])
            built.append(StoredPartition.of(source, output))
        # Their profile is of one column, which must not pass for that of the whole day.
        unread = [
            replace(each, reading=each.reading.model_copy(update={"profile": Profile()}))
            for each in broken
            if each.source.date in (None, *days)
        ]
        in_order = sorted([*built, *unread], key=lambda each: each.source.date or dt.date.max)
        parts = [*good, *(each for log in logs.values() for each in log.partitions)]
        notes = [note for log in self.logs.values() for note in log.notes] + [
            f"Unreadable rows in {each.name}: {count:,}, set aside in {each.files / BAD_ROWS}."
            for each in parts
            if (count := each.reading.parsed.bad_rows)
        ]
        return BuiltRows(in_order, [each.reading.parsed for each in (*parts, *broken)], notes, max(days, default=None))


@dataclass(frozen=True)
class BuiltRows:
    partitions: list[StoredPartition]
    """One for each day that has rows, oldest first. One whose files cannot be read says why."""
    parts: Sequence[ParsedPartition] = ()
    """What they were built from, for retention to keep."""
    notes: Sequence[str] = ()
    due: dt.date | None = None
    """The last day that was asked for."""

    @property
    def newest_day(self) -> dt.date | None:
        """Of those that have rows, if the rows were built."""
        return self.due and self.partitions[-1].source.date


def rows_on(config: Pipeline, day: dt.date, look: Look) -> BuiltRows:
    """One partition: the day's rows as the model gets them, with their profile, and labelled where the label is known.

    A pipeline without events gives the partition that holds the day, which in one file may hold others too.
    """
    if not config.has_days:
        raise ConfigError("The data does not come by day. Put `{date}` in `data.path`, or set `data.time_column`.")
    built = EventRows.of_days(config, Span(day, day), look).build([day], keeps_unlabelled=True)
    for each in built.partitions:
        if faults := each.faults(config.data.max_bad_rows, config.label):
            raise DataError(f"The rows of {day} cannot be read. {faults[0].message}")
    if not any(day in each.reading.parsed.days or each.reading.parsed.dropped for each in built.partitions):
        each_day = config.data.each
        why = f": no key has an event in the {each_day.active} before it" if each_day else ""
        raise MissingDataError(f"There are no rows for {day}{why}. Check {config.data.origin}, or name another day.")
    return built


def with_own_rows(config: Pipeline, logs: Mapping[str, Log], days: Span) -> Mapping[str, Log]:
    """Where the pipeline's earlier rows, or their labels, come from events, they are built before they can be a log."""
    needed = days_read(config, days, labelled=False).get(OWN_ROWS)
    of_label = any(is_of_label(config, each) for each in config.histories.values())
    if needed is None or not (config.data.each or (config.outcome and of_label)):
        return logs
    features = config_of(config, OWN_ROWS).features
    earlier = config.model_copy(update={"features": features, "outcome": config.outcome if of_label else None})
    own = logs.get(OWN_ROWS) or Log(OWN_ROWS, needed, [])
    counted = [Column(name=key_columns(config)[0], type="category")]
    profiling = ProfileSettings.of(config).model_copy(update={"columns": counted})
    given = [each.reading.parsed for each in own.partitions]
    built = RowBuilder(earlier, logs, given, profiling, keeps_unlabelled=True).build(needed.days)
    shards = indexed(config, [each.value for each in built.values()], settings_for_log(config, OWN_ROWS, is_built=True))
    return {**logs, OWN_ROWS: replace(own, shards=shards)}
