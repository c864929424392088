"""Settings for the schema and drift checks."""

import datetime as dt
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat

from mlcore.config.base import Address, Name, Section

Limit = Annotated[float, Field(ge=0, le=1)]
ColumnCheck = Literal["missing", "range", "scale", "distribution", "new_values", "correlation"]
DayCheck = Literal["rows", "repeated"]


class FeatureChecks(Section):
    """The checks on one column. A fixed limit replaces the one learned from the good days."""

    drift: bool = True
    """Judge this column against the good days. Fixed limits apply either way."""
    checks: dict[ColumnCheck, bool] = {}
    """Switches single checks off or on for this column. Default: `validate.checks`."""
    tolerance: PositiveFloat | None = None
    """Multiplies this column's learned limits. Default: `validate.tolerance`."""
    max_missing: Limit | None = None
    """The share of rows that may lack a value."""
    max_new_values: Limit | None = None
    """The share of a category's values that may be absent from the good days."""
    max_distance: Limit | None = None
    """How far the distribution may lie from the most similar good day's: the largest gap between shares."""


class Validation(Section):
    schema_file: Address | None = Field(default=None, alias="schema")
    """A TFDV schema in text form. Default: `schema.pbtxt` beside the pipeline file if it exists, else inferred."""
    drift: bool = True
    """Judge each day against the good days before it. Fixed limits apply either way."""
    checks: dict[Literal[DayCheck, ColumnCheck], bool] = {}
    """Switches single checks off, as in `{correlation: false}`. Fixed limits and the schema apply either way."""
    on_anomaly: Literal["stop", "warn"] = "stop"
    """With `warn`, a day with anomalies is trained on, with a warning. One that cannot be read still stops the run."""
    tolerance: PositiveFloat = 1.0
    """Multiplies every learned limit: 2 stops fewer days, 0.5 more."""
    min_rows: NonNegativeInt | None = None
    """The fewest rows that a partition of `data.path` may have, in place of the learned check on the row count."""
    features: dict[Name, FeatureChecks] = Field(default_factory=dict)
    """Settings for single columns, the label among them."""
    expected_dates: list[dt.date] = Field(default_factory=list)
    """Days on which a change is expected, and accepted."""

    def runs(self, check: str, column: str | None = None) -> bool:
        """Whether a check against the good days is switched on."""
        settings = self.features.get(column or "") or FeatureChecks()
        switches: dict[str, bool] = {name: on for given in (self.checks, settings.checks) for name, on in given.items()}
        return self.drift and settings.drift and switches.get(check, True)
