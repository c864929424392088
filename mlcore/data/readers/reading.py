"""Divides a file into pieces, and reads a piece as batches of typed rows."""

import datetime as dt
import logging
import sys
from collections.abc import Iterator

from mlcore.config.features import rows_at_once
from mlcore.data.readers import rows
from mlcore.data.readers.batches import Batch, chosen_rows, make_batch
from mlcore.data.readers.conversion import Converter
from mlcore.data.readers.digests import check_unchanged
from mlcore.data.readers.formats import format_of
from mlcore.data.readers.names import named_columns
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import DataError
from mlcore.records.data import SourceFile

log = logging.getLogger(__name__)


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
        yield from _batches(piece, settings, day)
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
        sources = named_columns(settings.names, chosen_rows(raw, settings, file).table, file)
        for column in settings.columns:
            yield from converter.links(column, sources[column.name]) if column.name in sources else ()
    check_unchanged(file)


def _batches(piece: FilePiece, settings: ParseSettings, day: dt.date | None) -> Iterator[Batch]:
    file = piece.file
    read = format_of(file, settings).read
    converter = Converter(file, settings, lambda: read(FilePiece(file), settings))
    logged = ""
    most = rows_at_once((column.type for column in settings.columns), sys.maxsize)
    for raw in (part for whole in read(piece, settings) for part in whole.parts(most)):
        if raw.form and raw.form != logged and not piece.start:
            log.info("%s is read with %s.", file.url, raw.form)
            logged = raw.form
        batch = make_batch(raw, file, settings, converter, day)
        if batch.bad and settings.refuses_bad_rows:
            raise DataError(f"{batch.bad[0]} To set such rows aside, raise `data.max_bad_rows`.")
        yield batch
