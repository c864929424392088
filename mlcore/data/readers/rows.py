"""What a file format hands over, and the limits that hold for all of them."""

import errno
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import DataError, MlcoreError
from mlcore.records.base import Record
from mlcore.records.data import SourceFile

PIECE_BYTES = 32 << 20
BLOCK_BYTES = 4 << 20
BATCH_ROWS = 65_536
MAX_CELL_BYTES = 1 << 20
MAX_ROW_BYTES = 16 << 20
MAX_COLUMNS = 50_000
_SHOWN_CHARACTERS = 2_000


@dataclass(frozen=True)
class FilePiece:
    """A part of a file that one worker reads. By default, all of it."""

    file: SourceFile
    start: int = 0
    end: int | None = None
    """In bytes, or for Parquet in row groups."""
    line: int = 1
    """The number of its first line."""


class BadRow(Record):
    file: str
    line: int
    """Counted from 1. In a file without lines, the number of the row."""
    reason: str
    text: str

    @classmethod
    def at(cls, file: SourceFile, line: int, reason: str, text: str | bytes) -> "BadRow":
        shown = text[:_SHOWN_CHARACTERS]
        shown = shown.decode(errors="backslashreplace") if isinstance(shown, bytes) else shown
        return cls(file=file.url, line=line, reason=reason, text=shown.rstrip("\r\n"))

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}"


@dataclass(frozen=True)
class RawRows:
    """Rows under the file's own names and types."""

    table: pa.Table
    origin: Callable[[int], tuple[int, str | bytes]]
    """The line and the text of a row of the table. Asked only about bad rows, so it may be slow."""
    bad: list[BadRow] = field(default_factory=list)
    form: str = ""
    """What was detected about a file that is not plain."""
    delimiter: str = ","
    """It hints at whether the file is from a country where `1.234` is over a thousand."""

    @classmethod
    def numbered(cls, table: pa.Table, first: int) -> "RawRows":
        """For a format that has rows but no lines."""
        return cls(table, lambda row: (first + row, repr(table.slice(row, 1).to_pydict())))

    def parts(self, most: int) -> Iterator["RawRows"]:
        """The same rows, at most so many at a time."""
        for start in range(0, self.table.num_rows or 1, most):
            yield self._from(start, min(most, self.table.num_rows - start))

    def _from(self, start: int, count: int) -> "RawRows":
        table, bad = self.table.slice(start, count), [] if start else self.bad
        return replace(self, table=table, origin=lambda row: self.origin(start + row), bad=bad)


@dataclass(frozen=True)
class Format:
    read: Callable[[FilePiece, ParseSettings], Iterator[RawRows]]
    """Yields at least once if the file names its columns, even with no rows."""
    split: Callable[[SourceFile, ParseSettings], list[FilePiece]] = lambda file, settings: [FilePiece(file)]
    suffixes: tuple[str, ...] = ()
    recognises: Callable[[bytes], bool] = lambda head: False
    """Tells the format from the first bytes, where the name does not."""
    has_schema: bool = False
    """Whether all batches of a file have the same columns and types."""
    join: Callable[[Sequence[SourceFile], ParseSettings], tuple[pa.Table, str] | None] | None = None
    """A quicker way to the rows of several small files, and their delimiter. None unless all are plain and alike."""


def check_width(file: SourceFile, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(
            f"{file.url} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Check its delimiter and line ends, or keep related numbers in one array column."
        )


def cut_short(file: SourceFile, sign: str) -> DataError:
    return DataError(f"{file.url} is cut short or damaged: {sign}. Write or copy it again.")


def unreadable(file: SourceFile, error: Exception) -> MlcoreError:
    """For an error from pyarrow. Damage is stored as the day's result, so a disk's error must not pass for it."""
    # A damaged offset makes a seek invalid.
    if isinstance(error, MemoryError) or getattr(error, "errno", None) not in (None, errno.EINVAL):
        return MlcoreError(f"Cannot read {file.url}: {error}. Check the disk and the free memory, then run again.")
    return cut_short(file, str(error).strip().rstrip("."))
