"""Refuses the numbers whose changes are lost in float32, which is what every model takes and returns."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns.declared import columns_of
from mlcore.data.ingest.pieces import flat_values
from mlcore.data.ingest.timeline import Timeline
from mlcore.errors import DataError

_MOST_ROUNDING = 0.01
"""As a share of a column's spread."""
_MOST_ROUNDING_OF_STEPS = 0.05
"""As a share of the change from one step of a series to the next."""
_FEWEST_CHANGES = 5
_MOST_NAMED = 10
# Less than this share of a number is float64's own rounding, as between 0.3 and 0.1 + 0.2.
_FLOAT64_ROUNDING = 1e-14


def check_precision(config: Pipeline, sample: pa.Table, keeps_integers: bool = False) -> None:
    """`keeps_integers` says that the model takes a feature of whole numbers as int64, as a TFX module does."""
    numbers = {}
    for column in (each for each in columns_of(config) if each.role != "other" and each.type == "number"):
        values = flat_values(sample[column.name]).to_numpy(zero_copy_only=False)
        if not (keeps_integers and column.role == "feature" and not np.nan_to_num(values % 1).any()):
            numbers[column.name] = values
    if lost := lost_changes(numbers, config.label):
        raise DataError(" ".join(lost[:_MOST_NAMED]))


def lost_steps(timeline: Timeline) -> str | None:
    """Names the series, if any, that may well span millions and still move too little in one step, as meters do."""
    series = timeline.series[1:]
    for name, values in zip(timeline.windowing.labels, timeline.labels.T, strict=True):
        changes, errors = np.abs(np.diff(values)), np.abs(np.diff(_rounding(values)))
        moves = (np.diff(timeline.series) == 0) & (changes > _FLOAT64_ROUNDING * np.abs(values[1:]))
        counts, rounded = (
            np.bincount(series, each) for each in (moves, moves & (errors > _MOST_ROUNDING_OF_STEPS * changes))
        )
        if len(lost := np.flatnonzero((counts >= _FEWEST_CHANGES) & (2 * rounded > counts))):
            own = moves & (series == lost[0])
            level, names = np.median(values[1:][own]), timeline.named(np.isin(timeline.series, lost))
            return (
                f"In {names}, the label {name!r} moves by about {np.median(changes[own]):.3g} "
                f"a step around {level:,.10g}, where the model's float32 has steps of {_step(level):.3g}, so its "
                "changes are lost. Forecast its change from step to step, or subtract a constant from each series."
            )
    return None


def lost_changes(columns: dict[str, np.ndarray], labels: Sequence[str]) -> list[str]:
    """A sentence for each column, or pair of like columns, that varies by little more than float32 rounds it."""
    notes, middles = [], {}
    for name, values in columns.items():
        distinct = np.unique(values[np.abs(values) <= np.finfo(np.float32).max])
        if len(distinct) < 2:
            continue
        middle = float(np.median(distinct))
        if spread := _lost_spread(distinct, _rounding(distinct), middle):
            notes.append(
                f"The {'label' if name in labels else 'feature'} {name!r} varies by about {spread:.3g} around "
                f"{middle:,.10g}, where the model's float32 has steps of {_step(middle):.3g}, so its changes are lost. "
                "Subtract a constant from it in the data. Declare an id as a category, and a time as a timestamp."
            )
        elif name not in labels:
            middles[name] = float(np.median(np.abs(distinct)))
    # A start and an end may each range over years, and still differ by less than one step.
    for first, second in pairwise(sorted(middles, key=middles.__getitem__)):
        one, other = columns[first], columns[second]
        if len(one) != len(other) or _is_rounded_copy(one, other):
            continue
        if spread := _lost_spread(other - one, _rounding(other) - _rounding(one), middles[first]):
            notes.append(
                f"The difference of {first!r} and {second!r} varies by about {spread:.3g}, and the model's float32 "
                f"holds them in steps of {_step(middles[first]):.3g}. Replace one of them by that difference."
            )
    return notes


def _is_rounded_copy(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether one column is the other as it was once stored in float32. Their difference then means nothing."""
    return not np.nan_to_num((one + _rounding(one)) - (other + _rounding(other))).any()


def _lost_spread(values: np.ndarray, errors: np.ndarray, size: float) -> float | None:
    """The spread of most of the values, if the errors are large beside it."""
    known = np.isfinite(errors)
    if not known.any():
        return None
    low, high = np.quantile(values[known], [0.1, 0.9])
    varies = high - low > _FLOAT64_ROUNDING * abs(size)
    return float(high - low) if varies and np.median(np.abs(errors[known])) > _MOST_ROUNDING * (high - low) else None


def _rounding(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(values.astype(np.float32) - values)


def _step(value: float) -> float:
    return float(np.spacing(np.float32(abs(value))))
