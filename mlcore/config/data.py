"""Settings for finding, reading and splitting the data."""

import datetime as dt
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from mlcore.config.base import Address, FunctionReference, Name, Names, Section, Share
from mlcore.config.durations import Period
from mlcore.config.history import Keys
from mlcore.config.query import DATE_PARAMETERS, Connection, HidesConnection, parameters_in

DATE_PLACEHOLDER = re.compile(r"\{date(?::([^{}]+))?\}")
Role = str
"""What a source gives: `data`, a ready-made `eval` or `test` split, or `events_NAME`."""


def _named_tab(value: Any) -> Any:
    return "\t" if value in ("tab", r"\t") else value


def _as_values(given: Any) -> Any:
    values = given if isinstance(given, list) else [given]
    return [str(value).lower() if isinstance(value, bool) else value for value in values]


_Value = str | float | bool
Values = Annotated[
    list[Name], Field(min_length=1), BeforeValidator(_as_values, json_schema_input_type=_Value | list[_Value])
]


class Csv(Section):
    """How files and the values in them are written. Whatever is left out is detected for each file."""

    delimiter: Annotated[str, BeforeValidator(_named_tab), Field(pattern=r"^[\t\x01\x1f -!#-~]$")] | None = None
    """The character between cells, or `tab`. Detected among comma, semicolon, tab, pipe and Ctrl-A."""
    quoting: bool = True
    """Whether `"` encloses cells. Switch it off for files in which it is an ordinary character."""
    escape: Literal['"', "\\"] | None = None
    """What stands before a quote inside quotes: another quote, or a backslash as Spark writes it."""
    encoding: Name | None = None
    """Such as Excel's `cp1252`, or `shift_jis`, for files without a byte-order mark. Default: UTF-8."""
    skip_rows: NonNegativeInt | None = None
    """Lines above the header. Default: the header is the row that names the pipeline's columns."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other one may then separate thousands."""
    day_first: bool | None = None
    """Whether `01/02/2024` is the first of February. Needed where a file has no date that settles it."""
    date_format: Name | None = None
    """A `strptime` pattern for timestamps, or `epoch` (seconds), or `spreadsheet` (days since 1900)."""
    missing: Names = Field(default_factory=list)
    """Further markers of a missing value, such as `-999`. They apply to every column, categories too."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(f"{name!r} is not a text encoding; use a name such as utf-8 or cp1252") from None
        return name


class Feed(HidesConnection):
    """Where rows come from, and how they are read. `data` and each log of events share these settings."""

    path: Address | None = None
    """Where the files are. `{date}` or `{date:%Y/%m/%d}` stands for a day, `*` for any part of a name."""
    query_file: Address | None = Field(default=None, exclude=True)
    """A UTF-8 file that holds the query, in place of `query`."""
    query: Name | None = Field(default=None, validate_default=True)
    """SQL that gives the rows, in place of `path`. `:date` stands for a day, and `:next_date` for the one after."""
    connection: Connection | None = Field(default=None, repr=False)
    """The query's database: an Airflow connection's id, or a SQLAlchemy URL such as `sqlite:///shop.db`."""
    refresh_days: PositiveInt = 7
    """How many of the window's newest days each run queries again, to pick up late and corrected rows."""
    where: dict[Name, Values] | None = None
    """Keep only the rows in which each of these columns has this value, or one of a list."""
    time_column: Name | None = None
    """The column that dates each row. It orders a forecast, and windows a path that has no `{date}`.
    Default for a forecast: its only timestamp feature."""
    success_marker: bool = False
    """Count a day as arrived only when its folder holds a `_SUCCESS` file."""
    max_bad_rows: NonNegativeInt = 0
    """Unreadable rows in each partition that are set aside and counted, before the run stops."""
    columns: list[Name] | None = None
    """Column names, for delimited files that have no header."""
    reader: FunctionReference | None = None
    """Your own file reader, as `file.py:function` or `package.module:function`."""
    csv: Csv = Field(default_factory=Csv)

    @field_validator("query")
    @classmethod
    def _from_its_file(cls, query: str | None, info: ValidationInfo) -> str | None:
        """The file is read once, with the settings, so a plan holds the text and needs no file."""
        if (file := info.data.get("query_file")) is None:
            return query
        if query:
            raise ValueError("give either query or query_file, but not both")
        try:
            text = Path(file).read_text("utf-8-sig")
        except OSError as error:
            raise ValueError(f"query_file {file}: {error.strerror}. Name a file on this machine") from None
        except UnicodeDecodeError:
            raise ValueError(f"query_file {file} is not UTF-8. Save it in that encoding") from None
        if not text.strip():
            raise ValueError(f"query_file {file} is empty. Write the query in it")
        return text

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if bool(self.path) == bool(self.query):
            raise ValueError("give either path, for files, or query" + (", but not both" if self.path else ""))
        if self.query and not self.connection:
            raise ValueError("a query needs connection: an Airflow connection's id, or a URL")
        if self.query and (self.reader or self.success_marker):
            raise ValueError(f"{'reader' if self.reader else 'success_marker'} applies to files, not to a query")
        return self


class Each(Section):
    """Makes a row for each day and each entity that was active before it, with the `by` columns and `date`."""

    events: Name
    """The log, by its name under `events`."""
    by: Keys
    """The column, or columns, that name an entity."""
    active: Period
    """An entity has a row if it has an event in this period before the day starts, such as `90d`."""


class Data(Feed):
    each: Each | None = None
    """Rows that are made from a log of events, in place of `path`."""
    window_days: Annotated[int, Field(gt=0, le=36_600)] = 28
    """Days of data that a run uses, ending on its date. With an `outcome`, they end on the last day whose labels are
    known, and the default grows by `outcome.within`."""
    eval_path: Address | None = None
    """Files of a ready-made eval split."""
    test_path: Address | None = None
    """Files of a ready-made test split."""
    eval_sets: dict[Name, Address] = Field(default_factory=dict)
    """Further labelled files by name, on which `mlcore score` reports. They play no part in a run."""
    max_missing_days: NonNegativeInt | None = None
    """How many days of the window may be absent. The run's own day never may. Default: any number."""

    @field_validator("eval_sets")
    @classmethod
    def _no_split_names(cls, sets: dict[str, str]) -> dict[str, str]:
        if taken := sorted(sets.keys() & {"train", "eval", "test"}):
            raise ValueError(f"{taken[0]} is the name of a split; give the set another")
        return sets

    def first_day(self, date: dt.date) -> dt.date:
        """Of the window that ends on this date."""
        return dt.date.fromordinal(max(date.toordinal() - self.window_days + 1, 1))

    @property
    def dated(self) -> bool:
        """Whether the data comes day by day."""
        return self.each is not None or self.has_dates("data")

    @property
    def paths(self) -> dict[Role, str]:
        given = {"data": self.path, "eval": self.eval_path, "test": self.test_path}
        return {role: path for role, path in given.items() if path}

    def has_dates(self, role: Role) -> bool:
        if role == "data" and self.query:
            return not parameters_in(self.query).isdisjoint(DATE_PARAMETERS)
        return DATE_PLACEHOLDER.search(self.paths[role]) is not None

    @property
    def origin(self) -> str:
        """Where the rows come from, for a message."""
        return self.path or (f"events.{self.each.events}" if self.each else "data.query")

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.each is None:
            return super()._one_origin()  # type: ignore[operator,no-any-return]
        if given := [name for name in ("path", "query", "where", "time_column", "reader") if getattr(self, name)]:
            raise ValueError(f"the rows of `each` come from its log; remove {given[0]}, or move it under `events`")
        return self


class Split(Section):
    """Which rows are held out: the newest days, or a share chosen by a hash. Dated data defaults to days."""

    eval_days: NonNegativeInt | None = None
    """Days before the test days, used to choose the checkpoint. 0 switches the eval split off."""
    test_days: PositiveInt | None = None
    """The newest days, used by the gate."""
    gap_days: NonNegativeInt = Field(default=0, le=36_600)
    """Calendar days before the held-out days that no model trains on, for labels that take that long to mature."""
    eval: Share | None = None
    """Share of rows used to choose the checkpoint. 0 switches the eval split off. Default: 0.1."""
    test: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Share of rows used by the gate. Default: 0.1."""
    key: Name | None = None
    """Rows with the same value in this column fall in the same split. Default: the whole source row."""
    find_entities: bool = True
    """Whether a split by hash without `key` keeps nearly equal rows that share their label in one split."""
    hash_version: int | None = Field(default=None, ge=1, le=2)
    """Of the hash of a whole row. Version 1 cannot tell long ids apart, and changing it moves rows between splits.
    Default: the one that the pipeline's models were split by, else 2."""
    keep_wild_labels: bool = False
    """Train and score on the few numeric labels that lie far beyond all others, which are otherwise left out."""

    @property
    def names_days(self) -> bool:
        return self.eval_days is not None or self.test_days is not None or self.gap_days > 0

    @property
    def names_shares(self) -> bool:
        return self.eval is not None or self.test is not None or self.key is not None

    @property
    def shares(self) -> dict[Literal["eval", "test"], float]:
        return {"eval": 0.1 if self.eval is None else self.eval, "test": self.test or 0.1}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.names_days and self.names_shares:
            raise ValueError("give either eval_days, test_days and gap_days, or eval, test and key, but not both kinds")
        if sum(self.shares.values()) >= 1:
            raise ValueError("eval and test leave no rows to train on; their sum must be below 1")
        return self
