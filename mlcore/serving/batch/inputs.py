"""The files to score, their division into shards, and the columns that their rows keep in the output."""

import itertools
import logging
import re
from collections import Counter
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from mlcore.data.columns.cells import cast_to, common_type
from mlcore.data.readers.digests import undigested
from mlcore.data.readers.formats import format_of
from mlcore.data.readers.paths import Finder
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import BadRow, FilePiece
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import ConfigError, DataError, MissingDataError
from mlcore.records.data import SourceFile
from mlcore.storage import Location

log = logging.getLogger(__name__)


def find_input(pattern: str) -> list[SourceFile]:
    files = [undigested(entry) for entry in Finder().files(pattern)]
    if not files:
        raise MissingDataError(f"No file with content matches the input {pattern}. Check the path.")
    return files


def source_schema(files: list[SourceFile], settings: ParseSettings) -> pa.Schema:
    """One schema that fits every row, settled before any is written, and the same for every shard.

    Raises if a file lacks one of the model's inputs.
    """
    types: dict[str, pa.DataType] = {}
    # No image has to be decoded for this.
    columns = [each.model_copy(update={"type": "text"}) if each.type == "image" else each for each in settings.columns]
    settings = (
        settings.model_copy(update={"columns": columns, "refuses_bad_rows": False})
        if columns != settings.columns
        else settings
    )
    for file in files:
        enough = 1 if format_of(file, settings).has_schema else None
        absent = {column.name for column in settings.columns}
        for batch in itertools.islice(read_piece(FilePiece(file), settings), enough):
            assert batch.source is not None
            absent &= set(batch.absent)
            for name, kind in zip(_distinct_names(batch.source), batch.source.schema.types, strict=True):
                types[name] = common_type(types.get(name, pa.null()), kind)
        check_columns(file, absent)
    return pa.schema(types.items())


def check_columns(file: SourceFile, absent: set[str]) -> None:
    if absent:
        raise DataError(
            f"{file.url} lacks {', '.join(map(repr, sorted(absent)))}, which the model needs. "
            "Add each such column, and leave it blank where there is no value."
        )


def list_bad_rows(bad: list[BadRow], target: Location) -> None:
    """Call it before the output appears, so that that is never seen without the list of what it leaves out."""
    aside = target.parent / f"{target.name}.bad_rows.jsonl"
    if bad:
        aside.write_bytes("".join(f"{row.model_dump_json()}\n" for row in bad).encode())
        log.warning("%d unreadable rows were left out. They are listed in %s.", len(bad), aside)
    elif aside.exists():
        aside.delete()


def conformed(source: pa.Table, schema: pa.Schema) -> list[pa.Array]:
    """The batch's columns, as `source_schema` lays them out."""
    present = dict(zip(_distinct_names(source), source.columns, strict=True))
    return [cast_to(present.get(field.name, pa.nulls(source.num_rows)), field.type) for field in schema]


def _distinct_names(table: pa.Table) -> list[str]:
    """A name that a header repeats gets a number, as pandas would give it."""
    seen: Counter[str] = Counter()
    names = []
    for name in table.column_names:
        names.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return names


@dataclass(frozen=True)
class Portion:
    """A range of one piece's rows. Its bounds may lie outside the piece."""

    piece: FilePiece
    first: int = 0
    stop: float = float("inf")


@dataclass(frozen=True)
class Shard:
    """One worker's part of the input. The workers' outputs, in order, are the undivided output."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str | None) -> Self:
        found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", "0/1" if text is None else text.strip())
        if not found or int(found[1]) >= int(found[2]):
            raise ConfigError(f"The shard {text!r} should read I/N, counted from 0: 0/3, 1/3 and 2/3 are all of three.")
        return cls(int(found[1]), int(found[2]))

    def range_of(self, total: int) -> range:
        return range(total * self.index // self.count, total * (self.index + 1) // self.count)

    def portions(self, pieces: list[FilePiece], settings: ParseSettings) -> list[Portion]:
        """Whole pieces where there are enough of them. Otherwise the rows are counted, and divided evenly."""
        if len(pieces) >= self.count:
            return [Portion(pieces[index]) for index in self.range_of(len(pieces))]
        counts = [sum(batch.table.num_rows for batch in read_piece(piece, settings)) for piece in pieces]
        rows = self.range_of(sum(counts))
        # The last shard also takes any bad rows that follow the last good one.
        first, stop = rows.start, rows.stop + (self.index == self.count - 1)
        portions = []
        for piece, count in zip(pieces, counts, strict=True):
            if first <= count and stop > 0:
                portions.append(Portion(piece, first, stop))
            first, stop = first - count, stop - count
        return portions
