"""Splits delimited text into records and cells, where pyarrow's parser cannot be trusted with it.

pyarrow knows no line numbers, lets an unclosed quote swallow the rows after it, and in version 10 can crash on a row
with too many cells. The `csv` module has a process-wide limit on cells, and cannot go on after a broken row.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlcore.config.data import Csv

_QUOTE = ord('"')


class Row(NamedTuple):
    start: int
    end: int
    line: int
    """Counted from 0."""
    cells: list[bytes] | None
    """None if its quotes are broken."""


class Splitter:
    def __init__(self, delimiter: str, csv: Csv) -> None:
        self.delimiter = delimiter.encode()
        self.quoting = csv.quoting
        self._escape = csv.escape
        escaped = re.escape(self.delimiter)
        spaces = b"" if delimiter == " " else b" *+"
        self._quoted = re.compile(spaces + rb'"((?:[^"]++|"")*+)("?)' + spaces)
        self._bare = re.compile(b"[^" + escaped + rb"\n]*")
        self._after = re.compile(escaped + rb"|\r*\n|\r*\Z")
        self._beside_quote = np.zeros(256, bool)
        self._beside_quote[list(self.delimiter + b'"\r\n')] = True
        self._in_cells = bytes(set(range(256)) - set(self.delimiter + b"\n" + b'"' * self.quoting))

    def rows(self, data: bytes) -> Iterator[Row]:
        """Every row, blank ones too, up to a quote that is never closed."""
        start = line = 0
        while start < len(data):
            end = data.find(b"\n", start) + 1 or len(data)
            cells: list[bytes] | None
            if self.quoting and data.find(b'"', start, end) >= 0:
                parsed = self._quoted_row(data, start, end)
                if parsed is None:
                    return
                end, cells = parsed
            else:
                cells = data[start:end].rstrip(b"\r\n").split(self.delimiter)
            yield Row(start, end, line, cells)
            start, line = end, line + data.count(b"\n", start, end)

    def is_regular(self, data: bytes, width: int) -> bool:
        """Whether the quotes in these whole rows are all where RFC 4180 puts them, and no row has too many cells."""
        if self._regularity(data) < 2:
            return False
        outside_quotes = data.translate(None, self._in_cells).replace(b'""', b"").split(b'"')[::2]
        return self.delimiter * width not in b"".join(outside_quotes)

    def with_doubled_quotes(self, data: bytes) -> bytes:
        """Where a backslash escapes quotes, a quote takes its place. The length stays the same."""
        if not self.quoting or self._escape == '"' or (b'\\"' not in data and not self._escape):
            return data
        doubled = re.sub(rb'\\[\\"]', lambda pair: pair[0] if pair[0][1] != _QUOTE else b'""', data)
        end = data.rfind(b"\n") + 1 or len(data)
        return doubled if self._escape else max(data, doubled, key=lambda each: self._regularity(each[:end]))

    def unescaped(self, data: bytes) -> bytes:
        """Whole rows as RFC 4180 writes them. Spark escapes a backslash too, but only inside quotes."""
        doubled = self.with_doubled_quotes(data + b"\n")[:-1] if b"\\" in data else data
        if doubled == data and self._escape != "\\":
            return data
        return re.sub(rb'"[^"]*"', lambda quoted: quoted[0].replace(b"\\\\", b"\\"), doubled)

    def cut(self, data: bytes) -> int:
        """The length of the whole rows that `data` starts with."""
        data = self.with_doubled_quotes(data)
        end = data.rfind(b"\n") + 1
        quotes = self._regular_quotes(data)
        if quotes is None:
            return max((row.end for row in self.rows(data[:end])), default=0)
        while (before := int(np.searchsorted(quotes, end))) % 2:
            end = data.rfind(b"\n", 0, quotes[before - 1]) + 1
        return end

    def _regularity(self, data: bytes) -> int:
        """0 if a quote is out of place, 1 if the last is not closed, else 2."""
        quotes = self._regular_quotes(data)
        return 0 if quotes is None else 2 - len(quotes) % 2

    def _regular_quotes(self, data: bytes) -> np.ndarray | None:
        if not self.quoting or b'"' not in data:
            return np.empty(0, np.int64)
        padded = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes = np.flatnonzero(padded == _QUOTE)
        outside = np.concatenate([padded[quotes[0::2] - 1], padded[quotes[1::2] + 1]])
        return quotes - 1 if self._beside_quote[outside].all() else None

    def _quoted_row(self, data: bytes, position: int, line_end: int) -> tuple[int, list[bytes] | None] | None:
        cells = []
        while True:
            if cell := self._quoted.match(data, position):
                if not cell[2]:
                    return None
                cells.append(cell[1].replace(b'""', b'"'))
            else:
                cell = self._bare.match(data, position)
                assert cell
                cells.append(cell[0].rstrip(b"\r"))
            after = self._after.match(data, cell.end())
            if after is None:
                return line_end, None
            position = after.end()
            if after[0] != self.delimiter:
                return position, cells
