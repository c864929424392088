"""Matches the pipeline's column names to a file's columns, and to the fields inside them."""

import functools
import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json

from mlcore.data.columns.cells import MAX_FIELDS, array_of, how_many, simplified
from mlcore.data.readers.rows import BadRow, RawRows, check_width
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import DataError
from mlcore.records.data import SourceFile

_MOST_CELLS = 4_000_000


@functools.lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """The same for `Dep Delay` and `dep_delay`."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).replace("\ufeff", "").strip().casefold())


def match_columns(wanted: Sequence[str], found: Sequence[str], file: SourceFile) -> dict[str, int]:
    """The position of each wanted column that is there. The exact name wins over another spelling."""
    exact: dict[str, list[int]] = defaultdict(list)
    alike: dict[str, list[int]] = defaultdict(list)
    claimed = set(wanted)
    for position, name in enumerate(found):
        (exact[name] if name in claimed else alike[name_key(name)]).append(position)
    matched = {}
    for name in wanted:
        positions = exact[name] or alike[name_key(name)]
        if len(positions) > 1:
            rivals = " and ".join(f"{found[position]!r} (column {position + 1})" for position in positions[:3])
            raise DataError(f"{file.url} has the column {name!r} more than once: {rivals}. Rename or remove one.")
        if positions:
            matched[name] = positions[0]
    return matched


def named_columns(wanted: Sequence[str], table: pa.Table, file: SourceFile) -> dict[str, pa.Array]:
    """Each wanted column that is there. `basket.price` is the column of that name, or else a field of `basket`."""
    positions = match_columns(wanted, table.column_names, file)
    columns = {name: simplified(table[position]) for name, position in positions.items()}
    nested = [name for name in wanted if name not in columns and "." in name]
    if parents := _parents(nested, table.column_names):
        fields = flattened(table.select(parents))
        positions = match_columns(nested, fields.column_names, file)
        columns |= {name: simplified(fields[position]) for name, position in positions.items()}
    return columns


def flattened(table: pa.Table) -> pa.Table:
    """With a column for each field, at any depth, in place of each column of structs or of JSON objects."""
    names, columns = [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if fields := _fields(simplified(column)):
            inner = flattened(pa.table(fields))
            names += [f"{name}.{field}" for field in inner.column_names]
            columns += inner.columns
        else:
            names.append(name)
            columns.append(column)
    return pa.Table.from_arrays(columns, names)


def _fields(values: pa.Array) -> dict[str, pa.Array]:
    if pa.types.is_struct(values.type):
        return {field.name: child for field, child in zip(values.type, values.flatten(), strict=True)}
    # Objects are kept as JSON text where a field's type differs between rows.
    if not pa.types.is_string(values.type) or not how_many(pc.starts_with(values, '{"')):
        return {}
    objects = list(map(_object, values.to_pylist()))
    keys = Counter(itertools.chain.from_iterable(objects)).most_common(MAX_FIELDS)
    return {key: array_of([each.get(key) for each in objects]) for key, _ in keys}


def _object(text: str | None) -> dict[str, Any]:
    try:
        value = from_json(text or "{}")
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _parents(wanted: Sequence[str], found: Sequence[str]) -> list[int]:
    """The positions of the columns that wanted names may be fields of."""
    stems = {name_key(name[: dot.start()]) for name in wanted for dot in re.finditer(r"\.", name)}
    return [position for position, name in enumerate(found) if stems and name_key(name) in stems]


def with_folder_columns(table: pa.Table, values: Mapping[str, str | None]) -> pa.Table:
    """Adds what `key=value` folders say, where the file has no such column."""
    for name, value in values.items():
        if name_key(name) not in map(name_key, table.column_names):
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), table.num_rows))
    return table


def columns_to_read(found: Sequence[str], settings: ParseSettings, file: SourceFile) -> list[int]:
    """The positions that a format has to hand over. Where none is wanted: all, so that the error can list them."""
    check_width(file, len(found))
    matched = sorted({*match_columns(settings.names, found, file).values(), *_parents(settings.names, found)})
    return matched if matched and not settings.reads_every_column else list(range(len(found)))


def rows_of_records(
    records: Sequence[Mapping[str, Any]],
    origins: Sequence[tuple[int, str | bytes]],
    bad: list[BadRow],
    settings: ParseSettings,
    file: SourceFile,
) -> Iterator[RawRows]:
    """In one table, unless the records have so few fields in common that its nulls would fill the memory."""
    width = len(set().union(*records)) if settings.reads_every_column else 0
    check_width(file, width)
    step = _MOST_CELLS // (width + 1)
    for start in range(0, max(len(records), bool(bad)), step):
        table = table_of_records(records[start : start + step], settings, file)
        yield RawRows(table, origins[start : start + step].__getitem__, [] if start else bad)


def table_of_records(records: Sequence[Mapping[str, Any]], settings: ParseSettings, file: SourceFile) -> pa.Table:
    """For formats in which each row names its own fields, and leaves out the ones that it lacks."""
    found = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    names = [found[position] for position in columns_to_read(found, settings, file)]
    if not names:
        return pa.table({"": pa.nulls(len(records))})
    return pa.table({name: array_of([record.get(name) for record in records]) for name in names})
