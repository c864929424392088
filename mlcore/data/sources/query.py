"""Rows from `data.query`."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from mlcore.config import Pipeline
from mlcore.data.sources.databases import database_of
from mlcore.data.sources.databases.database import Database, Query
from mlcore.data.sources.snapshots import SnapshotSource
from mlcore.data.sources.source import Day
from mlcore.records.data import Role
from mlcore.storage.fingerprints import fingerprint

if TYPE_CHECKING:
    import pyarrow as pa

    from mlcore.data.sources.spool import Spool

T = TypeVar("T")


class QuerySource(SnapshotSource):
    @classmethod
    def reads(cls, config: Pipeline, role: Role) -> bool:
        return role == "data" and config.data.query is not None

    def has_arrived(self, day: Day) -> bool:
        return self._database.has_rows(self._query(day))

    def read(self, day: Day, keep: Callable[[Iterator["pa.Table"]], T]) -> T:
        return self._database.read(self._query(day), keep)

    def check(self, day: Day, rows: "Spool") -> None:
        from mlcore.data.sources.overlap import require_own_rows

        if day:
            require_own_rows(self._database, self._query(day), day, rows)

    def absence(self, day: Day) -> str:
        if day is None:
            return "is missing: `data.query` gives no rows. Check it."
        return (
            "is missing: `data.query` gives no rows for that day. Run for a day that has arrived, or check the query: "
            "a column of times needs `time >= :date and time < :next_date`."
        )

    @property
    def selection(self) -> str:
        query = self._query(None)
        return fingerprint(query.text.strip(), query.values, self.config.schedule.timezone)

    @property
    def origin(self) -> str:
        return self._database.identity

    def _query(self, day: Day) -> Query:
        return Query.on(str(self.config.data.query), day, self.config.data.where)

    @cached_property
    def _database(self) -> Database:
        return database_of(self.config)


def save_rows(database: Database, query: Query, file: Path) -> None:
    """Write the query's rows as a local Parquet file, for a command that reads them once."""
    with_rows(database, query, lambda rows: rows.write(file))


def with_rows(database: Database, query: Query, use: Callable[["Spool"], T], enough: float = math.inf) -> T:
    """Give `use` the query's rows, or the first batches that hold `enough` of them."""
    from mlcore.data.sources.spool import spooled

    def first(tables: Iterator["pa.Table"]) -> Iterator["pa.Table"]:
        rows = 0
        while rows < enough and (table := next(tables, None)) is not None:
            rows += table.num_rows
            yield table

    def keep(tables: Iterator["pa.Table"]) -> T:
        with spooled(first(tables)) as spool:
            return use(spool)

    return database.read(query, keep)
