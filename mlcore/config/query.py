"""The text of a query, and the connection that it runs on."""

import functools
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import BeforeValidator, PlainSerializer, SerializationInfo, ValidationInfo

from mlcore.config.base import Section, escaped, expanded, resolved_by

DATE_PARAMETERS = ("date", "next_date")
HIDDEN_URL = "(a URL)"
"""Stands for a connection's URL wherever settings are stored or shown."""
_ESCAPED = r"""'(?:\\.|[^\\'])*'"""
_DOLLAR_QUOTED = r"\$(?P<tag>[A-Za-z_]*)\$.*?\$(?P=tag)\$"
_LIKE_MYSQL = (rf"""'{{3}}.*?'{{3}}|"{{3}}.*?"{{3}}|{_ESCAPED}|"(?:\\.|[^\\"])*\"""", "--|#")
_LIKE_SPARK = (_ESCAPED, "--")
_DIALECTS = {
    "": (rf"\b[Ee]{_ESCAPED}|'[^']*'|{_DOLLAR_QUOTED}", "--"),
    "snowflake": (f"{_ESCAPED}|{_DOLLAR_QUOTED}", "--|//"),
    **dict.fromkeys(["mysql", "mariadb", "bigquery", "clickhouse"], _LIKE_MYSQL),
    **dict.fromkeys(["databricks", "hive", "redshift"], _LIKE_SPARK),
}
"""By SQLAlchemy's name: what a string looks like, and what starts a comment. The first is for all others."""
_PARAMETER = re.compile(r"(?<![:\w]):(\w+)")
_COMPARISON = re.compile(
    r"(?P<sign>[<>!=]+) (?:\w* \( )*:(?P<name>date|next_date)\b(?:\s|\)|::\w+|as \w+)*+(?P<shift>[-+,]?)".replace(
        " ", r"\s*"
    ),
    re.IGNORECASE,
)


def parameters_in(query: str, dialect: str | None = None) -> set[str]:
    """Each `:name` outside strings, comments and casts. Without a dialect, each that any database would see."""
    dialects = _DIALECTS if dialect is None else [dialect]
    return {name for each in dialects for name in _PARAMETER.findall(_code(query, each))}


def selects_one_day(query: str, dialect: str) -> bool:
    """Whether the text alone shows that no row comes for two days: it has `= :date`, or both ends as it should."""
    found = list(_COMPARISON.finditer(_code(query, dialect)))
    equalled = {each["name"] for each in found if each["sign"] in ("=", "==")}
    bounds = {(each["sign"], each["name"]) for each in found if not each["shift"]}
    return len(equalled) == 1 or bounds >= {(">=", "date"), ("<", "next_date")}


def rewritten(
    query: str, dialect: str, names: Collection[str], placeholder: str, escape: Callable[[str], str] = str
) -> str:
    """The query as a driver takes it: `placeholder` formats each of these parameters, and `escape` all between them."""
    code = _code(query, dialect).rstrip()
    parts, start = [], 0
    for parameter in _PARAMETER.finditer(code):
        if parameter[1] in names:
            parts += [escape(query[start : parameter.start()]), placeholder.format(parameter[1])]
            start = parameter.end()
    return "".join([*parts, escape(query[start : len(code) - 1] if code.endswith(";") else query[start:])])


@functools.lru_cache(maxsize=64)
def _code(query: str, dialect: str) -> str:
    """The query at its own length, with spaces for its comments and quotation marks for its strings."""
    string, comment = _DIALECTS.get(dialect, _DIALECTS[""])
    tokens = rf"""(?P<comment>(?:{comment})[^\n]*|/\*.*?\*/)|{string}|"[^"]*"|`[^`]*`"""
    return re.sub(tokens, lambda token: (" " if token["comment"] else "'") * len(token[0]), query, flags=re.DOTALL)


def is_url(connection: str) -> bool:
    return "://" in connection or connection == HIDDEN_URL


def _connection(text: str, folder: Path) -> str:
    if found := re.fullmatch(r"((?:sqlite|duckdb)[+\w]*:///)(?!file:|:memory:|md:)([^?]+)(.*)", text):
        return f"{found[1]}{os.path.normpath(folder / Path(found[2]).expanduser())}{found[3]}"
    # No message quotes the text, which may hold a password.
    if not is_url(text) and not re.fullmatch(r"[\w.-]+", text):
        raise ValueError("expected an Airflow connection's id, or a URL such as postgresql://user@host/database")
    return text


def _with_quoted_password(given: Any, info: ValidationInfo) -> Any:
    """The variable in `user:${PASSWORD}@host` holds the password as it is, with any `@` or `%` in it."""
    if not isinstance(given, str):
        raise ValueError("expected one text: an Airflow connection's id, or a URL")
    found = re.search(r"(?<=:)\$\{\w+\}(?=@)", given)
    return given.replace(found[0], quote(expanded(found[0], info), safe="")) if found else given


def _shown(connection: str, info: SerializationInfo) -> str:
    hidden = is_url(connection) and not (info.context or {}).get("with_secrets")
    return HIDDEN_URL if hidden else escaped(connection, info)


Connection = Annotated[str, resolved_by(_connection), BeforeValidator(_with_quoted_password), PlainSerializer(_shown)]


class HidesConnection(Section):
    def __getstate__(self) -> dict[Any, Any]:
        """Beam pickles settings into the job's graph, which a runner stores. Its workers never reach the database."""
        hidden = {"connection": HIDDEN_URL} if is_url(self.__dict__["connection"] or "") else {}
        return super().__getstate__() | {"__dict__": self.__dict__ | hidden}
