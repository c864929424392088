"""Files that the user's own function reads."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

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
            for start in range(0, table.num_rows, rows.BATCH_ROWS):
                yield RawRows.numbered(table.slice(start, rows.BATCH_ROWS), first + start)
            first += table.num_rows


def _tables(result: Any, piece: FilePiece, settings: ParseSettings) -> Iterator[pa.Table]:
    if hasattr(result, "columns") or isinstance(result, Mapping) or not isinstance(result, Iterable):
        yield table_of(result)
        return
    records: list[Mapping[str, Any]] = []
    for item in result:
        is_row = isinstance(item, Mapping)
        if is_row:
            records.append(item)
        if records and (not is_row or len(records) == _RECORDS_A_BATCH):
            yield table_of_records(records, settings, piece.file)
            records = []
        if not is_row:
            yield table_of(item)
    if records:
        yield table_of_records(records, settings, piece.file)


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
