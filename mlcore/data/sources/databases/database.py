"""Any database that SQLAlchemy reaches, and what all databases share: retries, and errors without secrets."""

import datetime as dt
import json
import logging
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from mlcore.config.query import DATE_PARAMETERS, parameters_in, rewritten
from mlcore.data.sources.connections import is_secret, secrets_in
from mlcore.errors import ConfigError, MlcoreError
from mlcore.storage.fingerprints import fingerprint

if TYPE_CHECKING:
    import pyarrow as pa
    from sqlalchemy import URL

    from mlcore.data.sources.databases.writing import DayRows

log = logging.getLogger(__name__)
T = TypeVar("T")
BATCH_ROWS = 32_768
PAUSES = (1, 5)
"""Seconds before each further try."""
_ARROW_KNOWS = {type(None), bool, int, float, str, bytes, list, dt.date, dt.datetime}


@dataclass(frozen=True)
class Query:
    text: str
    values: Mapping[str, dt.date | str]
    """Of the parameters that the text has."""
    dialect: str = ""

    @classmethod
    def on(cls, text: str, day: dt.date | None, where: Mapping[str, list[str]] | None = None) -> "Query":
        values: dict[str, dt.date | str] = {name: kept[0] for name, kept in (where or {}).items() if len(kept) == 1}
        if day:
            values |= {"date": day, "next_date": day + dt.timedelta(days=1)}
        return cls(text, {name: values[name] for name in sorted(parameters_in(text) & values.keys())})

    def in_dialect(self, dialect: str) -> "Query":
        """Databases differ in what is a comment, and the pipeline file does not tell which one it is for."""
        found = parameters_in(self.text, dialect)
        if self.values.keys() & DATE_PARAMETERS and found.isdisjoint(DATE_PARAMETERS):
            raise ConfigError(
                f"In {dialect}, the query has its date only in a comment or a string, so every day would get the same "
                "rows. Put the condition back, or delete it for one data set without days."
            )
        return Query(self.text, {name: value for name, value in self.values.items() if name in found}, dialect)

    def written_with(self, placeholder: str, escape: Callable[[str], str] = str) -> str:
        return rewritten(self.text, self.dialect, self.values, placeholder, escape)


class Database:
    """A subclass replaces `_has_rows` and `_tables` where it has a quicker way, and says which errors are transient."""

    def __init__(self, url: "URL", timezone: str) -> None:
        self.url = url
        self.timezone = timezone
        self.dialect = url.get_backend_name()
        self._writes = False

    @property
    def identity(self) -> str:
        """Changes when the connection is pointed at other data, and not when a password is replaced."""
        url = self.url
        options = [url.query.get(key) for key in ("host", "dbname", "options", "project", "schema")]
        server = fingerprint(self.dialect, url.host, url.port, url.database, options)
        # A user may have a schema of their own, and any option may name an account, a database or a role.
        return server + fingerprint(url.username, sorted(each for each in url.query.items() if not is_secret(each[0])))

    def has_rows(self, query: Query) -> bool:
        return self._retried(lambda: self._has_rows(query.in_dialect(self.dialect)))

    def read(self, query: Query, keep: Callable[[Iterator["pa.Table"]], T]) -> T:
        """Give the rows to `keep`, which is called again from the first row if the query breaks off."""

        def attempt() -> T:
            with closing(self._tables(query.in_dialect(self.dialect))) as tables:
                return keep(tables)

        return self._retried(attempt)

    def write_day(self, rows: "DayRows") -> bool:
        """Put the rows in the place of their day's, in one transaction. False if the day was left as it is."""
        self._writes = True
        return self._retried(lambda: self._write_day(rows))

    def _write_day(self, rows: "DayRows") -> bool:
        with self._engine().begin() as connection:
            self._lock(connection, rows)
            if is_due := rows.make_room(connection, table := rows.sql_table()):
                for batch in rows.batches():
                    self._insert(connection, table, batch)
        return is_due

    def _lock(self, connection: Any, rows: "DayRows") -> None:
        """Make other writers of the table wait for this transaction, where a DELETE does not."""

    def _insert(self, connection: Any, table: Any, batch: "pa.RecordBatch") -> None:
        connection.execute(table.insert(), batch.to_pylist())

    def _has_rows(self, query: Query) -> bool:
        with self._result(query) as result:
            return result.fetchone() is not None

    def _tables(self, query: Query) -> Generator["pa.Table", None, None]:
        """At least one, so that the columns are known. Their types may differ from one to the next."""
        import pyarrow as pa

        with self._result(query) as result:
            names, readers = list(result.keys()), self._cell_readers(result)
            yield pa.table([pa.nulls(0)] * len(names), names)
            for rows in result.partitions(BATCH_ROWS):
                columns = list(zip(*rows, strict=True))
                for position, reader in readers.items():
                    columns[position] = tuple(map(reader, columns[position]))
                yield pa.table(list(map(_column, columns)), names)

    def _cell_readers(self, result: Any) -> dict[int, Callable[[Any], Any]]:
        """By position, for the columns whose cells the driver gives in a misleading form."""
        return {}

    def _is_transient(self, error: BaseException) -> bool:
        """By the names of Python's database API, which every driver has."""
        names = {kind.__name__ for kind in type(error).__mro__}
        return bool(names & {"OperationalError", "InterfaceError", "ConnectionError", "TimeoutError"})

    def _login(self) -> tuple["URL", dict[str, Any]]:
        """The URL to connect to, and the driver's arguments that it cannot hold."""
        return self.url, {}

    def _prepare(self, connection: Any, query: Query) -> None:
        """Set up the session, such as its time zone."""

    def _engine(self) -> Any:
        from sqlalchemy import NullPool, create_engine

        url, arguments = self._login()
        return create_engine(url, poolclass=NullPool, connect_args=arguments)

    @contextmanager
    def _connected(self, query: Query) -> Iterator[Any]:
        # Nothing is committed, so a statement that writes is rolled back.
        with self._engine().connect() as connection:
            self._prepare(connection, query)
            yield connection

    @contextmanager
    def _result(self, query: Query) -> Iterator[Any]:
        from sqlalchemy import text

        statement = text(query.written_with(":{}", lambda part: part.replace(":", r"\:"))).bindparams(**query.values)
        streamed = {"stream_results": True, "max_row_buffer": BATCH_ROWS}
        with self._connected(query) as connection, connection.execute(statement, execution_options=streamed) as result:
            yield result

    def _retried(self, attempt: Callable[[], T]) -> T:
        for pause in (*PAUSES, None):
            try:
                return attempt()
            except MlcoreError:
                raise
            except Exception as cause:
                error = self._explained(cause)
            if pause is None or not error.retryable:
                break
            log.warning("%s Trying again in %g s.", error, pause)
            time.sleep(pause)
        # Raised out here, so that no traceback leads to the driver's error, which may quote a secret.
        raise error

    def _explained(self, error: BaseException) -> MlcoreError:
        cause = getattr(error, "orig", None) or error
        text = str(cause)
        for secret in secrets_in(self.url):
            text = text.replace(secret, "***")
        text = " ".join(text.split()).rstrip(".") or type(cause).__name__
        if isinstance(cause, ImportError) or type(cause).__name__ == "NoSuchModuleError":
            return ConfigError(
                f"data.connection: no driver for {self.url.drivername} is installed ({text}). In mlcore's folder, "
                '`pip install ".[sql]"` adds those of PostgreSQL, MySQL, DuckDB and BigQuery; any other needs its '
                "SQLAlchemy dialect."
            )
        work, subject = ("write", "table") if self._writes else ("query", "query")
        if self._is_transient(cause) or isinstance(cause, OSError) or getattr(error, "connection_invalidated", False):
            return MlcoreError(f"The {work} did not finish: {text}. Check the database and `data.connection`.")
        return ConfigError(f"The {work} failed: {text}. Correct the {subject} or `data.connection`.")


def _column(values: Sequence[Any]) -> "pa.Array":
    """Decimals, UUIDs and the like become their text, which loses no digit."""
    from mlcore.data.columns.cells import array_of

    if set(map(type, values)) <= _ARROW_KNOWS:
        return array_of(values)
    return array_of([None if value is None else _text(value) for value in values])


def _text(value: Any) -> str | bytes:
    from mlcore.data.columns.cells import plain_text

    if isinstance(value, memoryview | bytearray):
        return bytes(value)
    return (
        json.dumps(value, ensure_ascii=False, default=plain_text)
        if isinstance(value, dict | list)
        else plain_text(value)
    )
