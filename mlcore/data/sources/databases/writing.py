"""A day's rows on their way into a table, in terms that suit any database."""

import datetime as dt
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sql

from mlcore.config.events import DATE
from mlcore.errors import ConfigError

_TYPES: list[tuple[Any, Any]] = [
    (pa.types.is_boolean, lambda _: sql.Boolean),
    (pa.types.is_integer, lambda _: sql.BigInteger),
    (pa.types.is_floating, lambda _: sql.Double),
    (pa.types.is_decimal, lambda kind: sql.Numeric(kind.precision, kind.scale)),
    (pa.types.is_date, lambda _: sql.Date),
    (pa.types.is_timestamp, lambda kind: sql.DateTime(timezone=kind.tz is not None)),
]


@dataclass(frozen=True)
class DayRows:
    schema: str | None
    table: str
    day: dt.date
    """What the column `date` holds."""
    file: Path
    """Parquet, so that a retry can read the rows again."""
    required: Sequence[str]
    """A table that lacks one of these columns is somebody else's. Any other column is added."""
    replace: bool
    """Without it, a day that the table has is left as it is."""

    def batches(self) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(self.file) as file:
            yield from file.iter_batches()

    def new_columns(self, existing: Iterable[str]) -> list[str]:
        has = set(map(str.lower, existing))
        if absent := [name for name in self.required if name.lower() not in has]:
            raise ConfigError(
                f"predict.output.table: {self.table!r} has no column {absent[0]!r}, so it may hold something else "
                "than these scores. Nothing was changed. Name a new table, or add the column."
            )
        return [name for name in pq.read_schema(self.file).names if name.lower() not in has]

    def sql_table(self) -> sql.Table:
        columns = (
            sql.Column(each.name, next((make(each.type) for suits, make in _TYPES if suits(each.type)), sql.Text))
            for each in pq.read_schema(self.file)
        )
        return sql.Table(self.table, sql.MetaData(), *columns, schema=self.schema)

    def make_room(self, connection: sql.Connection, table: sql.Table) -> bool:
        """Returns whether the rows are to be inserted. Some databases commit at DDL, so that comes first."""
        table.create(connection, checkfirst=True)
        existing = sql.inspect(connection).get_columns(self.table, self.schema)
        for name in self.new_columns(each["name"] for each in existing):
            column = sql.schema.CreateColumn(table.c[name]).compile(connection)
            connection.exec_driver_sql(
                f"ALTER TABLE {connection.dialect.identifier_preparer.format_table(table)} ADD {column}"
            )
        is_of_day = table.c[DATE] == self.day
        if not self.replace and connection.execute(sql.select(table.c[DATE]).where(is_of_day).limit(1)).first():
            return False
        connection.execute(table.delete().where(is_of_day))
        return True
