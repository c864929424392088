"""Notices a feed that has stopped, where no absent folder shows it."""

import datetime as dt
from collections.abc import Iterable
from itertools import pairwise

from mlcore.config import Pipeline
from mlcore.errors import MissingDataError
from mlcore.records.data import ParsedPartition
from mlcore.storage.workspace import Workspace

_RECENT_GAPS = 24
_ONE_ODD_GAP_IN = 12
_REGULAR_WEEKS = 4


def labelled_days(config: Pipeline, parsed: ParsedPartition) -> set[dt.date]:
    """A forecast keeps rows without a label. Those that were filled in ahead do not show that the feed is alive."""
    if not config.has_windows:
        return set(parsed.days)
    from mlcore.data.columns.declared import DAY
    from mlcore.data.ingest.pieces import read_shards

    stored: set[dt.date] = set()
    labelled: set[dt.date] = set()
    for shard in parsed.shards:
        table = read_shards([Workspace.of(config).home / shard.path], [DAY, *config.label])
        stored.update(table[DAY].unique().to_pylist())
        for name in config.label:
            labelled.update(table[DAY].filter(table[name].is_valid()).unique().to_pylist())
    return parsed.days.keys() - (stored - labelled)


def require_fresh(days: Iterable[dt.date], date: dt.date) -> None:
    """Raise if, by the rhythm of the days that have rows, a newer one was due by `date`."""
    known = sorted({day for day in days if day <= date})
    if known and (due := _next_due(known)) <= date:
        raise MissingDataError(
            f"The feed seems to have stopped: the newest usable row up to {date} is dated {known[-1]}, and another was "
            f"due by {due}. Restore the feed, or run for a day that has arrived with `--date {known[-1]}`. If rows or "
            "labels always come late, raise `schedule.lag_days`."
        )


def _next_due(known: list[dt.date]) -> dt.date:
    """The next weekday that has had rows every week, at the latest after the longest of the recent gaps.

    So weekends and monthly rows pass. A rare outage does not count among the gaps.
    """
    gaps = sorted(((later - earlier).days for earlier, later in pairwise(known[-_RECENT_GAPS - 1 :])), reverse=True)
    longest = gaps[len(gaps) // _ONE_ODD_GAP_IN] if gaps else 1
    ahead = [known[-1] + dt.timedelta(days=count) for count in range(1, longest + 1)]
    weeks = [dt.timedelta(weeks=count) for count in range(1, _REGULAR_WEEKS + 1)]
    due = next((day for day in ahead[:7] if {day - week for week in weeks} <= set(known)), ahead[-1])
    # The total of a week or a month is usually dated by its first day, and cannot exist before its last.
    return due + dt.timedelta(days=longest - 1 if gaps and gaps[-1] > 1 else 0)
