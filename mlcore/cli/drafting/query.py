"""Samples a query, for a draft of its pipeline."""

import datetime as dt
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from mlcore.cli.drafting.layout import Layout
from mlcore.config.data import Data
from mlcore.config.messages import explain
from mlcore.config.query import is_url
from mlcore.data.readers.paths import Finder
from mlcore.data.sources.connections import secrets_in, url_of
from mlcore.data.sources.databases import database_at
from mlcore.data.sources.databases.database import Query
from mlcore.data.sources.query import save_rows
from mlcore.errors import ConfigError, MissingDataError

URL_VARIABLE = "DATABASE_URL"
_DAYS = 7
_ROWS_A_DAY = 200_000


@dataclass(frozen=True)
class SampledQuery:
    layout: Layout
    connection: str
    """As the pipeline file may state it."""
    hides_url: bool


def sample_query(query: str, connection: str, last_day: dt.date, folder: Path) -> SampledQuery:
    """Save the first rows of the week up to `last_day` in the folder."""
    try:
        data = Data.model_validate({"query": query, "connection": connection}, context={"is_file": True})
    except ValidationError as error:
        raise ConfigError(explain(error, Data, "mlcore init")) from None
    assert data.connection
    database = database_at(data.connection)
    days = [last_day - dt.timedelta(days=age) for age in reversed(range(_DAYS))] if data.dated else [None]
    found = []
    for day in days:
        file = folder / f"{day or 'rows'}.parquet"
        if save_rows(database, Query.on(query, day), file, _ROWS_A_DAY):
            found.append(day)
        else:
            file.unlink()
    if not found:
        week = f" from {days[0]} to {last_day}. Name a day that has some with --date" if data.dated else ""
        raise MissingDataError(f"The query gives no rows{week}.")
    layout = Layout("The query", Finder().files(str(folder)), found[-1])
    if "${" in connection:
        return SampledQuery(layout, connection, hides_url=False)
    hides_url = is_url(data.connection) and len(secrets_in(url_of(data.connection))) > 1
    return SampledQuery(layout, f"${{{URL_VARIABLE}}}" if hides_url else data.connection, hides_url)
