"""Samples a query, for a draft of its pipeline."""

import datetime as dt
import functools
import itertools
from pathlib import Path

from pydantic import ValidationError

from mlcore.cli.drafting.layout import Layout
from mlcore.config.data import Data
from mlcore.config.messages import explain
from mlcore.config.query import is_url
from mlcore.data.readers.paths import Finder
from mlcore.data.sources.connections import secrets_in, url_of
from mlcore.data.sources.databases import database_at
from mlcore.data.sources.databases.database import Database, Query
from mlcore.data.sources.query import with_rows
from mlcore.data.sources.source import Day
from mlcore.data.sources.spool import Spool
from mlcore.errors import ConfigError, MissingDataError

HIDDEN_CONNECTION = "${DATABASE_URL}"
_DAYS = 7
_ROWS_A_DAY = 200_000
_LONGEST_LAG_DAYS = 120
_RIPE_SHARE = 0.9
"""A day has its labels if it has this much of the best day's share of them."""


def sample_query(query: str, connection: str, label: str, last_day: dt.date, folder: Path) -> tuple[Layout, str]:
    """Save the first rows of the last week up to `last_day` that has its labels, in the folder.

    Also returns the connection as a pipeline file may state it: a URL that holds a password stays out.
    """
    try:
        data = Data.model_validate({"query": query, "connection": connection}, context={"is_file": True})
    except ValidationError as error:
        raise ConfigError(explain(error, Data, "mlcore init")) from None
    assert data.connection
    days: list[Day] = [last_day - dt.timedelta(days=age) for age in range(_LONGEST_LAG_DAYS)] if data.dated else [None]
    shares = _sampled_days(database_at(data.connection), query, label, days, folder)
    if not shares:
        week = f" from {days[_DAYS - 1]} to {last_day}. Name a day that has some with --date" if data.dated else ""
        raise MissingDataError(f"The query gives no rows{week}.")
    first_seen, ripe = next(iter(shares)), _ripe(shares)
    for day in shares.keys() - ripe:
        (folder / f"{day}.parquet").unlink()
    lag_days = 1 + (first_seen - ripe[0]).days if first_seen and ripe[0] else 1
    layout = Layout("The query", Finder().files(str(folder)), ripe[0], lag_days=lag_days)
    if "${" in connection:
        return layout, connection
    has_secret = is_url(data.connection) and len(secrets_in(url_of(data.connection))) > 1
    return layout, HIDDEN_CONNECTION if has_secret else data.connection


def _sampled_days(database: Database, query: str, label: str, days: list[Day], folder: Path) -> dict[Day, float]:
    """The share of labelled rows on each day that has rows. It goes beyond a week only to find labels."""
    shares: dict[Day, float] = {}

    def save(day: Day, rows: Spool) -> None:
        if rows.rows:
            rows.write(folder / f"{day}.parquet")
            shares[day] = 1 - rows.blanks(label) / rows.rows

    for count, day in enumerate(days, start=1):
        with_rows(database, Query.on(query, day), functools.partial(save, day), _ROWS_A_DAY)
        if not shares and count == _DAYS:
            break
        if any(shares.values()) and count - days.index(_ripe(shares)[0]) >= _DAYS:
            break
    return shares


def _ripe(shares: dict[Day, float]) -> list[Day]:
    """The days from the newest one that has its labels, newest first."""
    enough = _RIPE_SHARE * max(shares.values())
    return list(itertools.dropwhile(lambda day: shares[day] < enough, shares))
