"""PostgreSQL, whose COPY moves rows many times faster than a cursor does."""

import functools
import io
import tempfile
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from mlcore.data.sources.databases.database import Database, Query

if TYPE_CHECKING:
    import pyarrow as pa
    from sqlalchemy import URL

    from mlcore.data.sources.databases.writing import DayRows

_TYPES = {16: "bool", 20: "int64", 21: "int16", 23: "int32", 700: "float32", 701: "float64"}
"""By type id. Any other is kept as PostgreSQL spells it, which for NUMERIC is every digit."""
_DATE, _TIMESTAMP, _TIMESTAMP_WITH_ZONE, _NUMERIC = 1082, 1114, 1184, 1700
# Connection, rollback, resources, lock not available, cancel or shutdown, system.
_TRANSIENT_STATES = ("08", "40", "53", "55P03", "57", "58")
# Without these, a peer that has vanished is waited for over two hours.
_CONNECTION_DEFAULTS = {"connect_timeout": "30", "keepalives_idle": "60", "application_name": "mlcore"}


class Postgres(Database):
    def _tables(self, query: Query) -> Generator["pa.Table", None, None]:
        with tempfile.TemporaryFile() as copied:
            with self._connected(query) as connection, connection.connection.cursor() as cursor:
                # COPY takes no parameters, so the driver binds them here.
                select = cursor.mogrify(query.written_with("%({})s", _escaped), dict(query.values)).decode()
                cursor.execute(f"SELECT * FROM ({select}\n) AS rows LIMIT 0")
                names, types = [each.name for each in cursor.description], [each[1] for each in cursor.description]
                # Only a cursor makes lists of arrays, and bytes of BYTEA.
                cursor.execute("SELECT FROM pg_type WHERE oid = ANY(%s) AND (typcategory = 'A' OR oid = 17)", [types])
                if copies := not cursor.rowcount:
                    cursor.copy_expert(f"COPY ({select}\n) TO STDOUT (FORMAT csv, HEADER)", copied)
            copied.seek(0)
            yield from _parsed(copied, names, types) if copies else super()._tables(query)

    def _lock(self, connection: Any, rows: "DayRows") -> None:
        """A DELETE does not see the rows that another writer has yet to commit, so both writers' would stay."""
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext(%s))", (f"mlcore {rows.table}",))

    def _insert(self, connection: Any, table: Any, batch: "pa.RecordBatch") -> None:
        from psycopg2.sql import SQL, Identifier
        from pyarrow import csv

        # Every text is quoted, which tells an empty one from NULL.
        csv.write_csv(batch, text := io.BytesIO(), csv.WriteOptions(include_header=False))
        text.seek(0)
        names = (
            Identifier(*filter(None, [table.schema, table.name])),
            SQL(", ").join(map(Identifier, batch.schema.names)),
        )
        with connection.connection.cursor() as cursor:
            cursor.copy_expert(SQL("COPY {} ({}) FROM STDIN (FORMAT csv)").format(*names), text, 1 << 16)

    def _is_transient(self, error: BaseException) -> bool:
        if state := getattr(error, "pgcode", None):
            return bool(state.startswith(_TRANSIENT_STATES))
        return super()._is_transient(error) or type(error).__name__ == "DatabaseError"

    def _login(self) -> tuple["URL", dict[str, Any]]:
        options = {**_CONNECTION_DEFAULTS, **self.url.query, "client_encoding": "utf8"}
        return self.url.set(drivername="postgresql+psycopg2", query=options), {}

    def _prepare(self, connection: Any, query: Query) -> None:
        connection.exec_driver_sql(
            "SET TRANSACTION READ ONLY; SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3; "
            "SET LOCAL TimeZone = %s",
            (self.timezone,),
        )


def _escaped(text: str) -> str:
    return text.replace("%", "%%")


def _parsed(copied: Any, names: list[str], types: list[int]) -> Iterator["pa.Table"]:
    import pyarrow as pa
    from pyarrow import compute, csv

    # pyarrow 10 casts no text to a date.
    casts = {
        _DATE: [pa.timestamp("s"), pa.date32()],
        _TIMESTAMP: [pa.timestamp("us")],
        _TIMESTAMP_WITH_ZONE: [pa.timestamp("us", "UTC")],
    }
    read_as = {str(position): _TYPES.get(kind, "string") for position, kind in enumerate(types)}
    reader = csv.open_csv(
        copied,
        csv.ReadOptions(column_names=list(read_as), skip_rows_after_names=1, block_size=8 << 20, use_threads=False),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=read_as,
            null_values=[""],
            true_values=["t"],
            false_values=["f"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    yield pa.table([pa.nulls(0)] * len(names), names)
    for batch in reader:
        columns = batch.columns
        for position, kind in enumerate(types):
            if kind == _NUMERIC:  # Without the zeros that its scale adds, as decimals from any source.
                columns[position] = compute.replace_substring_regex(columns[position], r"(\.\d*[1-9])0+$|\.0+$", r"\1")
            # A column that holds `infinity` stays text, and stops only a pipeline that uses it.
            with suppress(pa.ArrowInvalid):
                columns[position] = functools.reduce(pa.Array.cast, casts.get(kind, []), columns[position])
        yield pa.table(columns, names)
