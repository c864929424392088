"""JSON Lines: one object on each line.

pyarrow's JSON reader is not used: it rounds large integers, drops the zones of dates, and refuses a whole file
when one value has another type than those above it.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import from_json

from mlcore.data.readers.names import name_key, rows_of_records
from mlcore.data.readers.paths import partition_values
from mlcore.data.readers.rows import BadRow, FilePiece, Format, RawRows, check_width, cut_short
from mlcore.data.readers.settings import ParseSettings
from mlcore.data.readers.streams import Text, after_last_line
from mlcore.errors import DataError
from mlcore.records.data import SourceFile

# An array, an indented object, or what pandas writes by default: one line, with row numbers as keys.
_DOCUMENT = re.compile(rb'\[|\{[ \t\r]*\n|\{"[^"]*":\{"\d+":[^\n]*\Z')
NUMBERS, TEXTS = PACKED = "\0numbers", "\0texts"
"""Columns in which each cell is a list of names with values."""
_MOST_COLUMNS = 64
# How such a text is read depends on the others in its column: it may be a date, or have a decimal comma.
_NEEDS_COLUMN = re.compile(r"\d[-.,/]|[.,]\d")


def split(file: SourceFile, settings: ParseSettings) -> list[FilePiece]:
    return Text(file, settings.csv.encoding).pieces(FilePiece(file), after_last_line)


def read(piece: FilePiece, settings: ParseSettings) -> Iterator[RawRows]:
    file = piece.file
    text = Text(file, settings.csv.encoding)
    if _DOCUMENT.match(text.head[text.start :].strip()):
        raise DataError(f"{file.url} is one JSON document. Write it as JSON Lines, with one object on each line.")
    for block in text.blocks(piece, after_last_line):
        records, origins, bad = [], [], []
        for line, content in zip(itertools.count(block.line), block.data.split(b"\n")):
            if not content.strip():
                continue
            try:
                record = from_json(content)
                if not isinstance(record, dict):
                    raise ValueError(f"found a {type(record).__name__}")
            except ValueError as error:
                if block.unfinished:
                    raise cut_short(file, f"it ends within line {line}") from None
                fault = str(error).replace("at line 1 ", "at ")
                bad.append(BadRow.at(file, line, f"expected one JSON object ({fault}). Correct the line.", content))
            else:
                records.append(record)
                origins.append((line, content))
        yield from rows_of_records(packed(records, settings, file), origins, bad, settings, file)


def packed(records: list[dict[str, Any]], settings: ParseSettings, file: SourceFile) -> Sequence[Mapping[str, Any]]:
    """Packs the fields that only the row hash reads, where records have many different ones.

    A column for each would cost its rows times their number. The hash of a row is the same either way.
    """
    names = set().union(*records) if settings.reads_every_column and not settings.keeps_source else set()
    if len(names) <= _MOST_COLUMNS:
        return records
    check_width(file, len(names))
    wanted = {name_key(name.partition(".")[0]) for name in (*settings.names, *partition_values(file))}
    kept = {name for name in names if name_key(name.partition(".")[0]) in wanted}
    if not kept:  # The error is going to list the file's own names.
        return records
    kept |= {name for name in names if not name or name.startswith("__index_level_")}
    kept |= {name for record in records for name, value in record.items() if not _is_plain(value)}
    return [_packed(record, kept) for record in records]


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return not _NEEDS_COLUMN.search(value)
    return value is None or (isinstance(value, int | float) and abs(value) < 2**53)


def _packed(record: dict[str, Any], kept: set[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in record.items():
        if name in kept:
            found[name] = value
        elif isinstance(value, str | bool):
            text = value if isinstance(value, str) else str(value).lower()
            found.setdefault(TEXTS, []).append({"name": name_key(name), "value": text})
        elif value is not None:
            found.setdefault(NUMBERS, []).append({"name": name_key(name), "value": float(value)})
    return found


FORMAT = Format(
    read,
    split,
    suffixes=(".jsonl", ".ndjson", ".json"),
    recognises=lambda head: head.lstrip(b"\xef\xbb\xbf \r\n").startswith((b'{"', b'{ "')),
)
