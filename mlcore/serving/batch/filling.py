"""Finds out which history columns the rows to score leave to mlcore, and for which days."""

import datetime as dt
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.config.events import DATE
from mlcore.config.history import HistoryColumn
from mlcore.data.columns.declared import Column
from mlcore.data.columns.timestamp.clock import local_days
from mlcore.data.events.index import moments_of
from mlcore.data.events.lookup import HistoryLookup
from mlcore.data.events.needs import Span
from mlcore.data.events.reading import with_moments
from mlcore.data.events.rows import Look
from mlcore.data.readers.batches import Batch
from mlcore.data.readers.formats import format_of
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import DataError
from mlcore.records.data import SourceFile


@dataclass(frozen=True)
class Filling:
    settings: ParseSettings
    """How the rows are read: without the columns that are filled in, and with their keys and times."""
    day: dt.date | None = None
    """Of rows that do not say."""
    columns: tuple[str, ...] = ()
    lookup: HistoryLookup | None = None
    """None if there is nothing to fill in."""

    @property
    def totals(self) -> list[str]:
        """The counts and sums over each history's longest window. A subset may well have no event in a shorter one."""
        histories = self.lookup.config.histories if self.lookup else {}
        return [
            column
            for name, history in histories.items()
            for column, (take, over) in history.columns(name).items()
            if take in ("count", "sum", "distinct") and over.seconds == max(each.seconds for each in history.over)
        ]

    def filled(self, rows: pa.Table) -> pa.Table:
        return self.lookup.filled(rows, self.columns) if self.lookup else rows


def filling_for(
    config: Pipeline,
    files: list[SourceFile],
    settings: ParseSettings,
    day: dt.date | None,
    *,
    is_own: bool = False,
) -> Filling:
    """`config` is the version's own. A history column that every file has is taken as the caller gives it.

    `is_own` says that the files are the pipeline's own for `day`. Then, as in training, a column `date` means nothing.
    """
    histories = {name: each.history for name, each in config.features.items() if isinstance(each, HistoryColumn)}
    times = [*filter(None, [config.data.time_column]), DATE]
    keys = [key for history in histories.values() for key in history.by]
    absent = _absent(files, settings, [*histories, *times, *keys]) if histories else set()
    wanted = {name: history for name, history in histories.items() if name in absent}
    if not wanted:
        return Filling(settings)
    needs_time = any(history.delay is not None for history in wanted.values())
    time = next((name for name in times[: 1 if needs_time else None] if name not in absent), None)
    time = config.data.time_column if is_own else time
    if time is None and (needs_time or day is None):
        raise DataError(
            f"{files[0].url} lacks {times[0]!r}, which the history {next(iter(wanted))!r} is counted back from. "
            f"Add that column{'' if needs_time else ', give --date'}, or give the history's own columns."
        )
    needed = [Column(name=key, type="category", role="other") for history in wanted.values() for key in history.by]
    needed += [Column(name=time, type="timestamp", role="other")] if time else []
    columns = {each.name: each for each in [*needed, *settings.columns] if each.name not in wanted}
    settings = with_moments(settings, config).model_copy(update={"columns": [*columns.values()], "time_column": time})
    # Of a file that holds every day, only that day's rows are scored.
    is_one_day = not time or (is_own and not config.data.dated)
    days = Span(day, day) if day and is_one_day else _days(files, settings)
    if days is None:
        return Filling(settings)
    # A log that only the given columns come from need not have arrived.
    features = {name: config.features[name] for name in wanted}
    lookup = HistoryLookup.open(config.model_copy(update={"features": features}), days, Look())
    return Filling(settings, None if time else day, tuple(wanted), lookup)


def _absent(files: list[SourceFile], settings: ParseSettings, names: list[str]) -> set[str]:
    """Those that some file lacks. Only in a format with a header or a schema does the first batch settle that."""
    columns = [Column(name=name, type="text") for name in dict.fromkeys([*names, *settings.names])]
    absent: set[str] = set()
    for file in files:
        batches = itertools.islice(
            _batches([file], settings, columns), 1 if format_of(file, settings).has_schema else None
        )
        absent |= set(names).intersection(*(batch.absent for batch in batches))
    return absent


def _days(files: list[SourceFile], settings: ParseSettings) -> Span | None:
    """From the first to the last that a row has. None if there are no rows."""
    found: set[dt.date] = set()
    for batch in _batches(files, settings, [each for each in settings.columns if each.name == settings.time_column]):
        found.update(np.unique(local_days(moments_of(batch.table), settings.timezone)).astype("datetime64[D]").tolist())
    return Span(min(found), max(found)) if found else None


def _batches(files: list[SourceFile], settings: ParseSettings, columns: list[Column]) -> Iterator[Batch]:
    lenient = settings.model_copy(update={"columns": columns, "refuses_bad_rows": False, "keeps_source": False})
    return (batch for file in files for batch in read_piece(FilePiece(file), lenient))
