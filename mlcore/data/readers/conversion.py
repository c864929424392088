"""Casts a file's columns to their declared types."""

from collections.abc import Callable, Iterator, Mapping
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from mlcore.config.features import COLUMN_TYPES
from mlcore.data.columns import values_of
from mlcore.data.columns.cells import as_text, blanked, is_numeric, mask
from mlcore.data.columns.declared import NULL_MARKER, Column, name_in_file
from mlcore.data.columns.number.values import NumberValues
from mlcore.data.columns.timestamp.values import TimestampValues
from mlcore.data.columns.values import AmbiguousCell, Converted, OpenFile
from mlcore.data.readers.names import named_columns
from mlcore.data.readers.rows import MAX_CELL_BYTES, RawRows
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import DataError
from mlcore.records.data import SourceFile


class Converter:
    """Converts the batches of one file. Where a cell has two readings, the rest of the file is asked."""

    def __init__(self, file: SourceFile, settings: ParseSettings, whole_file: Callable[[], Iterator[RawRows]]) -> None:
        self._file = file
        self._whole_file = whole_file
        self.markers = [*settings.csv.missing, NULL_MARKER]
        opened = OpenFile(file.url, settings.csv, self.markers, settings.label_markers, self._text_in_file)
        self._types = {
            kind: values_of(kind)(opened, [column for column in settings.columns if column.type == kind])
            for kind in COLUMN_TYPES
        }
        # The row hash reads the numbers and times in every column, declared or not.
        self.numbers = cast(NumberValues, self._types["number"])
        self.times = cast(TimestampValues, self._types["timestamp"])

    def look_at(self, rows: RawRows, sources: Mapping[str, pa.Array]) -> None:
        for values in self._types.values():
            values.look_at(sources, rows.delimiter)

    def convert(self, column: Column, source: pa.Array, rows: RawRows) -> Converted:
        try:
            converted = self._types[column.type].convert(column, source)
        except AmbiguousCell as cell:
            line, _ = rows.origin(cell.row)
            raise DataError(f"{self._file.url}, line {line}: column {column.name!r} holds {cell}") from None
        if not pa.types.is_string(converted.values.type):
            return converted
        too_long = mask(pc.greater(pc.binary_length(converted.values), MAX_CELL_BYTES))
        return converted.also(too_long, f"is over the limit of {MAX_CELL_BYTES >> 20} MiB a cell. Shorten it.")

    def links(self, column: Column, source: pa.Array) -> list[str]:
        return self._types[column.type].links(column, source)

    def _text_in_file(self, names: list[str]) -> Iterator[list[pa.Array]]:
        for rows in self._whole_file() if names else ():
            columns = named_columns(list(map(name_in_file, names)), rows.table, self._file).values()
            yield [blanked(as_text(column), self.markers) for column in columns if not is_numeric(column.type)]
