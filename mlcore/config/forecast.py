"""Settings for `task: forecast`."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, field_validator

from mlcore.config.base import Name, Names, Section, listed
from mlcore.config.features import COLUMN_TYPES, Feature

MAX_STEPS = 10_000
MAX_QUANTILES = 99
STEP = re.compile(r"([1-9][0-9]{0,4}) ?(s|min|h|d|w|mo|y)")


def _rising(quantiles: list[float]) -> list[float]:
    if quantiles != sorted(set(quantiles)):
        raise ValueError(f"list each once, in rising order: {sorted(set(quantiles))}")
    return quantiles


Quantiles = Annotated[
    list[Annotated[float, Field(gt=0, lt=1)]], Field(max_length=MAX_QUANTILES), AfterValidator(_rising)
]


class Forecast(Section):
    input_window: int = Field(gt=0, le=MAX_STEPS)
    """Steps of history that the model reads."""
    horizon: int = Field(gt=0, le=MAX_STEPS)
    """Steps ahead that it predicts."""
    series_key: Name | list[Name] | None = None
    """The column, or the list of columns, that tells series apart. Default: all rows are one series."""
    known_future: Names = Field(default_factory=list)
    """Features whose values over the horizon are known in advance."""
    static: Names = Field(default_factory=list)
    """Features that do not change within a series."""
    step: str | None = None
    """The time between rows, such as `30s`, `15min`, `1h`, `1d`, `1w`, `3mo` or `1y`. Default: found from the rows."""
    season: PositiveInt | None = None
    """Steps in one season of the naive forecast. Default: a day for steps under a day, 7 for daily steps, a year
    for weekly and monthly ones, else 1."""
    max_gap: NonNegativeInt | None = None
    """The most steps in a row without a label that a window may cross. Default: a quarter of `input_window`, and
    at least 3."""
    min_history: PositiveInt | None = None
    """Steps of history that a window needs. The rest of `input_window` is then missing. Default: half of it, but no
    more than three seasons or 12 steps, whichever is longer."""
    max_windows: PositiveInt = 200_000
    """Above about this many, the training windows are sampled. The eval and test splits each get a quarter."""
    point: Literal["median", "mean"] = "median"
    """What `prediction` is. A median has the least absolute error, and means add up to the right total."""
    quantiles: Quantiles = []
    """Quantiles to forecast as well, in rising order, such as `[0.1, 0.5, 0.9]`."""
    absent: Literal["missing", "zero"] = "missing"
    """What a step without a row stands for. Use `zero` where only the steps with a sale have rows."""
    holidays: Name | None = None
    """The country whose public holidays the model is told of, such as `US`, or one of its regions, such as `DE-BY`."""

    @property
    def keys(self) -> list[str]:
        return list(listed(self.series_key) or [])

    def shape_of(self, name: str) -> list[int]:
        """The steps that an input covers in one window, as a shape."""
        if name in self.static:
            return []
        return [self.input_window + self.horizon * (name in self.known_future)]

    def fault(self, features: Mapping[str, Feature], labels: Sequence[str], time_column: str | None) -> str | None:
        """What is wrong with these settings beside the rest of the pipeline, if anything."""
        if time_column is None:
            return "data.time_column: missing; a forecast needs the column that says when each row was measured"
        if len({*self.keys, time_column, *labels}) < len(self.keys) + 1 + len(labels):
            return "forecast.series_key, data.time_column and label: name a different column for each"
        for setting, names in (("known_future", self.known_future), ("static", self.static)):
            for name in names:
                if name in labels:
                    return f"forecast.{setting}: {name!r} is a label; remove it"
                if name not in features:
                    return f"forecast.{setting}: {name!r} is not a feature; add it to `features`, or correct the name"
        if moving := [name for name in self.static if name in (time_column, *self.known_future)]:
            return f"forecast.static: {moving[0]!r} changes over time, or is in known_future too; remove it"
        for name, feature in features.items():
            needed = "number" if name in labels else "timestamp" if name == time_column else feature.type
            if feature.type != needed:
                return f"features.{name}: this column is a {needed}; declare it as one"
            if feature.type in ("image", "tags"):
                return f"features.{name}: a forecast takes no image and no list; remove it"
            if (COLUMN_TYPES[feature.type].cells > 1 or feature.shape) and name not in self.static:
                return f"features.{name}: a forecast takes a text or an array only if it is in forecast.static"
        if self.holidays and time_column not in features:
            return f"forecast.holidays: the model needs the dates; add `{time_column}: timestamp` to `features`"
        if self.absent == "zero" and set(self.known_future) - {time_column}:
            return (
                "forecast.absent: with known_future, every step needs a row for those values, or their absence would "
                "give the zeros away; add the rows, and remove this setting"
            )
        if (self.min_history or 0) > self.input_window:
            return "forecast.min_history: it cannot exceed input_window; lower it"
        return None

    @field_validator("series_key", mode="wrap")
    @classmethod
    def _shortest(cls, key: Any, checked: Any) -> Any:
        """One column has one spelling, so that a list around it retrains nothing."""
        key = checked(key)
        return (key[0] if len(key) == 1 else key or None) if isinstance(key, list) else key

    @field_validator("step")
    @classmethod
    def _readable(cls, step: str | None) -> str | None:
        if step is not None and not STEP.fullmatch(step):
            raise ValueError(f"expected a whole number and one of s, min, h, d, w, mo and y, found {step!r}")
        return step


def quantile_name(level: float) -> str:
    """Such as p10, or p97.5."""
    return f"p{100 * level:.10g}"
