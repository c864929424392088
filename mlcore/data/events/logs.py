"""Opens a log: reads its new partitions, makes sure that no day is missing, and indexes it by key."""

import datetime as dt
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, groupby
from statistics import mean, median_low

from mlcore.config import Pipeline
from mlcore.config.history import OWN_ROWS
from mlcore.data.events.index import IndexedShard, indexed, settings_for_log
from mlcore.data.events.needs import DAY, Span, config_of, errors_of, in_words_of, role_of, settings_of
from mlcore.data.events.reading import Code, with_moments
from mlcore.data.ingest.partitions import read_partitions
from mlcore.data.ingest.stored import StoredPartition
from mlcore.data.readers.settings import parse_settings
from mlcore.errors import DataError, MissingDataError
from mlcore.records.data import Partition
from mlcore.storage.workspace import Workspace

_RECENT_FOLDERS = 7
_DAYS_SHOWN = 5
_USUAL_DAYS = 28
_MOST_BY_CHANCE = 10
"""Days that usually have this many events between them have none by chance in 1 of 22,000 cases."""
_ON_TIME = 0.8


@dataclass(frozen=True)
class Log:
    name: str
    known: Span
    """The days whose events are all here."""
    shards: list[IndexedShard]
    partitions: list[StoredPartition] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def digests(self, by: tuple[str, ...], days: Span) -> list[int]:
        """Of the events of each day, as far as the log reaches. A day without events has 0."""
        return [self._digests[by, day] % 2**64 for day in Span(days.first, min(days.last, self.known.last)).days]

    def events_in(self, days: Span) -> int:
        return sum(count for shard in self.shards for day, count in shard.days.items() if days.holds(day))

    @cached_property
    def _digests(self) -> Counter[tuple[tuple[str, ...], dt.date]]:
        digests = Counter[tuple[tuple[str, ...], dt.date]]()
        for by, index in (each for shard in self.shards for each in shard.indexes.items()):
            digests.update({(by, day): digest for day, digest in index.digests.items()})
        return digests


def title_of(log: str) -> str:
    return "the pipeline's own rows" if log == OWN_ROWS else f"the log {log!r}"


def read_log(
    config: Pipeline, name: str, partitions: Sequence[Partition], needed: Span, code: Code
) -> list[StoredPartition]:
    """The partitions, parsed and profiled. Each is read once."""
    view = config_of(config, name)
    parsing = with_moments(parse_settings(view, code), view).model_copy(update={"keeps_unlabelled": True})
    # To the readers, the log is the data of `view`.
    as_data = [each.model_copy(update={"role": "data"}) for each in partitions]
    with errors_of(name):
        stored = read_partitions(Workspace.of(config), view, as_data, parsing, Span(needed.first - DAY, needed.last))
    return [replace(each, source=each.source.model_copy(update={"role": role_of(name)})) for each in stored]


def open_log(
    config: Pipeline,
    name: str,
    partitions: Sequence[Partition],
    needed: Span,
    date: dt.date | None,
    code: Code,
    due: dt.date = dt.date.min,
) -> Log:
    """The log as it was at the end of `date`. Without one, it goes as far as it has come, and at least to `due`."""
    settings, stored = settings_of(config, name), []
    for each in read_log(config, name, partitions, needed, code):
        day = each.source.date
        if not (faults := each.faults(settings.max_bad_rows)):
            stored.append(each)
        elif date or day is None or day <= needed.last:
            which = f" for {day}" if day else ""
            fault = in_words_of(name, faults[0].message)
            raise DataError(f"The events of {title_of(name)}{which} cannot be read. {fault}")
    shards = indexed(config, [each.reading.parsed for each in stored], settings_for_log(config, name))

    folders, counts = _events_by_day(stored, shards)
    arrived, yesterday = sorted(folders or counts), config.schedule.local_day() - DAY
    last = date or max([due, *(day for day in arrived if day <= yesterday)])
    if not arrived or arrived[0] > last:
        if date or due >= needed.first:
            raise MissingDataError(f"There is no event in {title_of(name)} from {needed.first} to {last}. Check it.")
        return Log(name, Span(needed.first, needed.first - DAY), [])

    late = days_late((day, folders[day]) for day in sorted(folders)[-_RECENT_FOLDERS:])
    known = Span(max(arrived[0], needed.first), last - late * DAY)
    relied_on = Span(known.first, last if date else min(last, needed.last))
    absent = [day for day in relied_on.days if folders and day not in folders and not settings.may_be_empty(day)]
    since_start = {day: count for day, count in counts.items() if day >= arrived[0]}
    empty = empty_days(since_start, Span(known.first, min(known.last, relied_on.last)), settings.may_be_empty)
    if missing := sorted({*absent, *empty}):
        raise _missing(name, missing)
    _require_no_copies(name, shards, folders, relied_on)
    log = Log(name, known, shards, stored, _notes(name, needed, arrived[0], late))
    if known.last < due:
        raise MissingDataError(f"The rows need the events of {due}. {log.notes[-1]}")
    return log


def _events_by_day(
    stored: list[StoredPartition], shards: list[IndexedShard]
) -> tuple[dict[dt.date, Counter[dt.date]], Counter[dt.date]]:
    """For the files of each day, and for the whole log. One file that holds every day has shards only for some."""
    folders = {each.source.date: Counter[dt.date]() for each in stored if each.source.date}
    for shard in shards:
        if shard.date:
            folders[shard.date].update(shard.days)
    counts = Counter[dt.date]()
    for days in folders.values() or [each.reading.parsed.days for each in stored]:
        counts.update(days)
    return folders, counts


def _require_no_copies(
    name: str, shards: list[IndexedShard], folders: Mapping[dt.date, Counter[dt.date]], days: Span
) -> None:
    """As where each night's export holds the last week, or a file was delivered again. One equal event is no proof."""
    digests = Counter[tuple[dt.date, dt.date]]()
    for shard in shards:
        for day, digest in next(iter(shard.indexes.values())).digests.items():
            if shard.date and days.holds(day) and folders[shard.date][day] > 1:
                digests[shard.date, day] += digest
    first: dict[int, dt.date] = {}
    for (folder, day), digest in sorted((+digests).items()):
        if (earlier := first.setdefault(digest % 2**64, folder)) != folder:
            raise DataError(
                f"In {title_of(name)}, the files of {earlier} and of {folder} both hold the events of {day}, which "
                "would count twice. Remove the repeats, or name one file that holds each event once."
            )


def _missing(name: str, days: list[dt.date]) -> MissingDataError:
    shown = ", ".join(map(str, days[:_DAYS_SHOWN]))
    more = f" and {len(days) - _DAYS_SHOWN} more days" if len(days) > _DAYS_SHOWN else ""
    allow = "set `data.max_missing_days`" if name == OWN_ROWS else f"list it under `events.{name}.quiet_days`"
    return MissingDataError(
        f"Events are missing from {title_of(name)} on {shown}{more}, which would be read as if nothing had happened. "
        f"Restore them. If nothing did happen on a day, {allow}."
    )


def _notes(name: str, needed: Span, begins: dt.date, late: int) -> list[str]:
    notes = []
    if begins > needed.first:
        notes.append(
            f"The first day of {title_of(name)} is {begins}, and the rows' windows reach back to {needed.first}. "
            "A history that starts before that day counts only the events since, and earlier rows are not trained on."
        )
    if late:
        notes.append(
            f"Many events of {title_of(name)} come in the files of a later day, so its last {late} "
            f"{'day is' if late == 1 else 'days are'} not complete and not used. If the files are divided by the days "
            "of another time zone, make that `schedule.timezone`."
        )
    return notes


def empty_days(counts: Mapping[dt.date, int], days: Span, may_be_empty: Callable[[dt.date], bool]) -> list[dt.date]:
    """The days without events that chance does not explain. `counts` has the events of each day since the log began."""
    busy = sorted(day for day, count in counts.items() if count and day <= days.last)
    if not busy:
        return []
    known = Span(max(busy[0], min(days.first, busy[-1]) - _USUAL_DAYS * DAY), busy[-1]).days

    def usual(day: dt.date) -> float:
        alike = [other for other in known if other.weekday() == day.weekday() and other != day]
        return mean(counts.get(other, 0) for other in alike or known)

    missing = []
    for is_empty, run in groupby(days.days, lambda day: day > busy[0] and not counts.get(day)):
        expected = {day: usual(day) for day in run if is_empty and not may_be_empty(day)}
        if sum(expected.values()) >= _MOST_BY_CHANCE:
            missing += [day for day, events in expected.items() if events]
    return missing


def days_late(folders: Iterable[tuple[dt.date, Mapping[dt.date, int]]]) -> int:
    """How many days after their own most events are delivered, from each folder's day and its events by day.

    It is 1 where a folder is named for the day of the export, or for the day in a zone far to the east.
    """
    lags = []
    for delivered, counts in folders:
        late = Counter[int]()
        for day, count in counts.items():
            late[max((delivered - day).days, 0)] += count
        within = zip(sorted(late), accumulate(late[days] for days in sorted(late)), strict=True)
        lags += [days for days, count in within if count >= _ON_TIME * late.total()][:1]
    return median_low(lags) if lags else 0
