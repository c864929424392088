"""Finds the database that `data.connection` names. Its address passes between processes only in their environment."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from mlcore.config import Pipeline
from mlcore.config.monitor import Table
from mlcore.config.query import HIDDEN_URL, is_url
from mlcore.data.events.needs import stand_in_for_url
from mlcore.errors import ConfigError
from mlcore.storage.credentials import variable

if TYPE_CHECKING:
    from sqlalchemy import URL

URL_VARIABLE = "MLCORE_CONNECTION"
_OUTPUT = "mlcore_output"
"""The id under which the URL of `predict.output` reaches another process."""
_SCHEMES = {
    "postgres": "postgresql",
    "google_cloud_platform": "bigquery",
    "gcpbigquery": "bigquery",
    "mysql": "mysql+pymysql",
    "mssql": "mssql+pymssql",
}
"""SQLAlchemy's name for each type of Airflow connection that has another."""
_FOR_AIRFLOW_HOOKS = {"cursor", "client", "sqlalchemy_scheme", "sqlalchemy_query"}


def variable_for(connection: str) -> str:
    return URL_VARIABLE if is_url(connection) else f"AIRFLOW_CONN_{connection.upper()}"


def connections_of(config: Pipeline) -> dict[str, str]:
    """The connections of the data, the logs and the output, each under the environment variable that carries it."""
    found = {variable_for(config.data.connection): config.data.connection} if config.data.connection else {}
    for name, log in config.events.items():
        if log.connection:
            carried_as = stand_in_for_url(name) if is_url(log.connection) else log.connection
            found[variable_for(carried_as)] = log.connection
    if isinstance(table := config.predict.output, Table):
        found[variable_for(_OUTPUT if is_url(table.connection) else table.connection)] = table.connection
    return found


def output_connection(table: Table) -> str:
    return _OUTPUT if table.connection == HIDDEN_URL else table.connection


def connection_variables(config: Pipeline) -> dict[str, str]:
    """What another process needs in its environment to reach the databases."""
    given = connections_of(config).items()
    found = {name: each if is_url(each) and each != HIDDEN_URL else variable(name) for name, each in given}
    return {name: text for name, text in found.items() if text}


def url_of(connection: str) -> "URL":
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    text, name = _definition(connection), variable_for(connection)
    if text is None:
        raise ConfigError(
            f"data.connection: the environment variable {name} is not set. Set it to the database's URL."
            + ("" if is_url(connection) else f" In Airflow, the connection {connection!r} takes its place.")
        )
    try:
        url = _from_fields(json.loads(text)) if text.lstrip().startswith("{") else make_url(_as_sqlalchemy(text))
        options = {**url.query, **json.loads(str(url.query.get("__extra__", "{}")))}
    except (ArgumentError, ValueError, KeyError, TypeError):
        # The error's own text would quote the URL.
        raise ConfigError(
            f"data.connection: {'its URL' if is_url(connection) else name} cannot be read. It should look like "
            "postgresql://user:password@host:5432/database, with `@` in a password written as %40."
        ) from None
    if "@" in (url.host or ""):
        raise ConfigError("data.connection: the password has an `@` in it. In a URL, write that as %40.")
    url = url.set(drivername=options.get("sqlalchemy_scheme") or _SCHEMES.get(url.drivername, url.drivername))
    if url.get_backend_name() in ("sqlite", "duckdb") and url.host:  # Airflow keeps a file's path as the host.
        url = url.create(url.drivername, database=unquote(url.host))
    kept = {key: _text(value) for key, value in options.items() if key not in {"__extra__", *_FOR_AIRFLOW_HOOKS}}
    return url.set(query={key: value for key, value in kept.items() if value})


def is_secret(option: str) -> bool:
    return any(word in option.lower() for word in ("password", "secret", "token", "key", "pwd", "odbc_connect"))


def secrets_in(url: "URL") -> list[str]:
    """What may not reach a log, longest first."""
    options = [str(value) for key, value in url.query.items() if is_secret(key)]
    return sorted(filter(None, [url.render_as_string(False), url.password, *options]), key=len, reverse=True)


def _definition(connection: str) -> str | None:
    return connection if is_url(connection) and connection != HIDDEN_URL else variable(variable_for(connection))


def _as_sqlalchemy(uri: str) -> str:
    """Airflow writes `-` for each `_` of a connection's type."""
    scheme, separator, rest = uri.strip().partition("://")
    return f"{scheme.replace('-', '_')}{separator}{rest}"


def _from_fields(fields: Mapping[str, Any]) -> "URL":
    """From an Airflow connection as JSON. A generic one has a whole URL as its host."""
    from sqlalchemy import URL, make_url

    host, port, extra = fields.get("host") or "", fields.get("port"), fields.get("extra") or {}
    url = make_url(host) if "://" in host else URL.create(fields["conn_type"], host=host or None)
    parts = {"username": fields.get("login"), "password": fields.get("password"), "database": fields.get("schema")}
    url = url.set(port=int(port) if port else None, **{key: value or None for key, value in parts.items()})
    return url.update_query_dict({"__extra__": _text(extra)})


def _text(value: Any) -> Any:
    return value if value is None or isinstance(value, str | tuple) else json.dumps(value)
