"""Divides a file into pieces, and reads pieces as batches of typed rows."""

import datetime as dt
import itertools
import logging
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

import pyarrow as pa

from mlcore.config.features import COLUMN_TYPES, rows_at_once
from mlcore.data.readers import rows
from mlcore.data.readers.batches import Batch, Converter
from mlcore.data.readers.digests import check_unchanged
from mlcore.data.readers.formats import format_of
from mlcore.data.readers.paths import partition_values
from mlcore.data.readers.rows import FilePiece, RawRows
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import DataError
from mlcore.records.data import SourceFile

log = logging.getLogger(__name__)
_SMALL_BYTES = 32 << 10
_MOST_FILES = 256


def pieces_of(file: SourceFile, settings: ParseSettings) -> list[FilePiece]:
    """Parts of the file, in order, that can be read apart. A small file is not even opened."""
    if file.size <= rows.PIECE_BYTES:
        return [FilePiece(file)]
    check_unchanged(file)
    return format_of(file, settings).split(file, settings)


def read_piece(piece: FilePiece, settings: ParseSettings, day: dt.date | None = None) -> Iterator[Batch]:
    """The piece's rows, a few megabytes at a time. `day` is the date of its partition."""
    file = piece.file
    check_unchanged(file)
    try:
        read = format_of(file, settings).read
        converter = Converter(file, settings, lambda: read(FilePiece(file), settings))
        logged = ""
        most = rows_at_once((column.type for column in settings.columns), sys.maxsize)
        for raw in (part for whole in read(piece, settings) for part in whole.parts(most)):
            if raw.form and raw.form != logged and not piece.start:
                log.info("%s is read with %s.", file.url, raw.form)
                logged = raw.form
            batch = converter.batch(raw, day)
            if batch.bad and settings.refuses_bad_rows:
                raise DataError(f"{batch.bad[0]} To set such rows aside, raise `data.max_bad_rows`.")
            yield batch
    except (DataError, FileNotFoundError):
        # A file that is being written looks broken, and that would be the wrong thing to report.
        check_unchanged(file)
        raise
    check_unchanged(file)


def links_in(file: SourceFile, settings: ParseSettings) -> Iterator[str]:
    """The addresses of the files that reading it would open."""
    read = format_of(file, settings).read
    converter = Converter(file, settings, lambda: read(FilePiece(file), settings))
    for raw in read(FilePiece(file), settings):
        yield from converter.links(raw)
    check_unchanged(file)


def read_pieces(pieces: Sequence[FilePiece], settings: ParseSettings, day: dt.date | None) -> Iterator[Batch]:
    """The rows that `read_piece` gives for each, in order.

    Many small files make one batch, since a batch has a price of its own however few its rows. Files that have anything
    to report, or whose cells could be read in two ways, are read one by one.
    """
    # A user's reader is called once for a file, and the files that cells name lie beside their own.
    joins = not (settings.reader or any(COLUMN_TYPES[each.type].has_links for each in settings.columns))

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
        batch = Converter(files[0], settings, _refuse).batch(raw, day)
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
