"""Files that the user's own function reads."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
from more_itertools import chunked

from mlcore.data.columns.cells import array_of
from mlcore.data.readers import rows
from mlcore.data.readers.names import table_of_records
from mlcore.data.readers.rows import FilePiece, Format, RawRows
from mlcore.data.readers.settings import ParseSettings
from mlcore.runs.usercode import blame
from mlcore.storage import locate

_RECORDS_A_BATCH = 8192


def read(piece: FilePiece, settings: ParseSettings) -> Iterator[RawRows]:
    assert settings.reader
    reader = settings.reader
    first = 1
    what = f"{reader.function} in {reader.code.reference}, reading {piece.file.url},"
    # A generator runs the user's code as it is consumed, so the loop is inside the block too.
    with locate(piece.file.url).fetched() as path, blame(what):
        for table in _tables(reader.code.function(reader.function)(str(path)), piece, settings):
            yield from RawRows.numbered(table, first).parts(rows.BATCH_ROWS) if table.num_rows else ()
            first += table.num_rows


def _tables(result: Any, piece: FilePiece, settings: ParseSettings) -> Iterator[pa.Table]:
    if hasattr(result, "columns") or isinstance(result, Mapping) or not isinstance(result, Iterable):
        yield table_of(result)
        return
    for are_rows, items in itertools.groupby(result, lambda item: isinstance(item, Mapping)):
        if are_rows:
            yield from (table_of_records(records, settings, piece.file) for records in chunked(items, _RECORDS_A_BATCH))
        else:
            yield from map(table_of, items)


def table_of(value: Any) -> pa.Table:
    if isinstance(value, pa.Table):
        return value
    if isinstance(value, pa.RecordBatch):
        return pa.Table.from_batches([value])
    if not (hasattr(value, "columns") or isinstance(value, Mapping)):
        raise TypeError(
            f"expected an Arrow table, a DataFrame or a dict of columns, or an iterator of tables or of dicts with "
            f"one row each, and got {type(value).__name__}"
        )
    return pa.table({str(name): _column(column) for name, column in value.items()})


def _column(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return array_of(list(values))


FORMAT = Format(read)
