"""Rows from `data.query`."""

import datetime as dt
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from mlcore.config import Pipeline
from mlcore.config.query import DATE_PARAMETERS, selects_one_day
from mlcore.data.sources.databases import database_of
from mlcore.data.sources.databases.database import Database, Query
from mlcore.data.sources.snapshots import SnapshotSource
from mlcore.data.sources.source import Day
from mlcore.errors import ConfigError
from mlcore.records.data import Role
from mlcore.storage.fingerprints import fingerprint

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from mlcore.data.sources.spool import Spool

T = TypeVar("T")
_UNSEEN_PAIRS = 5
"""A day without equal rows may be one from a table that has this many pairs on a usual day."""


class QuerySource(SnapshotSource):
    @classmethod
    def reads(cls, config: Pipeline, role: Role) -> bool:
        return role == "data" and config.data.query is not None

    def has_arrived(self, day: Day) -> bool:
        return self._database.has_rows(self._query(day))

    def read(self, day: Day, keep: Callable[[Iterator["pa.Table"]], T]) -> T:
        return self._database.read(self._query(day), keep)

    def check(self, day: Day, rows: "Spool") -> None:
        """Refuses a query that gives the same rows for two days. They would be in two splits, or lie after the run."""
        query = self._query(day)
        if day is None or selects_one_day(query.text, self._database.dialect):
            return
        import numpy as np

        following, bounds = day + dt.timedelta(days=1), query.values.keys() & DATE_PARAMETERS
        if len(bounds) == 2:
            # From the next midnight to the same midnight: only a query that reaches beyond its day has rows there.
            moved = {"date": following}
        else:
            moved = {name: following + dt.timedelta(days=DATE_PARAMETERS.index(name)) for name in bounds}
        others = with_rows(self._database, replace(query, values={**query.values, **moved}), type(rows).hashes)
        own = rows.hashes()
        shared = np.isin(others, own)
        if shared.any() and (shared.all() if len(bounds) == 2 else _share_beyond_chance(own, others)):
            raise ConfigError(
                f"`data.query` gives {np.isin(own, others).sum():,} of its {rows.rows:,} rows for {day} for "
                f"{following} as well, so they would count twice. BETWEEN and `<=` include the end of a range: write "
                "`day = :date`, or `time >= :date and time < :next_date`. If each day is meant to have its own copy of "
                "a row, also select `:date` as a column."
            )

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


def with_rows(database: Database, query: Query, use: Callable[["Spool"], T], enough: float = math.inf) -> T:
    """Give `use` the query's rows, or the first batches that hold `enough` of them."""
    from mlcore.data.sources.spool import spooled

    def keep(tables: Iterator["pa.Table"]) -> T:
        with spooled(tables, enough) as spool:
            return use(spool)

    return database.read(query, keep)


def _share_beyond_chance(own: "np.ndarray", others: "np.ndarray") -> bool:
    """Equal rows alone prove nothing, since tables with few values and daily copies of a table have them too.

    By Good and Turing, a second sample of equal size repeats two single rows for each pair of equal rows.
    """
    import numpy as np

    values, counts = np.unique(own, return_counts=True)
    expected = 2 * (np.sum(counts == 2) + _UNSEEN_PAIRS) * max(len(others) / len(own), 1)
    return bool(np.isin(values[counts == 1], others).sum() > 2 * expected)
