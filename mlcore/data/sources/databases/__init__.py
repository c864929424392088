"""Runs a query on a database. Nothing here imports pyarrow until rows are asked for."""

from mlcore.config import Pipeline
from mlcore.data.sources.connections import url_of
from mlcore.data.sources.databases.bigquery import BigQuery
from mlcore.data.sources.databases.database import Database
from mlcore.data.sources.databases.embedded import DuckDb, Sqlite
from mlcore.data.sources.databases.mysql import MySql
from mlcore.data.sources.databases.postgres import Postgres
from mlcore.data.sources.databases.snowflake import Snowflake
from mlcore.errors import ConfigError

DATABASES: dict[str, type[Database]] = {
    "bigquery": BigQuery,
    "duckdb": DuckDb,
    "mariadb": MySql,
    "mysql": MySql,
    "postgresql": Postgres,
    "snowflake": Snowflake,
    "sqlite": Sqlite,
}
"""By SQLAlchemy's name for the database. Any other is queried as it is."""


def database_at(connection: str, timezone: str = "UTC") -> Database:
    url = url_of(connection)
    return DATABASES.get(url.get_backend_name(), Database)(url, timezone)


def database_of(config: Pipeline) -> Database:
    if config.data.connection is None:
        raise ConfigError("A query needs `data.connection`. Add it to the pipeline file, or give it with --set.")
    return database_at(config.data.connection, config.schedule.timezone)
