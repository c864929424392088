"""Finds a delimited file's delimiter and header."""

import itertools
import re
import statistics
from dataclasses import dataclass

from mlcore.data.readers.names import name_key
from mlcore.data.readers.quoting import Row, Splitter
from mlcore.data.readers.rows import check_width
from mlcore.data.readers.settings import ParseSettings
from mlcore.data.readers.streams import HEAD_BYTES, Text
from mlcore.errors import DataError

DELIMITERS = ",;\t|\x01"
_ROWS_SEARCHED = 50
_LINES_SEARCHED_FOR_BARE_TEXT = 200
_BARE_IN_R = re.compile(rb"\b(NA|NaN|Inf|TRUE|FALSE)\b|\de[-+]")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: list[str]
    start: int
    line: int
    """The offset and the line at which the rows begin."""
    title_lines: int = 0
    quotes_all_text: bool = False
    """As R does."""


def detect_dialect(text: Text, settings: ParseSettings) -> Dialect | None:
    """None for a file of blank lines."""
    skipped = settings.csv.skip_rows or 0
    head = b"".join(text.head[text.start :].split(b"\n", skipped)[skipped:])
    start = len(text.head) - len(head)
    if not head.strip():
        return None
    wanted = {name_key(name) for name in settings.names}
    searched = _ROWS_SEARCHED if settings.csv.skip_rows is None and not settings.header else 1

    def with_header(delimiter: str, row: Row) -> Dialect:
        if row.end == len(head) and len(text.head) >= HEAD_BYTES and not head.endswith(b"\n"):
            raise DataError(f"{text.file.url} has no end of a line in its first MiB. Check that it is a CSV file.")
        count = head.count(b"\n", 0, row.end)
        names, from_r = _names(row), settings.csv.quoting and head.startswith(b'"') and _quotes_all_text(head)
        if from_r and _have_row_names(head[row.end :], len(names), Splitter(delimiter, settings.csv)):
            names.insert(0, "")
        return Dialect(delimiter, names, start + row.end, skipped + 1 + count, skipped + row.line, from_r)

    samples: dict[str, list[Row]] = {}
    for delimiter in settings.csv.delimiter or DELIMITERS + " " * bool(re.match(rb'"[^"\n]*" "', head)):
        splitter = Splitter(delimiter, settings.csv)
        rows = splitter.rows(splitter.with_doubled_quotes(head))
        filled = (row for row in rows if row.cells and any(cell.strip() for cell in row.cells))
        first = next(filled, None)
        if first is None:
            continue
        check_width(text.file, _width(first))
        if len(wanted) > 1 and _hits(first, wanted) == len(wanted):
            return with_header(delimiter, first)
        samples[delimiter] = [first, *itertools.islice(filled, _ROWS_SEARCHED)]
    if not samples:
        raise DataError(f"{text.file.url} has no readable header. Look for an unclosed quote in its first line.")

    if settings.header:
        width = len(settings.header)
        delimiter = max(samples, key=lambda each: sum(_width(row) == width for row in samples[each]))
        first = samples[delimiter][0]
        if wanted and _hits(first, wanted) == len(wanted):
            return with_header(delimiter, first)
        return Dialect(delimiter, settings.header, start, skipped + 1, skipped)

    # The header is the row that names most of the wanted columns. A title may name one too, but is narrower.
    candidates = [(delimiter, row) for delimiter, rows in samples.items() for row in rows[:searched]]
    delimiter, header = max(candidates, key=lambda each: (_hits(each[1], wanted), _filled(each[1]), -each[1].line))
    if not _hits(header, wanted):
        delimiter = max(samples, key=lambda each: _regularity(samples[each]))
        usual = statistics.median_low(map(_filled, samples[delimiter]))
        rows_searched = samples[delimiter][:searched]
        enough = max(0.8 * usual, min(usual, 2))
        header = next((row for row in rows_searched if _filled(row) >= enough), rows_searched[0])
    return with_header(delimiter, header)


def _quotes_all_text(head: bytes) -> bool:
    """Whether the header is in quotes, and so is every word below it but those that R leaves bare."""
    lines = b"\n".join(head.split(b"\n", _LINES_SEARCHED_FOR_BARE_TEXT)[:_LINES_SEARCHED_FOR_BARE_TEXT])
    outside = b" ".join(lines.replace(b'\\"', b"").split(b'"')[::2])
    header, _, rows = outside.partition(b"\n")
    return not re.search(rb"\w", header) and not re.search(rb"[A-Za-z]", _BARE_IN_R.sub(b"", rows))


def _have_row_names(body: bytes, width: int, splitter: Splitter) -> bool:
    """R's `write.table` starts each row with its name, in quotes, and gives that column no cell in the header."""
    rows = list(itertools.islice(splitter.rows(splitter.with_doubled_quotes(body)), _ROWS_SEARCHED))
    longer = all(_width(row) == width + 1 and body.startswith(b'"', row.start) for row in rows)
    return longer and any(row.cells and row.cells[-1] for row in rows)


def _names(row: Row) -> list[str]:
    return [cell.decode(errors="replace").strip() for cell in row.cells or []]


def _hits(row: Row, wanted: set[str]) -> int:
    return len(wanted.intersection(map(name_key, _names(row))))


def _width(row: Row) -> int:
    return len(row.cells or [])


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells or [])


def _regularity(rows: list[Row]) -> tuple[int, int]:
    """How many rows share the usual width, and that width."""
    widths = [_width(row) for row in rows]
    usual = max(statistics.multimode(widths))
    return (widths.count(usual) if usual > 1 else 0, usual)
