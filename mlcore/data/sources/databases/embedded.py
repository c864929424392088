"""Databases that are one file. They are opened to be read only, so a wrong path creates nothing."""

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


class Sqlite(Database):
    def _is_transient(self, error: BaseException) -> bool:
        # SQLite calls a syntax error operational too.
        return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR"))

    def _login(self) -> tuple["URL", dict[str, Any]]:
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


def _existing(path: str) -> str:
    if not Path(path).is_file():
        raise ConfigError(f"data.connection: there is no database file {path}. An absolute path follows four slashes.")
    return path
