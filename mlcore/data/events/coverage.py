"""Which days a log covers, and which are missing from it. Everything here is a pure function."""

import datetime as dt
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate, groupby
from statistics import mean, median_low

from mlcore.data.events.needs import DAY, Span

_USUAL_DAYS = 28
_MOST_BY_CHANCE = 10
"""Days that usually have this many events between them have none by chance in 1 of 22,000 cases."""
_ON_TIME = 0.8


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
