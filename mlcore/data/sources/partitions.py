"""Finds the partitions of a run: one for each day of its window."""

import datetime as dt

from mlcore.config import Pipeline
from mlcore.data.sources import sources_for
from mlcore.data.sources.links import with_links
from mlcore.data.sources.source import Day, Source
from mlcore.errors import MissingDataError
from mlcore.records.data import Partition, Role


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
    window, found = sources["data"].days, {each.date for each in partitions if each.role == "data"}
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
            if _needed(source) == [day] and not source.files(day):
                return


def partitions_on(config: Pipeline, date: dt.date) -> list[Partition]:
    """That day's own partitions as they are now, one for each role."""
    one_day = config.model_copy(update={"data": config.data.model_copy(update={"window_days": 1})})
    return [partition for partition in find_partitions(one_day, date)[0] if partition.date == date]


def has_arrived(config: Pipeline, date: dt.date) -> bool:
    return awaited(config, date) is None


def awaited(config: Pipeline, date: dt.date) -> MissingDataError | None:
    """The error that a run for `date` would meet, if rows that it must have are not there. Nothing is written."""
    late = (each for each in sources_for(config, date).values() if not any(map(each.has_arrived, _needed(each))))
    return next(map(_missing, late), None)


def current_partition(
    config: Pipeline, role: Role, day: Day, *, refresh: bool = False, looking: bool = False
) -> Partition | None:
    """One day as it is now, or None if it is absent. A query is run again only with `refresh`, which only looks."""
    source = sources_for(config, day or config.schedule.default_date(), looking=looking or refresh).get(role)
    if source is None or source.days[-1] != day:
        return None
    if refresh:
        source.refresh(day, always=True)
    files = source.files(day)
    return Partition(date=day, role=role, files=with_links(files, config)) if files else None


def _partitions(source: Source) -> list[Partition]:
    found = {day: files for day in source.days if (files := source.files(day))}
    if not found.keys() & _needed(source):
        raise _missing(source)
    return [
        Partition(date=day, role=source.role, files=with_links(files, source.config)) for day, files in found.items()
    ]


def _missing(source: Source) -> MissingDataError:
    day = source.days[-1]
    return MissingDataError(f"{f'The partition for {day}' if day else 'The data'} {source.absence(day)}")


def _needed(source: Source) -> list[Day]:
    """A run needs one of these days: its own of the data, and any of a ready-made split."""
    return source.days[-1:] if source.role == "data" else source.days[::-1]
