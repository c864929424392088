"""Divides the test rows by the values of a column."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.evaluation.merging import Lowest, merged, random_keys

MAX_SLICES = 100
MISSING = "(missing)"
_MAX_DISTINCT_NUMBERS = 31
_RANGES = 5
_MOST_COUNTED = 100_000


@dataclass(frozen=True)
class Slicing:
    """The slices of a whole split, to be found in each of its pieces.

    They are its largest, by size or in numeric order. Timestamps are sliced by day, and numbers with many distinct
    values by ranges of equal size.
    """

    values: list[str]
    note: str | None = None
    ranges: tuple[np.ndarray, list[str]] | None = None

    def rows_in(self, column: pa.ChunkedArray) -> dict[str, np.ndarray]:
        if not self.values:
            return {}
        codes, values = _encoded(column.combine_chunks(), self.ranges)
        rows, sizes = np.argsort(codes, kind="stable"), np.bincount(codes, minlength=len(values))
        ends, found = sizes.cumsum(), pc.index_in(pa.array(self.values), values).to_pylist()
        return {
            value: rows[ends[code] - sizes[code] : ends[code]]
            for value, code in zip(self.values, found, strict=True)
            if code is not None and sizes[code]
        }


@dataclass(frozen=True)
class ValueCounts:
    """What decides a column's slices, in a form that merges. A nested column has none of it."""

    counts: Counter[str] | None = None
    """Of the most frequent values."""
    least: np.ndarray | None = None
    """The least distinct numbers, as many as tell whether each gets a slice."""
    sample: Lowest | None = None

    @classmethod
    def of(cls, column: pa.ChunkedArray, piece: int = 0) -> Self:
        if pa.types.is_nested(column.type):
            return cls()
        if not pa.types.is_floating(column.type):
            codes, values = _encoded(column.combine_chunks())
            return cls(Counter(dict(zip(values.to_pylist(), np.bincount(codes).tolist(), strict=True))))
        numbers = column.to_numpy()
        known = np.isfinite(numbers)
        sample = Lowest.of(_MOST_COUNTED, random_keys(len(numbers), piece)[known], numbers[known])
        return cls(None, np.unique(numbers[known])[: _MAX_DISTINCT_NUMBERS + 1], sample)

    def __add__(self, other: Self) -> Self:
        if self.least is not None and other.least is not None:
            least = np.union1d(self.least, other.least)[: _MAX_DISTINCT_NUMBERS + 1]
            return type(self)(None, least, merged(self.sample, other.sample))
        counts = merged(self.counts, other.counts)
        return type(self)(counts and Counter(dict(counts.most_common(_MOST_COUNTED))))

    def slicing(self, name: str) -> Slicing:
        if self.least is not None and self.sample:
            ranges = _ranges(self.least, self.sample.columns[0])
            return Slicing([*ranges[1], MISSING], None, ranges)
        if self.counts is None:
            return Slicing([], f"{name!r} holds several values in each row, so it was not sliced.")
        largest = sorted(self.counts.items(), key=lambda each: (-each[1], each[0]))[:MAX_SLICES]
        found = f"{'at least ' * (len(self.counts) == _MOST_COUNTED)}{len(self.counts):,}"
        note = f"{name!r} has {found} values, and only the {MAX_SLICES} most frequent are slices."
        return Slicing([value for value, _ in largest], note if len(self.counts) > MAX_SLICES else None)


def _encoded(array: pa.Array, ranges: tuple[np.ndarray, list[str]] | None = None) -> tuple[np.ndarray, pa.Array]:
    if ranges:
        numbers, (starts, names) = array.to_numpy(zero_copy_only=False), ranges
        codes = np.where(np.isfinite(numbers), np.searchsorted(starts, numbers, side="right") - 1, len(names))
        return codes, pa.array([*names, MISSING])
    if pa.types.is_timestamp(array.type):
        array = pc.floor_temporal(array, unit="day").cast(pa.date32())
    encoded = array.cast(pa.string()).fill_null(MISSING).dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary


def _ranges(distinct: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Where each slice of a numeric column starts, and its name. `numbers` may be a sample."""
    if len(distinct) <= _MAX_DISTINCT_NUMBERS:
        return distinct, [f"{value:.10g}" for value in distinct]
    starts = np.union1d(distinct[:1], np.quantile(numbers, np.arange(1, _RANGES) / _RANGES, method="lower"))
    names = [f"{start:.6g} to under {end:.6g}" for start, end in pairwise(starts)]
    return starts, [*names, f"{starts[-1]:.6g} and over"]
