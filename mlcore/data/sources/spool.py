"""Holds a stream of tables on the local disk, to name their rows by content and write them as one Parquet file."""

import functools
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mlcore.data.columns.cells import (
    as_text,
    cast_to,
    common_type,
    is_binary,
    is_moment,
    is_numeric,
    simplified,
    unmarked,
)
from mlcore.data.hashing import row_hashes
from mlcore.data.readers.names import flattened, name_key
from mlcore.errors import ConfigError
from mlcore.storage.fingerprints import fingerprint


class Spool:
    """A column's type is settled after the last row, because SQLite, for one, lets it differ from row to row."""

    def __init__(self, tables: Iterable[pa.Table], folder: Path, enough: float) -> None:
        self._parts: list[Path] = []
        self.rows = 0
        kinds: dict[str, set[pa.DataType]] = {}
        for table in tables:
            names = table.column_names
            if len(set(names)) < len(names):
                twice = next(name for name in names if names.count(name) > 1)
                raise ConfigError(f"The rows have two columns named {twice!r}. Leave one out, or rename it.")
            table = pa.table([_storable(column) for column in table.columns], names)
            for field in table.schema:
                kinds.setdefault(field.name, set()).add(field.type)
            self.rows += table.num_rows
            self._parts.append(folder / f"{len(self._parts)}.arrow")
            with pa.ipc.new_stream(str(self._parts[-1]), table.schema) as writer:
                writer.write_table(table)
            if self.rows >= enough:
                break
        self.schema = pa.schema({name: functools.reduce(common_type, found) for name, found in kinds.items()})

    def digest(self) -> str:
        """The same for the same rows in any order. A row that is there twice counts twice."""
        total = sum(int(row_hashes(columns).sum()) for columns in self._columns())
        return fingerprint([(field.name, str(field.type)) for field in self.schema], self.rows, total % 2**64)

    def hashes(self) -> np.ndarray:
        """One for each row."""
        return np.concatenate([np.zeros(0, np.uint64), *map(row_hashes, self._columns())])

    def blanks(self, name: str, markers: Sequence[str] = ()) -> int:
        """How many cells of a column, or of a field in one, are missing. A column that is absent has none."""
        key, count = name_key(name), 0
        holders = [each for each in self.schema.names if f"{key}.".startswith(f"{name_key(each)}.")]
        for columns in self._columns() if holders else ():
            table = flattened(pa.table(columns, schema=self.schema).select(holders))
            found = [table[each] for each in table.column_names if name_key(each) == key]
            count += unmarked(as_text(simplified(found[0])), markers).null_count if found else table.num_rows
        return count

    def write(self, file: Path) -> None:
        with pq.ParquetWriter(file, self.schema, version="2.6", write_statistics=False) as writer:
            for columns in self._columns():
                writer.write_table(pa.table(columns, schema=self.schema))

    def _columns(self) -> Iterator[list[pa.Array]]:
        for part in self._parts:
            with pa.OSFile(str(part)) as stream:
                table = pa.ipc.open_stream(stream).read_all()
            if table.num_rows:
                yield [cast_to(simplified(table[field.name]), field.type) for field in self.schema]


@contextmanager
def spooled(tables: Iterable[pa.Table], enough: float = math.inf) -> Iterator[Spool]:
    """It takes no more tables once it has `enough` rows."""
    with tempfile.TemporaryDirectory(prefix="mlcore-") as folder:
        yield Spool(tables, Path(folder), enough)


def _storable(column: pa.ChunkedArray) -> pa.Array:
    """What Parquet cannot hold, such as an interval, becomes text."""
    values = simplified(column)
    kind = values.type
    if pa.types.is_timestamp(kind) and kind.tz:
        return values.cast(pa.timestamp(kind.unit, "UTC"))
    if pa.types.is_fixed_size_list(kind):
        return pa.array(values.to_pylist(), pa.list_(kind.value_type))
    held = (is_numeric, is_moment, is_binary, pa.types.is_decimal, pa.types.is_nested, pa.types.is_null)
    return values if any(test(kind) for test in held) else as_text(values)
