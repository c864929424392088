"""Settings for a model in use: batch prediction, and the alerts on its scores."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Discriminator, Field, PositiveFloat, PositiveInt, Tag

from mlcore.config.base import Address, Name, Names, Section
from mlcore.config.data import DATE_PLACEHOLDER
from mlcore.config.query import Connection, HidesConnection


class Monitor(Section):
    min: dict[Name, float] = Field(default_factory=dict)
    """Raise an alert when a metric of the served model is below this by more than chance."""
    max: dict[Name, float] = Field(default_factory=dict)
    """Likewise when it is above this."""
    tolerance: PositiveFloat = 1.0
    """Multiplies the limits of the alert on decay: 2 raises fewer, 0.5 more."""
    max_age_days: PositiveInt | None = None
    """Raise an alert when the live model is older. Default: 30, or two of the schedule's longest gaps if more."""


class Table(HidesConnection):
    """A table of this pipeline's own, which is created if it is absent."""

    connection: Connection = Field(repr=False)
    """Its database, given as `data.connection` is."""
    table: Name
    """Its name, or `SCHEMA.NAME`."""


def _dated(path: str) -> str:
    if not DATE_PLACEHOLDER.search(path):
        raise ValueError("each day would overwrite the last; put `{date}` in the path, or give connection and table")
    return path


def _kind(output: Any) -> str:
    return "[table]" if isinstance(output, dict | Table) else "[path]"


Output = Annotated[
    Annotated[Address, AfterValidator(_dated), Tag("[path]")] | Annotated[Table, Tag("[table]")], Discriminator(_kind)
]


class Prediction(Section):
    output: Output | None = None
    """Where each day's scores go: a path with `{date}`, or `{connection: ..., table: ...}`. The DAG writes them."""
    key: Names = []
    """The columns that say whose score it is, by which the monitor finds its outcome. `date` stands for the day that
    is scored. Default: the `by` columns of `data.each`, and `date`."""
    lag_days: Annotated[int, Field(ge=0, le=36_600)] | None = None
    """The DAG scores the day this many days back. Default: 1, or the day after the run's date for `data.each`."""
    reasons: int = Field(default=0, ge=0, le=500)
    """How many features to name for each row, as `reason_1`, `reason_1_effect` and so on: those that moved it most."""
    on_anomaly: Literal["stop", "warn"] = "stop"
    """With `warn`, rows are scored although a column looks broken, such as a category that is nearly all unknown."""
