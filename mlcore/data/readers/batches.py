"""Turns a format's raw rows into a typed batch, and sets aside the rows that cannot be used."""

import datetime as dt
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.category.values import category_text
from mlcore.data.columns.cells import mask
from mlcore.data.columns.declared import BUCKET, DAY, MOMENT, name_in_file
from mlcore.data.columns.timestamp.timestamps import INSTANT, Times, days_of
from mlcore.data.columns.values import Converted, Unusable
from mlcore.data.readers.buckets import key_buckets, row_buckets, with_digests
from mlcore.data.readers.conversion import Converter
from mlcore.data.readers.names import name_key, named_columns, with_folder_columns
from mlcore.data.readers.paths import partition_values
from mlcore.data.readers.rows import BadRow, RawRows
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


def make_batch(
    rows: RawRows, file: SourceFile, settings: ParseSettings, converter: Converter, day: dt.date | None
) -> Batch:
    rows = chosen_rows(rows, settings, file)
    source = with_folder_columns(rows.table, _needed_folders(file, settings))
    count = source.num_rows
    sources = named_columns(settings.names, source, file)
    if count and settings.names and not sources:
        raise _no_columns(file, settings, source.column_names)
    in_file = {column.name: name_in_file(column.name) for column in settings.columns}
    sources |= {name: sources[source_name] for name, source_name in in_file.items() if source_name in sources}
    converter.look_at(rows, sources)
    converted = {
        column.name: converter.convert(column, sources.get(column.name, pa.nulls(count)), rows)
        for column in settings.columns
    }
    columns = {name: each.values for name, each in converted.items()}
    columns[DAY] = _days(converted, settings, day, count)
    if settings.adds_moments:
        columns[MOMENT] = _moments(converted, settings, columns[DAY])
    if settings.by_hash:
        columns[BUCKET] = pa.array(_buckets(source, sources, file, settings, converter))

    unlabelled = np.zeros(count, bool)
    for column in settings.columns:
        # A blank list of tags is a label too: the row has none.
        is_always_known = column.type == "tags" and column.name in sources
        if column.role == "label" and not (settings.keeps_unlabelled or is_always_known):
            label = converted[column.name]
            unlabelled |= mask(label.values.is_null()) & (True if label.failed is None else ~label.failed)
    kept, bad = ~unlabelled, list(rows.bad)
    for name, failed, complaint in _faults(converted, sources, settings):
        # One is enough where it ends the run, and a wrong type makes every row bad.
        for row in np.flatnonzero(failed & kept)[: 1 if settings.refuses_bad_rows else None].tolist():
            line, text = rows.origin(row)
            cell = sources[name][row]
            value = str(cell.as_py()) if cell.is_valid else ""
            shown = repr(value if len(value) <= 80 else f"{value[:80]}...")
            bad.append(BadRow.at(file, line, f"column {name!r} holds {shown}, which {complaint}", text))
        kept &= ~failed
    unusable: dict[str, list[Unusable]] = {}
    for name, row, fault in ((name, *cell) for name, each in converted.items() for cell in each.unusable.items()):
        if kept[row] and settings.refuses_unusable:
            line, text = rows.origin(row)
            reason = f"column {name!r} holds {fault.shown}, which {fault.reason}. {fault.cure}"
            bad.append(BadRow.at(file, line, reason, text))
            kept[row] = False
        elif kept[row]:
            unusable.setdefault(name, []).append(fault)

    table = pa.table(columns)
    if not kept.all():
        table, source = table.filter(pa.array(kept)), source.filter(pa.array(kept)) if settings.keeps_source else None
    absent = [column.name for column in settings.columns if column.name not in sources]
    bad.sort(key=lambda row: row.line)
    zoned = converted[settings.time_column].zoned if settings.time_column else False
    zoned = zoned if isinstance(zoned, bool) else bool(pc.any(zoned).as_py())
    kept_source = source if settings.keeps_source else None
    zoned = zoned and table.num_rows > 0
    return Batch(table, int(unlabelled.sum()), bad, absent, kept_source, zoned, unusable)


def chosen_rows(rows: RawRows, settings: ParseSettings, file: SourceFile) -> RawRows:
    """The rows that `data.where` keeps. Values are compared as categories are, so 7 is also `7.0`."""
    where = settings.where
    if not (where and rows.table.num_rows):
        return rows
    wanted = set(map(name_key, where))
    folders = {name: value for name, value in partition_values(file).items() if name_key(name) in wanted}
    columns = named_columns(list(where), with_folder_columns(rows.table, folders), file)
    kept = np.ones(rows.table.num_rows, bool)
    for name, values in where.items():
        if name not in columns:
            raise DataError(f"{file.url} has no column {name!r}. Add it, or correct `data.where`.")
        kept &= mask(pc.is_in(category_text(columns[name], [], []), category_text(pa.array(values), [], [])))
    positions = np.flatnonzero(kept)
    return replace(rows, table=rows.table.take(positions), origin=lambda row: rows.origin(int(positions[row])))


def _faults(
    converted: dict[str, Converted], sources: dict[str, pa.Array], settings: ParseSettings
) -> list[tuple[str, np.ndarray, str]]:
    """A column, the rows in which it is at fault, and what is wrong."""
    faults = [(name, each.failed, each.complaint) for name, each in converted.items() if each.failed is not None]
    if settings.weight in sources:
        usable = mask(pc.greater_equal(converted[settings.weight].values, 0))
        faults.append((settings.weight, ~usable, "is no weight. Give every row a weight of 0 or more."))
    if settings.group in converted and settings.group in sources:
        ungrouped = mask(converted[settings.group].values.is_null())
        faults.append((settings.group, ungrouped, "puts the row in no group. Fill it in."))
    if settings.requires_time and settings.time_column in sources:
        undated = mask(converted[settings.time_column].values.is_null())
        faults.append((settings.time_column, undated, "gives the row no place in time. Fill it in."))
    return faults


def _needed_folders(file: SourceFile, settings: ParseSettings) -> dict[str, str | None]:
    wanted, hashes_rows = set(map(name_key, settings.names)), settings.by_hash and not settings.hash_key
    return {name: value for name, value in partition_values(file).items() if hashes_rows or name_key(name) in wanted}


def _days(converted: dict[str, Converted], settings: ParseSettings, day: dt.date | None, count: int) -> pa.Array:
    if day is not None or settings.time_column is None:
        return pa.repeat(pa.scalar(day, pa.date32()), count)
    time = converted[settings.time_column]
    if not pa.types.is_timestamp(time.values.type):
        raise ConfigError(f"`data.time_column` is {settings.time_column!r}, so declare that column a timestamp.")
    return days_of(Times(time.values, time.zoned), settings.timezone)


def _moments(converted: dict[str, Converted], settings: ParseSettings, days: pa.Array) -> pa.Array:
    """A time without a zone is what the pipeline's clock showed."""
    from mlcore.data.columns.timestamp.clock import instants_of

    time = converted[settings.time_column] if settings.time_column else Converted(days.cast(pa.timestamp("us")))
    written = time.values.cast(pa.int64()).fill_null(0).to_numpy()
    zoned = time.zoned if isinstance(time.zoned, bool) else mask(time.zoned)
    return pa.array(np.where(zoned, written, instants_of(written, settings.timezone))).cast(INSTANT)


def _buckets(
    source: pa.Table, sources: dict[str, pa.Array], file: SourceFile, settings: ParseSettings, converter: Converter
) -> np.ndarray:
    if settings.hash_key is None or not source.num_rows:
        images = {
            each.name: sources[each.name] for each in settings.columns if each.type == "image" and each.name in sources
        }
        return row_buckets(with_digests(source, images), converter, settings.hash_version)
    if settings.hash_key not in sources:
        raise DataError(f"{file.url} has no column {settings.hash_key!r}. Add it, or correct `split.key`.")
    return key_buckets(sources[settings.hash_key])


def _no_columns(file: SourceFile, settings: ParseSettings, found: list[str]) -> DataError:
    def listed(names: list[str]) -> str:
        return ", ".join(repr(name[:40]) for name in names[:8]) + (", ..." if len(names) > 8 else "")

    return DataError(
        f"{file.url} has none of the columns {listed(settings.names)}. Its columns are {listed(found)}. "
        "Correct the names, set `data.columns` if the file has no header, or set `data.csv.delimiter`."
    )
