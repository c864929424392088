"""CSV and its relatives. pyarrow parses each block, unless the block has something irregular in it."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import mark_ends, padded
from pyarrow import csv

from mlcore.data.readers.dialect import Dialect, detect_dialect
from mlcore.data.readers.names import columns_to_read, name_key
from mlcore.data.readers.quoting import Splitter
from mlcore.data.readers.rows import BadRow, FilePiece, Format, RawRows, cut_short
from mlcore.data.readers.settings import ParseSettings
from mlcore.data.readers.streams import Block, Text
from mlcore.errors import DataError
from mlcore.records.data import SourceFile
from mlcore.storage import locate

_TOTALS = re.compile(rb'(?i)[\s",;|]*+(grand total|totals?|summe|sum|gesamt):?[\s",;|]++[-\d][-+\d\s",;|.]*+')
_QUOTING_CURE = 'Write a quote inside quotes as "", or set `data.csv.escape` or `data.csv.quoting: false`.'


def split(file: SourceFile, settings: ParseSettings) -> list[FilePiece]:
    text = Text(file, settings.csv.encoding)
    dialect = detect_dialect(text, settings)
    if dialect is None:
        return [FilePiece(file)]
    splitter = Splitter(dialect.delimiter, settings.csv)
    return text.pieces(FilePiece(file, dialect.start, None, dialect.line), splitter.cut)


def read(piece: FilePiece, settings: ParseSettings) -> Iterator[RawRows]:
    text = Text(piece.file, settings.csv.encoding)
    dialect = detect_dialect(text, settings)
    if dialect is None:
        return
    parser = _Parser(piece.file, dialect, settings)
    body = piece if piece.start else replace(piece, start=dialect.start, line=dialect.line)
    empty = Block(b"", body.start, body.line)
    for _, is_last, block in mark_ends(padded(text.blocks(body, parser.splitter.cut), empty, 1)):
        rows = parser.parse(block, ends_file=is_last and piece.end is None)
        yield replace(rows, form=_form(dialect, text.encoding), delimiter=dialect.delimiter)


def join(files: Sequence[SourceFile], settings: ParseSettings) -> tuple[pa.Table, str] | None:
    """For ASCII files that start with the same header, which names every wanted column and so settles the dialect."""
    text = Text(files[0], settings.csv.encoding)
    dialect, wanted = detect_dialect(text, settings), set(map(name_key, settings.names))
    if not (dialect and dialect.line == 2 and text.splittable and len(wanted) > 1):
        return None
    header = text.head[: dialect.start]
    if b'"' in header or not header.endswith(b"\n") or not wanted <= set(map(name_key, dialect.names)):
        return None
    parser, bodies = _Parser(files[0], dialect, settings), []
    for file in files:
        content = locate(file.url).read_bytes()
        body = content[len(header) :]
        if not (content.startswith(header) and parser.is_plain(body)):
            return None
        bodies.append(body)
    table = parser.with_pyarrow(b"".join(bodies))
    return None if table is None else (table, dialect.delimiter)


def _form(dialect: Dialect, encoding: str) -> str:
    traits = [
        encoding != "utf-8" and encoding,
        dialect.delimiter != "," and f"delimiter {dialect.delimiter!r}",
        dialect.title_lines and f"header on line {dialect.title_lines + 1}",
    ]
    return ", ".join(str(trait) for trait in traits if trait)


class _Parser:
    def __init__(self, file: SourceFile, dialect: Dialect, settings: ParseSettings) -> None:
        self.splitter = Splitter(dialect.delimiter, settings.csv)
        self._file = file
        self._dialect = dialect
        # Columns at the end that have no name may be absent from a row, and must be blank in it.
        self._width = max((position + 1 for position, name in enumerate(dialect.names) if name), default=1)
        self._kept = columns_to_read(dialect.names[: self._width], settings, file)
        self._names = [dialect.names[position] for position in self._kept]
        self._blank_row = re.compile(rb'\n[ \t"' + re.escape(self.splitter.delimiter) + rb"]++\r?\n")

    def parse(self, block: Block, ends_file: bool) -> RawRows:
        data = self.splitter.unescaped(block.data)
        block = replace(block, data=self._with_nulls(data) if self._dialect.quotes_all_text else data)
        totals = self._totals_start(block.data) if ends_file else None
        if totals is None:
            return self._rows(block)
        rows = self._rows(replace(block, data=block.data[:totals]))
        line = block.line + block.data.count(b"\n", 0, totals)
        row = BadRow.at(self._file, line, "the last row looks like a row of totals. Remove it.", block.data[totals:])
        return replace(rows, bad=[*rows.bad, row])

    def is_plain(self, body: bytes) -> bool:
        """Whether a file's rows read the same when those of another file follow them."""
        if not body.isascii() or b"\\" in body or self._totals_start(body) is not None:
            return False
        return self.splitter.cut(body) == len(body) if b'"' in body else body[-1:] in b"\n"

    def _with_nulls(self, data: bytes) -> bytes:
        """Where all text is quoted, a bare NA is R's missing value, and `"NA"` a word."""
        if b"NA" not in data:
            return data
        parts = data.split(b'"')
        in_cell = rb"[^\r\n" + re.escape(self.splitter.delimiter) + rb"]"
        bare = re.sub(rb"NA(?<!%bNA)(?!%b)" % (in_cell, in_cell), b"", b'"'.join(parts[::2]))
        parts[::2] = bare.split(b'"')
        return b'"'.join(parts)

    def _totals_start(self, data: bytes) -> int | None:
        """A spreadsheet's last row, `Total` and some sums, would otherwise be trained on as one huge example."""
        start = data.rstrip(b' \t\r\n"' + self.splitter.delimiter).rfind(b"\n") + 1
        found = _TOTALS.fullmatch(data, start)
        is_new_word = found and start and found[1] not in data[:start]
        return start if is_new_word and self.splitter.cut(data[:start]) == start else None

    def _rows(self, block: Block) -> RawRows:
        table = self.with_pyarrow(block.data)
        if table is None:
            return self._row_by_row(block)
        slowly = functools.cache(lambda: self._row_by_row(block))
        return RawRows(table, lambda row: slowly().origin(row))

    def with_pyarrow(self, data: bytes) -> pa.Table | None:
        has_bare_return = b"\r" in data and data.count(b"\r") != data.count(b"\r\n")
        if has_bare_return or not self.splitter.is_regular(data, len(self._dialect.names)):
            return None
        labels = [str(position) for position in range(len(self._dialect.names))]
        included = [labels[position] for position in self._kept] + labels[self._width :]
        quote = '"' if self.splitter.quoting else False
        try:
            table = csv.read_csv(
                pa.py_buffer(data),
                csv.ReadOptions(column_names=labels, use_threads=False, block_size=len(data) + 1),
                csv.ParseOptions(delimiter=self._dialect.delimiter, quote_char=quote, newlines_in_values=b'"' in data),
                csv.ConvertOptions(include_columns=included, column_types=dict.fromkeys(included, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if any(pc.max(pc.binary_length(unnamed)).as_py() for unnamed in table.columns[len(self._kept) :]):
            return None
        has_blank_cell = not pc.min(pc.binary_length(pc.ascii_trim_whitespace(table[0]))).as_py()
        if has_blank_cell and self._blank_row.search(b"\n" + data + b"\n"):
            return None
        return pa.Table.from_arrays(table.columns[: len(self._kept)], self._names)

    def _row_by_row(self, block: Block) -> RawRows:
        good, origins, bad = [], [], []
        end = 0
        for row in self.splitter.rows(block.data):
            end, line, text = row.end, block.line + row.line, block.data[row.start : row.end]
            if row.cells is not None and not b"".join(row.cells).strip(b" \t\x1a"):
                continue
            if row.cells and len(row.cells) < self._width and not text.endswith(b"\n"):
                raise cut_short(self._file, f"it ends in line {line}, after {len(row.cells)} of {self._width} cells")
            try:
                good.append(self._kept_cells(row.cells))
                origins.append((line, text))
            except ValueError as fault:
                bad.append(BadRow.at(self._file, line, str(fault), text))
        if end < len(block.data):
            line = block.line + block.data.count(b"\n", 0, end)
            raise DataError(
                f"{self._file.url}, line {line}: a quote is never closed, so the file may be cut short. {_QUOTING_CURE}"
            )
        columns = zip(*good, strict=True) if good else [()] * len(self._kept)
        table = pa.Table.from_arrays([pa.array(cells, pa.string()) for cells in columns], self._names)
        return RawRows(table, origins.__getitem__, bad)

    def _kept_cells(self, cells: list[bytes] | None) -> list[str]:
        if cells is None:
            raise ValueError(f"a quote is out of place. {_QUOTING_CURE}")
        if len(cells) < self._width or b"".join(cells[self._width :]).strip():
            raise ValueError(
                f"expected {self._width} cells, found {len(cells)}. "
                f"Complete the row, or quote the cells that hold {self._dialect.delimiter!r}."
            )
        return [cells[position].decode() for position in self._kept]


FORMAT = Format(read, split, suffixes=(".csv", ".tsv", ".tab", ".psv"), has_schema=True, join=join)
