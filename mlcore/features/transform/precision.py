"""Names the numbers whose changes are lost in float32, which is what every model takes and returns."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns.declared import columns_of
from mlcore.data.ingest.pieces import flat_values, read_shards
from mlcore.records.data import ParsedPartition
from mlcore.storage import Location

_SHARDS = 3
_ROWS_OF_A_SHARD = 2000
_MOST_ROUNDING = 0.01
"""As a share of the changes."""
_MOST_NOTES = 10


def precision_notes(config: Pipeline, home: Location, partitions: Sequence[ParsedPartition]) -> list[str]:
    """From rows of the first, a middle and the last shard."""
    shards = [(home / shard.path).url for each in partitions for shard in each.shards if shard.rows]
    roles = {each.name: each.role for each in columns_of(config) if each.role != "other"}
    parts = []
    for index in np.unique(np.linspace(0, len(shards) - 1, _SHARDS).astype(int)):
        table = read_shards([shards[index]]).select(list(roles))
        parts.append(table.take(np.random.default_rng(0).permutation(table.num_rows)[:_ROWS_OF_A_SHARD]))
    sample = pa.concat_tables(parts)
    values = {name: flat_values(sample[name]) for name in roles}
    numbers = {name: each.to_numpy(zero_copy_only=False) for name, each in values.items() if each.type == pa.float64()}
    return lost_changes(numbers, config.label)[:_MOST_NOTES]


def lost_changes(columns: dict[str, np.ndarray], labels: Sequence[str]) -> list[str]:
    """A sentence for each column, or pair of like columns, that varies by little more than float32 rounds it."""
    notes, middles = [], {}
    for name, values in columns.items():
        distinct = np.unique(values[np.abs(values) <= np.finfo(np.float32).max])
        if len(distinct) < 2:
            continue
        middle = float(np.median(distinct))
        if spread := _drowned_spread(distinct, _rounding(distinct), middle):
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
        if len(one) == len(other) and (
            spread := _drowned_spread(other - one, _rounding(other) - _rounding(one), middles[first])
        ):
            notes.append(
                f"The difference of {first!r} and {second!r} varies by about {spread:.3g}, and the model's float32 "
                f"holds them in steps of {_step(middles[first]):.3g}. Add that difference to the data as a feature."
            )
    return notes


def _drowned_spread(values: np.ndarray, errors: np.ndarray, size: float) -> float | None:
    """The spread of most of the values, if the errors are large beside it."""
    known = np.isfinite(errors)
    if not known.any():
        return None
    low, high = np.quantile(values[known], [0.1, 0.9])
    # Less than this is float64's own rounding, as between 0.3 and 0.1 + 0.2.
    varies = high - low > 1e-14 * abs(size)
    return float(high - low) if varies and np.median(np.abs(errors[known])) > _MOST_ROUNDING * (high - low) else None


def _rounding(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(values.astype(np.float32) - values)


def _step(value: float) -> float:
    return float(np.spacing(np.float32(abs(value))))
