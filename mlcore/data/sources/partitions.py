"""Finds the partitions of a run: one for each day of its window."""

import datetime as dt
from collections.abc import Iterable

from mlcore.config import Pipeline
from mlcore.data.events.needs import Span, log_of
from mlcore.data.sources import source_of_days, sources_for
from mlcore.data.sources.links import with_links
from mlcore.data.sources.source import Day, Source
from mlcore.errors import MissingDataError
from mlcore.records.data import Partition, Role, SourceFile


def find_partitions(
    config: Pipeline, date: dt.date, *, refresh: bool = True, looking: bool = False
) -> tuple[list[Partition], list[dt.date]]:
    """The partitions of the window that ends on `date`, oldest first, and the days that have none.

    Without `refresh`, the days of a query are taken as they were last read.
    """
    if refresh:
        refresh_window(config, date, looking=looking)
    sources = sources_for(config, date, looking=looking)
    partitions = [partition for source in sources.values() for partition in _partitions(source)]
    window = sources["data"].days if "data" in sources else []
    found = {each.date for each in partitions if each.role == "data"}
    missing = [day for day in window if day and day not in found]
    allowed = config.data.max_missing_days
    if allowed is not None and len(missing) > allowed:
        shown = ", ".join(map(str, missing[:10])) + (", ..." if len(missing) > 10 else "")
        raise MissingDataError(
            f"{len(missing)} of the {len(window)} days up to {date} are absent from {config.data.origin}: {shown}. "
            f"`data.max_missing_days` allows {allowed}. Restore those days, or raise it."
        )
    return partitions, missing


def refresh_window(config: Pipeline, date: dt.date, *, whole: bool = False, looking: bool = False) -> None:
    """Take snapshots of the days that may have changed, newest first, or of the `whole` window."""
    for source in sources_for(config, date, looking=looking).values():
        for day in reversed(source.days) if source.takes_snapshots else ():
            source.refresh(day, always=whole)
            # The run is going to fail, so the other days need not be read.
            if source.needed == [day] and not source.files(day):
                return


def look_ahead(config: Pipeline, date: dt.date, last: dt.date) -> None:
    """Read afresh the days up to `last` that a run for `date` does not reach. No run gets what this has read."""
    for role, source in sources_for(config, date, looking=True).items():
        if source.takes_snapshots and (reached := source.days[-1]):
            for day in Span(reached, last).days[1:]:
                source_of_days(config, role, Span(day, day), looking=True).refresh(day, always=True)


def partitions_on(config: Pipeline, date: dt.date) -> list[Partition]:
    """That day's own partitions as they are now, one for each role."""
    partitions = []
    for source in (source_of_days(config, role, Span(date, date)) for role in sources_for(config, date)):
        source.refresh(source.days[-1])
        partitions += [partition for partition in _partitions(source) if partition.date == date]
    return partitions


def partitions_between(
    config: Pipeline, role: Role, days: Span, planned: Iterable[Partition], *, refresh: bool
) -> list[Partition]:
    """Those that are there, for a command that only looks. The `planned` ones are taken as they are."""
    source = source_of_days(config, role, days, looking=True)
    found = {each.date: each.files for each in planned if each.role == role}
    for day in (day for day in source.days if day not in found):
        if refresh:
            source.refresh(day)
        found[day] = _files(source, day)
    return [Partition(date=day, role=role, files=found[day]) for day in source.days if found.get(day)]


def has_arrived(config: Pipeline, date: dt.date) -> bool:
    return awaited(config, date) is None


def awaited(config: Pipeline, date: dt.date) -> MissingDataError | None:
    """The error that a run for `date` would meet, if rows that it must have are not there. Nothing is written."""
    sources = sources_for(config, date).values()
    late = (each for each in sources if each.needed and not any(map(each.has_arrived, each.needed)))
    return next(map(_missing, late), None)


def current_partition(
    config: Pipeline, role: Role, day: Day, *, refresh: bool = False, looking: bool = False
) -> Partition | None:
    """One day as it is now, or None if it is absent. A query is run again only with `refresh`, which only looks."""
    date = day or config.schedule.default_date()
    if role not in sources_for(config, date):
        return None
    source = source_of_days(config, role, Span(date, date), looking=looking or refresh)
    if source.days[-1] != day:
        return None
    if refresh:
        source.refresh(day, always=True)
    return Partition(date=day, role=role, files=files) if (files := _files(source, day)) else None


def _partitions(source: Source) -> list[Partition]:
    found = {day: files for day in source.days if (files := _files(source, day))}
    if source.needed and not found.keys() & source.needed:
        raise _missing(source)
    listed = sorted({*found, *source.days_to_watch}, key=lambda day: day or dt.date.min)
    return [Partition(date=day, role=source.role, files=found.get(day, [])) for day in listed]


def _files(source: Source, day: Day) -> list[SourceFile]:
    return source.files(day) if log_of(source.role) else with_links(source.files(day), source.config)


def _missing(source: Source) -> MissingDataError:
    day = source.days[-1]
    return MissingDataError(f"{f'The partition for {day}' if day else 'The data'} {source.absence(day)}")
