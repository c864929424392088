"""Turns a format's raw rows into a typed batch, and sets aside the rows that cannot be used."""

import datetime as dt
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.config.features import COLUMN_TYPES
from mlcore.data.columns import values_of
from mlcore.data.columns.category.values import category_text
from mlcore.data.columns.cells import as_text, blanked, is_numeric, mask
from mlcore.data.columns.declared import BUCKET, DAY, MOMENT, NULL_MARKER, Column, name_in_file
from mlcore.data.columns.number.values import NumberValues
from mlcore.data.columns.timestamp.timestamps import INSTANT, Times, days_of
from mlcore.data.columns.timestamp.values import TimestampValues
from mlcore.data.columns.values import AmbiguousCell, Converted, OpenFile, Unusable
from mlcore.data.readers.buckets import RowHasher, key_buckets, with_digests
from mlcore.data.readers.names import name_key, named_columns, with_folder_columns
from mlcore.data.readers.paths import partition_values
from mlcore.data.readers.rows import MAX_CELL_BYTES, BadRow, RawRows
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import ConfigError, DataError
from mlcore.records.data import SourceFile


@dataclass(frozen=True)
class Batch:
    """Rows read equal the table's rows plus `dropped` plus `bad`."""

    table: pa.Table
    """The wanted columns, DAY, and BUCKET where the split is by hash."""
    dropped: int = 0
    """Rows without a label."""
    bad: list[BadRow] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    """Wanted columns that the file lacks. They are null in the table."""
    source: pa.Table | None = None
    """The table's rows as the file has them, if the settings ask for that."""
    zoned: bool = False
    """Whether `data.time_column` was written with a zone."""
    unusable: dict[str, list[Unusable]] = field(default_factory=dict)
    """By column, the table's cells that are null because their image is lost or broken."""


class Converter:
    """Converts the rows of one file. Where a cell has two readings, the rest of the file is asked."""

    def __init__(self, file: SourceFile, settings: ParseSettings, whole_file: Callable[[], Iterator[RawRows]]) -> None:
        self._file, self._settings, self._whole_file = file, settings, whole_file
        self._markers = [*settings.csv.missing, NULL_MARKER]
        opened = OpenFile(file.url, settings.csv, self._markers, settings.label_markers, self._text_in_file)
        self._types = {
            kind: values_of(kind)(opened, [column for column in settings.columns if column.type == kind])
            for kind in COLUMN_TYPES
        }

    def batch(self, rows: RawRows, day: dt.date | None) -> Batch:
        """`day` is the date of the file's partition."""
        settings, rows = self._settings, self._chosen(rows)
        count, sources = rows.table.num_rows, named_columns(settings.names, rows.table, self._file)
        if count and settings.names and not sources:
            raise _no_columns(self._file, settings, rows.table.column_names)
        in_file = {column.name: name_in_file(column.name) for column in settings.columns}
        sources |= {name: sources[source_name] for name, source_name in in_file.items() if source_name in sources}
        for values in self._types.values():
            values.look_at(sources, rows.delimiter)
        converted = {
            each.name: self._convert(each, sources.get(each.name, pa.nulls(count)), rows) for each in settings.columns
        }
        time = converted[settings.time_column] if settings.time_column else None
        columns = {name: each.values for name, each in converted.items()} | {DAY: _days(time, settings, day, count)}
        if settings.adds_moments:
            columns[MOMENT] = _moments(time or Converted(columns[DAY].cast(pa.timestamp("us"))), settings.timezone)
        if settings.by_hash:
            columns[BUCKET] = pa.array(self._buckets(rows.table, sources))

        unlabelled = np.zeros(count, bool)
        for column in settings.columns:
            # A blank list of tags is a label too: the row has none.
            is_always_known = column.type == "tags" and column.name in sources
            if column.role == "label" and not (settings.keeps_unlabelled or is_always_known):
                label = converted[column.name]
                unlabelled |= mask(label.values.is_null()) & (True if label.failed is None else ~label.failed)
        kept, bad = ~unlabelled, list(rows.bad)
        for row, reason in _faults(converted, sources, settings, ~unlabelled):
            if kept[row]:
                line, text = rows.origin(row)
                bad.append(BadRow.at(self._file, line, reason, text))
                kept[row] = False

        table, source = pa.table(columns), rows.table if settings.keeps_source else None
        if not kept.all():
            table, source = (each if each is None else each.filter(pa.array(kept)) for each in (table, source))
        faults = {name: [each.unusable[row] for row in each.unusable if kept[row]] for name, each in converted.items()}
        return Batch(
            table,
            dropped=int(unlabelled.sum()),
            bad=sorted(bad, key=lambda row: row.line),
            absent=[column.name for column in settings.columns if column.name not in sources],
            source=source,
            zoned=bool(time and table.num_rows and np.any(_zoned(time))),
            unusable={name: cells for name, cells in faults.items() if cells},
        )

    def links(self, rows: RawRows) -> Iterator[str]:
        """The addresses of the files that converting these rows would open."""
        sources = named_columns(self._settings.names, self._chosen(rows).table, self._file)
        for column in self._settings.columns:
            yield from self._types[column.type].links(column, sources[column.name]) if column.name in sources else ()

    def _chosen(self, rows: RawRows) -> RawRows:
        """With the columns of the file's folders, and only those that `data.where` keeps."""
        settings, given = self._settings, partition_values(self._file)
        wanted, is_hashed = set(map(name_key, settings.names)), settings.by_hash and not settings.hash_key
        folders = {key: value for key, value in given.items() if is_hashed or name_key(key) in wanted}
        table = with_folder_columns(rows.table, folders)
        if not (settings.where and table.num_rows):
            return replace(rows, table=table)
        columns, kept = named_columns(list(settings.where), table, self._file), np.ones(table.num_rows, bool)
        for name, values in settings.where.items():
            if name not in columns:
                raise DataError(f"{self._file.url} has no column {name!r}. Add it, or correct `data.where`.")
            # As categories, so 7 is also `7.0`.
            kept &= mask(pc.is_in(category_text(columns[name], [], []), category_text(pa.array(values), [], [])))
        positions = np.flatnonzero(kept)
        return replace(rows, table=table.take(positions), origin=lambda row: rows.origin(int(positions[row])))

    def _convert(self, column: Column, source: pa.Array, rows: RawRows) -> Converted:
        try:
            converted = self._types[column.type].convert(column, source)
        except AmbiguousCell as cell:
            line, _ = rows.origin(cell.row)
            raise DataError(f"{self._file.url}, line {line}: column {column.name!r} holds {cell}") from None
        if not pa.types.is_string(converted.values.type):
            return converted
        too_long = mask(pc.greater(pc.binary_length(converted.values), MAX_CELL_BYTES))
        return converted.also(too_long, f"is over the limit of {MAX_CELL_BYTES >> 20} MiB a cell. Shorten it.")

    def _buckets(self, table: pa.Table, sources: dict[str, pa.Array]) -> np.ndarray:
        key, columns = self._settings.hash_key, self._settings.columns
        if key is None or not table.num_rows:
            images = {
                each.name: sources[each.name] for each in columns if each.type == "image" and each.name in sources
            }
            numbers, times = cast(NumberValues, self._types["number"]), cast(TimestampValues, self._types["timestamp"])
            return RowHasher(numbers, times, self._settings.hash_version).buckets(with_digests(table, images))
        if key not in sources:
            raise DataError(f"{self._file.url} has no column {key!r}. Add it, or correct `split.key`.")
        return key_buckets(sources[key])

    def _text_in_file(self, names: list[str]) -> Iterator[list[pa.Array]]:
        for rows in self._whole_file() if names else ():
            columns = named_columns(list(map(name_in_file, names)), rows.table, self._file).values()
            yield [blanked(as_text(column), self._markers) for column in columns if not is_numeric(column.type)]


def _faults(
    converted: dict[str, Converted], sources: dict[str, pa.Array], settings: ParseSettings, among: np.ndarray
) -> Iterator[tuple[int, str]]:
    """A row, and what is wrong with one of its cells."""
    faults = [(name, each.failed, each.complaint) for name, each in converted.items() if each.failed is not None]
    if settings.weight in sources:
        usable = mask(pc.greater_equal(converted[settings.weight].values, 0))
        faults.append((settings.weight, ~usable, "is no weight. Give every row a weight of 0 or more."))
    time = settings.time_column if settings.requires_time else None
    for needed, effect in ((settings.group, "puts the row in no group"), (time, "gives the row no place in time")):
        if needed in converted and needed in sources:
            faults.append((needed, mask(converted[needed].values.is_null()), f"{effect}. Fill it in."))
    for name, failed, complaint in faults:
        # One is enough where it ends the run, and a wrong type makes every row bad.
        for row in np.flatnonzero(failed & among)[: 1 if settings.refuses_bad_rows else None].tolist():
            value = str(cell.as_py()) if (cell := sources[name][row]).is_valid else ""
            yield row, f"column {name!r} holds {value[:80] + '...' * (len(value) > 80)!r}, which {complaint}"
    for name, each in converted.items() if settings.refuses_unusable else ():
        for row, fault in each.unusable.items():
            yield row, f"column {name!r} holds {fault.shown}, which {fault.reason}. {fault.cure}"


def _days(time: Converted | None, settings: ParseSettings, day: dt.date | None, count: int) -> pa.Array:
    if day is not None or time is None:
        return pa.repeat(pa.scalar(day, pa.date32()), count)
    if not pa.types.is_timestamp(time.values.type):
        raise ConfigError(f"`data.time_column` is {settings.time_column!r}, so declare that column a timestamp.")
    return days_of(Times(time.values, time.zoned), settings.timezone)


def _moments(time: Converted, zone: str) -> pa.Array:
    """A time without a zone is what the pipeline's clock showed."""
    from mlcore.data.columns.timestamp.clock import instants_of

    written = time.values.cast(pa.int64()).fill_null(0).to_numpy()
    return pa.array(np.where(_zoned(time), written, instants_of(written, zone))).cast(INSTANT)


def _zoned(time: Converted) -> np.ndarray | bool:
    return time.zoned if isinstance(time.zoned, bool) else mask(time.zoned)


def _no_columns(file: SourceFile, settings: ParseSettings, found: list[str]) -> DataError:
    def listed(names: list[str]) -> str:
        return ", ".join(repr(name[:40]) for name in names[:8]) + (", ..." if len(names) > 8 else "")

    return DataError(
        f"{file.url} has none of the columns {listed(settings.names)}. Its columns are {listed(found)}. "
        "Correct the names, set `data.columns` if the file has no header, or set `data.csv.delimiter`."
    )
