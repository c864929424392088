"""Refuses a query that gives the same rows for two days. They would be in two splits, or lie after the run's date."""

import datetime as dt
from dataclasses import replace

import numpy as np

from mlcore.config.query import DATE_PARAMETERS, selects_one_day
from mlcore.data.sources.databases.database import Database, Query
from mlcore.data.sources.query import with_rows
from mlcore.data.sources.spool import Spool
from mlcore.errors import ConfigError

_UNSEEN_PAIRS = 5
"""A day without equal rows may be one from a table that has this many pairs on a usual day."""


def require_own_rows(database: Database, query: Query, day: dt.date, rows: Spool) -> None:
    """Equal rows alone prove nothing, since tables with few values and daily copies of a table have them too."""
    if selects_one_day(query.text, database.dialect):
        return
    following, bounds = day + dt.timedelta(days=1), query.values.keys() & DATE_PARAMETERS
    if len(bounds) == 2:
        # From the next midnight to the same midnight: only a query that reaches beyond its day has rows there.
        moved = {"date": following}
    else:
        moved = {name: following + dt.timedelta(days=DATE_PARAMETERS.index(name)) for name in bounds}
    others = with_rows(database, replace(query, values={**query.values, **moved}), Spool.hashes)
    own = rows.hashes()
    shared = np.isin(others, own)
    if shared.any() and (shared.all() if len(bounds) == 2 else _share_beyond_chance(own, others)):
        raise ConfigError(
            f"`data.query` gives {np.isin(own, others).sum():,} of its {rows.rows:,} rows for {day} for {following} as "
            "well, so they would count twice. BETWEEN and `<=` include the end of a range: write `day = :date`, or "
            "`time >= :date and time < :next_date`. If each day is meant to have its own copy of a row, also select "
            "`:date` as a column."
        )


def _share_beyond_chance(own: np.ndarray, others: np.ndarray) -> bool:
    """By Good and Turing, a second sample of equal size repeats two single rows for each pair of equal rows."""
    values, counts = np.unique(own, return_counts=True)
    expected = 2 * (np.sum(counts == 2) + _UNSEEN_PAIRS) * max(len(others) / len(own), 1)
    return bool(np.isin(values[counts == 1], others).sum() > 2 * expected)
