"""JSON Lines: one object on each line.

pyarrow's JSON reader is not used: it rounds large integers, drops the zones of dates, and refuses a whole file
when one value has another type than those above it.
"""

import itertools
import re
from collections.abc import Iterator

from pydantic_core import from_json

from mlcore.data.readers.names import rows_of_records
from mlcore.data.readers.rare_fields import packed
from mlcore.data.readers.rows import BadRow, FilePiece, Format, RawRows, cut_short
from mlcore.data.readers.settings import ParseSettings
from mlcore.data.readers.streams import Text, after_last_line
from mlcore.errors import DataError
from mlcore.records.data import SourceFile

# An array, an indented object, or what pandas writes by default: one line, with row numbers as keys.
_DOCUMENT = re.compile(rb'\[|\{[ \t\r]*\n|\{"[^"]*":\{"\d+":[^\n]*\Z')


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


FORMAT = Format(
    read,
    split,
    suffixes=(".jsonl", ".ndjson", ".json"),
    recognises=lambda head: head.lstrip(b"\xef\xbb\xbf \r\n").startswith((b'{"', b'{ "')),
)
