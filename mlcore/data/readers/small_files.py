"""Reads many small files as one batch, since a batch has a price of its own however few its rows.

Only where that changes nothing. Files that have anything to report, or whose cells could be read in two ways, are read
one by one.
"""

import datetime as dt
import itertools
from collections.abc import Iterator, Sequence
from typing import NoReturn

import pyarrow as pa

from mlcore.config.features import rows_at_once
from mlcore.data.readers import rows
from mlcore.data.readers.batches import Batch, make_batch
from mlcore.data.readers.conversion import Converter
from mlcore.data.readers.digests import check_unchanged
from mlcore.data.readers.formats import format_of
from mlcore.data.readers.paths import partition_values
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece, RawRows
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import DataError
from mlcore.records.data import SourceFile

_SMALL_BYTES = 32 << 10
_MOST_FILES = 256


def read_pieces(pieces: Sequence[FilePiece], settings: ParseSettings, day: dt.date | None) -> Iterator[Batch]:
    """The rows that `read_piece` gives for each, in order."""
    # A user's reader is called once for a file, and the files that cells name lie beside their own.
    joins = (
        not settings.reader
        and rows_at_once((each.type for each in settings.columns), rows.BATCH_ROWS) == rows.BATCH_ROWS
    )

    def kind(piece: FilePiece) -> object:
        file = piece.file
        is_small = joins and file.size <= _SMALL_BYTES and not piece.start and piece.end is None
        return is_small and (file.url.rpartition(".")[2], partition_values(file))

    for is_small, alike in itertools.groupby(pieces, kind):
        while group := list(itertools.islice(alike, _MOST_FILES)):
            if is_small and len(group) > 1 and (batch := _as_one([each.file for each in group], settings, day)):
                yield batch
            else:
                yield from (batch for piece in group for batch in read_piece(piece, settings, day))


class _NotAsOne(Exception):
    pass


def _refuse(*_: object) -> NoReturn:
    raise _NotAsOne


def _as_one(files: list[SourceFile], settings: ParseSettings, day: dt.date | None) -> Batch | None:
    try:
        join = format_of(files[0], settings).join
        table = (join and join(files, settings)) or _concatenated(files, settings)
        # Asking for a row's line, or for the rest of its file, means that the file matters.
        raw = RawRows(table[0], _refuse, delimiter=table[1])
        batch = make_batch(raw, files[0], settings, Converter(files[0], settings, _refuse), day)
        for file in files:
            check_unchanged(file)
    except (_NotAsOne, DataError, FileNotFoundError):
        return None
    return batch


def _concatenated(files: list[SourceFile], settings: ParseSettings) -> tuple[pa.Table, str]:
    parts: list[RawRows] = []
    size = 0
    for part in (part for file in files for part in format_of(file, settings).read(FilePiece(file), settings)):
        parts.append(part)
        size += part.table.nbytes
        differs = part.delimiter != parts[0].delimiter or not part.table.schema.equals(parts[0].table.schema)
        # Compressed files may hold far more than their size.
        if differs or part.bad or size > 8 * rows.BLOCK_BYTES:
            raise _NotAsOne
    if not parts:
        raise _NotAsOne
    return pa.concat_tables([part.table for part in parts]).combine_chunks(), parts[0].delimiter
