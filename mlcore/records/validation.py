"""What the validate stage hands on, to later stages and to the report."""

import datetime as dt
from typing import Literal

from mlcore.config.validation import ColumnCheck, DayCheck
from mlcore.records.base import Record
from mlcore.records.data import Grouping, ParsedPartition

SCHEMA = "schema.pbtxt"
Check = Literal["read", "schema", DayCheck, ColumnCheck]


class Anomaly(Record):
    """One thing that is wrong with a partition."""

    check: Check
    column: str | None = None
    message: str
    """A whole sentence that names the column and gives the figures."""
    found: float | None = None
    usual: float | None = None
    """The figure on this day and on the good days before it, where the check has one."""
    values: list[str] = []
    """The values of a category that are at fault."""
    examples: list[dict[str, str | None]] = []
    """A few rows that show it, by column name. None is a missing value."""


class LeftOut(Record):
    date: dt.date
    reason: str


class Validated(Record):
    """Beside it lie `schema.pbtxt`, the TFDV schema of the window, and `summary.json`."""

    partitions: list[ParsedPartition]
    """The good ones, oldest first."""
    left_out: list[LeftOut] = []
    notes: list[str] = []
    warnings: list[str] = []
    """Those of the notes which every run that uses the output logs as warnings."""
    partition_keys: list[str] = []
    """Every output of kind `partition` that the stage read, those of left-out days too."""
    shard_keys: list[str] = []
    """The outputs that hold the window's rows of a file with every day."""
    grouping: Grouping | None = None


class Distribution(Record):
    """One column on the newest day, against the good days before it."""

    column: str
    kind: Literal["bins", "values"]
    """`bins`: `edges` bound the bins, so there is one more edge than shares. `values`: `labels` name the values."""
    measure: str = "value"
    """What was counted: `value`, `length` (of a text), `hour of day` (of a timestamp) or `element` (of an array)."""
    edges: list[float] = []
    labels: list[str] = []
    newest: list[float]
    """Shares of the values that are present. What lies outside the bins or labels is not listed."""
    window: list[float] | None = None
    """None if there is no earlier good day."""
    newest_missing: float = 0.0
    window_missing: float | None = None
    anomalous: bool = False


class ValidationSummary(Record):
    """What a report shows of validation, whether it passed or not."""

    date: dt.date | None
    """The newest partition's day. None for undated data."""
    passed: bool
    rows: int
    """Of the newest partition."""
    used: list[dt.date]
    left_out: list[LeftOut] = []
    anomalies: list[Anomaly] = []
    """Those that stopped the run or, if it passed, those of the newest day that were accepted."""
    warned: bool = False
    """Whether the newest day is used in spite of them, by `validate.on_anomaly: warn`."""
    distributions: list[Distribution] = []
    notes: list[str] = []
