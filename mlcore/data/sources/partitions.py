"""Finds the partitions of a run: one for each day of its window, and of the logs that its rows are built from."""

import datetime as dt
from collections.abc import Iterable

from mlcore.config import Pipeline
from mlcore.config.history import OWN_ROWS
from mlcore.data import sources
from mlcore.data.events import needs
from mlcore.data.events.needs import DAY, Span
from mlcore.data.sources.links import with_links
from mlcore.data.sources.source import Day
from mlcore.errors import MissingDataError
from mlcore.records.data import Partition, Role

_LOOK_BACK_DAYS = 31


class _Partitions:
    """Those of one role. The source of a log is chosen and asked as if the log were the data."""

    def __init__(self, config: Pipeline, role: Role, span: Span, looking: bool = False) -> None:
        self._config, self._role, self._log = config, role, needs.log_of(role)
        view, read_as = (needs.config_of(config, self._log), "data") if self._log else (config, role)
        self.source = next(each for each in sources.SOURCES if each.reads(view, read_as))(view, span, read_as, looking)
        self.last = self.source.days[-1]

    def on(self, day: Day) -> Partition | None:
        with needs.errors_of(self._log):
            files = self.source.files(day)
        files = files if self._log else with_links(files, self._config)
        return Partition(date=day, role=self._role, files=files) if files else None

    def refresh(self, day: Day, *, always: bool = False) -> None:
        with needs.errors_of(self._log):
            self.source.refresh(day, always=always)

    def has_arrived(self) -> bool:
        with needs.errors_of(self._log):
            return not self.needed or any(map(self.source.has_arrived, self.needed))

    @property
    def days(self) -> list[Day]:
        """If a log lacks the first, also the last earlier one with files, which tells a gap from the log's start."""
        days = self.source.days
        if not self._log or days[0] is None or self.on(days[0]):
            return days
        earlier = (days[0] - count * DAY for count in range(1, _LOOK_BACK_DAYS + 1))
        return [*filter(None, [next(filter(self.on, earlier), None)]), *days]

    @property
    def needed(self) -> list[Day]:
        """A run needs one of these days: any of a ready-made split, and else its own, unless that may be empty."""
        if self._log and self.last and needs.settings_of(self._config, self._log).may_be_empty(self.last):
            return []
        return [self.last] if self.source.role == "data" else self.source.days[::-1]

    def planned(self) -> list[Partition]:
        """A log's days are listed even without files of their own, so that they can be accepted or found corrected."""
        found = {day: partition for day in self.days if (partition := self.on(day))}
        if self.needed and not found.keys() & self.needed:
            raise self.missing()
        for day in self.source.span.days if self._log else ():
            found.setdefault(day, Partition(date=day, role=self._role, files=[]))
        return sorted(found.values(), key=lambda each: each.date or dt.date.min)

    def missing(self) -> MissingDataError:
        subject = f"The partition for {self.last}" if self.last else "The data"
        subject += f" of the log {self._log!r}" if self._log else ""
        return MissingDataError(f"{subject} {needs.in_words_of(self._log, self.source.absence(self.last))}")


def _spans(config: Pipeline, date: dt.date) -> dict[Role, Span]:
    """The days that a run reads: of its logs of events, its data, and each ready-made split."""
    window = needs.window_of(config, date)
    # One day more, whose files may hold events of the day after.
    spans = {
        needs.role_of(log): Span(days.first - DAY, window.last if log == OWN_ROWS else date)
        for log, days in needs.logs_read(config, window, labelled=True).items()
    }
    return spans | dict.fromkeys([] if config.data.each else ["data", *config.data.paths], window)


def _of_run(config: Pipeline, date: dt.date, looking: bool = False) -> list[_Partitions]:
    return [_Partitions(config, role, span, looking) for role, span in _spans(config, date).items()]


def find_partitions(
    config: Pipeline, date: dt.date, *, refresh: bool = True, looking: bool = False
) -> tuple[list[Partition], list[dt.date]]:
    """The partitions of the window that ends on `date`, oldest first, and the days that have none.

    Without `refresh`, the days of a query are taken as they were last read.
    """
    if refresh:
        refresh_window(config, date, looking=looking)
    partitions = [partition for each in _of_run(config, date, looking) for partition in each.planned()]
    window = needs.window_of(config, date).days if config.data.dated and not config.data.each else []
    missing = sorted(set(window) - {each.date for each in partitions if each.role == "data"})
    allowed = config.data.max_missing_days
    if allowed is not None and len(missing) > allowed:
        shown = ", ".join(map(str, missing[:10])) + (", ..." if len(missing) > 10 else "")
        raise MissingDataError(
            f"{len(missing)} of the {len(window)} days up to {date} are absent from {config.data.origin}: {shown}. "
            f"`data.max_missing_days` allows {allowed}. Restore those days, or raise it."
        )
    return partitions, missing


def takes_snapshots(config: Pipeline, date: dt.date) -> bool:
    return any(each.source.takes_snapshots for each in _of_run(config, date))


def refresh_window(config: Pipeline, date: dt.date, *, whole: bool = False, looking: bool = False) -> None:
    """Take snapshots of the days that may have changed, newest first, or of the `whole` window."""
    for each in _of_run(config, date, looking):
        for day in reversed(each.days) if each.source.takes_snapshots else ():
            each.refresh(day, always=whole)
            # The run is going to fail, so the other days need not be read.
            if each.needed == [day] and not each.source.files(day):
                return


def look_ahead(config: Pipeline, date: dt.date, last: dt.date) -> None:
    """Read afresh the days up to `last` that a run for `date` does not reach. No run gets what this has read."""
    for each in _of_run(config, date, looking=True):
        for day in Span(each.last + DAY, last).days if each.last else ():
            each.refresh(day, always=True)


def partitions_on(config: Pipeline, date: dt.date) -> list[Partition]:
    """That day's own partitions as they are now, one for each role."""
    partitions = []
    for each in (_Partitions(config, role, Span(date, date)) for role in _spans(config, date)):
        each.refresh(each.last)
        partitions += [partition for partition in each.planned() if partition.date == date]
    return partitions


def partitions_between(
    config: Pipeline, role: Role, days: Span, planned: Iterable[Partition], *, refresh: bool
) -> list[Partition]:
    """Those that are there, for a command that only looks. The `planned` ones are taken as they are."""
    present = _Partitions(config, role, days, looking=True)
    known, wanted = {each.date: each for each in planned if each.role == role}, present.days
    for day in wanted:
        if refresh and day not in known:
            present.refresh(day)
    return [each for day in wanted if (each := known.get(day) or present.on(day)) and each.files]


def has_arrived(config: Pipeline, date: dt.date) -> bool:
    return awaited(config, date) is None


def awaited(config: Pipeline, date: dt.date) -> MissingDataError | None:
    """The error that a run for `date` would meet, if rows that it must have are not there. Nothing is written."""
    return next((each.missing() for each in _of_run(config, date) if not each.has_arrived()), None)


def current_partition(
    config: Pipeline, role: Role, day: Day, *, refresh: bool = False, looking: bool = False
) -> Partition | None:
    """One day as it is now, or None if it is absent. A query is run again only with `refresh`, which only looks."""
    date = day or config.schedule.default_date()
    present = role in _spans(config, date) and _Partitions(config, role, Span(date, date), looking or refresh)
    if not present or present.last != day:
        return None
    if refresh:
        present.refresh(day, always=True)
    return present.on(day)
