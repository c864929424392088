"""Parquet files, divided at their row groups."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from more_itertools import constrained_batches

from mlcore.data.columns.cells import simplified
from mlcore.data.readers import rows
from mlcore.data.readers.names import columns_to_read
from mlcore.data.readers.rows import FilePiece, Format, RawRows, unreadable
from mlcore.data.readers.settings import ParseSettings
from mlcore.data.readers.streams import opened
from mlcore.records.data import SourceFile


def split(file: SourceFile, settings: ParseSettings) -> list[FilePiece]:
    with _parquet(file) as parquet:
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
    pieces, start, line = [], 0, 1
    for run in constrained_batches(groups, rows.PIECE_BYTES, get_len=lambda each: each.total_byte_size, strict=False):
        pieces.append(FilePiece(file, start, start + len(run), line))
        start, line = start + len(run), line + sum(each.num_rows for each in run)
    return pieces or [FilePiece(file)]


def read(piece: FilePiece, settings: ParseSettings) -> Iterator[RawRows]:
    with _parquet(piece.file) as parquet:
        schema = parquet.schema_arrow
        fields = [schema.field(position) for position in columns_to_read(schema.names, settings, piece.file)]
        first = piece.line
        for index in range(parquet.num_row_groups)[piece.start : piece.end]:
            for table in _tables(parquet, index, [field.name for field in fields]):
                yield RawRows.numbered(table, first)
                first += table.num_rows
        if first == piece.line:
            yield RawRows.numbered(pa.schema(fields).empty_table(), first)


def _tables(parquet: "_File", index: int, names: list[str]) -> Iterator[pa.Table]:
    """A row group, a few megabytes at a time. It is read in steps that are small enough even for its longest rows."""
    step = min(int(2 * rows.BLOCK_BYTES / _row_bytes(parquet, index, names)) + 1, rows.BATCH_ROWS)
    waiting, count, size = [], 0, 0
    # Each column is read by itself, because pyarrow 10 crashes on joining those that damage has left unequal.
    columns = [parquet.iter_batches(step, [index], [name], use_threads=False) for name in dict.fromkeys(names)]
    for parts in itertools.zip_longest(*columns):
        if len({part.num_rows if part else 0 for part in parts}) > 1:
            raise pa.ArrowInvalid("its columns differ in length")
        fields = [field for part in parts for field in part.schema]
        batch = pa.RecordBatch.from_arrays([each for part in parts for each in part.columns], schema=pa.schema(fields))
        # Nothing else checks that stored text is UTF-8.
        batch.validate(full=True)
        waiting.append(batch)
        count, size = count + batch.num_rows, size + sum(simplified(column).nbytes for column in batch.columns)
        if size >= rows.BLOCK_BYTES or count + step > rows.BATCH_ROWS:
            yield pa.Table.from_batches(waiting)
            waiting, count, size = [], 0, 0
    if count:
        yield pa.Table.from_batches(waiting)


def _row_bytes(parquet: "_File", index: int, names: list[str]) -> float:
    """What a row may take once it is decoded. The stored size does not tell, since repeated values are stored once."""
    group = parquet.metadata.row_group(index)
    prefixes = tuple(f"{name}." for name in names)
    total = 0
    for position in range(group.num_columns):
        chunk = group.column(position)
        if f"{chunk.path_in_schema}.".startswith(prefixes):
            longest = max(parquet.schema.column(position).length, 8)
            if chunk.physical_type == "BYTE_ARRAY" and chunk.num_values:
                longest += parquet.longest_repeated(index, chunk)
            total += max(chunk.total_uncompressed_size, longest * chunk.num_values)
    return max(total / max(group.num_rows, 1), 1)


class _File(pq.ParquetFile):
    def __init__(self, source: Any) -> None:
        # With a buffer, a column is read a page at a time and not as a whole.
        # Spark's INT96 times, such as 9999-12-31, may not fit in nanoseconds.
        super().__init__(source, buffer_size=1 << 18, coerce_int96_timestamp_unit="us")
        self._source = source

    def longest_repeated(self, index: int, chunk: pq.ColumnChunkMetaData) -> int:
        """The length of the longest text that a column of a row group may hold many times while storing it once."""
        stored = int(chunk.total_uncompressed_size)
        if "DELTA_BYTE_ARRAY" in chunk.encodings or stored * chunk.num_values < rows.BLOCK_BYTES:
            return min(stored, rows.MAX_CELL_BYTES)
        if not any("DICTIONARY" in encoding for encoding in chunk.encodings):
            return 0
        # The first row brings the whole dictionary with it.
        path = [chunk.path_in_schema]
        encoded = pq.ParquetFile(self._source, metadata=self.metadata, read_dictionary=path, buffer_size=1 << 18)
        values = next(encoded.iter_batches(1, [index], path, use_threads=False)).column(0)
        while pa.types.is_nested(values.type):
            values = values.field(0) if pa.types.is_struct(values.type) else values.values
        if not pa.types.is_dictionary(values.type) or not len(values.dictionary):
            return min(stored, rows.MAX_CELL_BYTES)
        return int(pc.max(pc.binary_length(values.dictionary)).as_py())


@contextmanager
def _parquet(file: SourceFile) -> Iterator[_File]:
    with opened(file) as stream:
        source = stream if stream.seekable() else pa.BufferReader(stream.read())
        try:
            yield _File(source)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise unreadable(file, error) from None


FORMAT = Format(
    read,
    split,
    suffixes=(".parquet", ".pq", ".parq"),
    recognises=lambda head: head.startswith(b"PAR1"),
    has_schema=True,
)
