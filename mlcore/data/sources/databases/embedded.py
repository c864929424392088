"""Databases that are one file. A query opens them to be read only, so a wrong path creates nothing."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from mlcore.data.sources.databases.database import BATCH_ROWS, Database, Query
from mlcore.errors import ConfigError

if TYPE_CHECKING:
    import pyarrow as pa
    from sqlalchemy import URL

    from mlcore.data.sources.databases.writing import DayRows


class Sqlite(Database):
    def _is_transient(self, error: BaseException) -> bool:
        # SQLite calls a syntax error operational too.
        return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR"))

    def _login(self) -> tuple["URL", dict[str, Any]]:
        if self._writes:
            return self.url, {}
        path = self.url.database or ""
        file = path if path.startswith("file:") else f"file:{quote(_existing(path))}"
        return self.url.set(database=file).update_query_dict({"uri": "true", "mode": "ro"}), {}


class DuckDb(Database):
    def _has_rows(self, query: Query) -> bool:
        with self._result(query) as result:
            return bool(result.limit(1).count("*").fetchall()[0][0])

    def _tables(self, query: Query) -> Generator["pa.Table", None, None]:
        import pyarrow as pa

        with self._result(query) as result:
            batches = result.to_arrow_reader(BATCH_ROWS)
            yield batches.schema.empty_table()
            yield from (pa.Table.from_batches([batch]) for batch in batches)

    def _write_day(self, rows: "DayRows") -> bool:
        import duckdb

        table = ".".join(map(_quoted, filter(None, [rows.schema, rows.table])))
        with duckdb.connect(
            self.url.database or ":memory:", config={name: str(value) for name, value in self.url.query.items()}
        ) as connection:
            connection.begin()
            connection.register("mlcore_rows", new := connection.read_parquet(str(rows.file)))
            connection.execute(f"CREATE TABLE IF NOT EXISTS {table} AS FROM mlcore_rows LIMIT 0")
            for name in rows.new_columns(connection.sql(f"FROM {table}").columns):
                connection.execute(f"ALTER TABLE {table} ADD {_quoted(name)} {new.types[new.columns.index(name)]}")
            of_day = f'FROM {table} WHERE "date" = ?'
            if not rows.replace and connection.execute(f"{of_day} LIMIT 1", [rows.day]).fetchone():
                return False
            connection.execute(f"DELETE {of_day}", [rows.day])
            connection.execute(f"INSERT INTO {table} BY NAME FROM mlcore_rows; COMMIT")
        return True

    @contextmanager
    def _result(self, query: Query) -> Iterator[Any]:
        import duckdb

        path = self.url.database or ":memory:"
        # A database in memory can still query files.
        is_file = not path.startswith((":memory:", "md:"))
        options: dict[str, Any] = dict(self.url.query)
        with duckdb.connect(_existing(path) if is_file else path, is_file, options) as connection:
            connection.execute("SET TimeZone = ?", [self.timezone])
            yield connection.sql(query.written_with("${}"), params=dict(query.values))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _existing(path: str) -> str:
    if not Path(path).is_file():
        raise ConfigError(f"data.connection: there is no database file {path}. An absolute path follows four slashes.")
    return path
