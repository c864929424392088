"""Profiles a partition, one table at a time, in pieces that Beam can merge.

TFDV's generator is called inside Beam's workers. `tfdv.GenerateStatistics` runs the same one, but it adds dozens of
steps to the graph and serves one data set, so its cost would grow with the days in the window.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns import values_of
from mlcore.data.columns.declared import Column
from mlcore.data.hashing import cell_hashes, mixed
from mlcore.data.ingest.correlations import correlations
from mlcore.data.ingest.profiles import TOP_VALUES, ColumnProfile, Profile, ProfileSettings
from mlcore.environment import heavy_imports
from mlcore.tasks import task_class

with heavy_imports():
    from tensorflow_data_validation.statistics.generators.basic_stats_generator import BasicStatsGenerator
    from tensorflow_metadata.proto.v0 import statistics_pb2

# TFDV walks a hundred quantiles in Python for each quantile bucket: ten would cost more than parsing a day.
_GENERATOR = BasicStatsGenerator(num_values_histogram_buckets=2, num_quantiles_histogram_buckets=1)
SAMPLE_ROWS = 4096
_QUANTILES = np.linspace(0, 1, 51)
_LARGEST = float(np.finfo(np.float32).max)
_TFDV_TOP_VALUES = 20
_LONGEST_VALUE = 1024
_PAIRS = 8192
_ALIKE = 0.4
"""Two rows are alike if they differ in at most this share of the columns in which the average pair does."""


@dataclass
class _ValueCounts:
    """A category's most frequent values, in the fields where TFDV expects them.

    Arrow counts each table exactly, several times faster than TFDV's sketch estimates it. Keeping only the head of the
    counts bounds the memory for a column of ids.
    """

    listed: int
    counts: Counter[str] = field(default_factory=Counter)
    distinct: int = 0
    """Exact up to `listed`, and a lower bound from there."""

    def add(self, values: pa.Array) -> None:
        counted = values.value_counts()
        rows = counted.field("counts").to_numpy()
        head = np.argsort(-rows, kind="stable")[: self._kept]
        names = pc.utf8_slice_codeunits(counted.field("values").take(head), 0, _LONGEST_VALUE)
        counts = Counter(dict(zip(names.to_numpy(zero_copy_only=False), rows[head].tolist(), strict=True)))
        self.merge(_ValueCounts(self.listed, counts, len(counted)))

    def merge(self, other: "_ValueCounts") -> None:
        self.counts.update(other.counts)
        self.distinct = max(self.distinct, other.distinct, len(self.counts))
        if len(self.counts) > self._kept:
            self.counts = Counter(dict(self.counts.most_common(self._kept)))

    def fill(self, stats: Any) -> None:
        """Complete a `StringStatistics`."""
        stats.unique = self.distinct
        for rank, (value, rows) in enumerate(self.counts.most_common(self.listed)):
            stats.rank_histogram.buckets.add(low_rank=rank, high_rank=rank, label=value, sample_count=rows)
            if rank < _TFDV_TOP_VALUES:
                stats.top_values.add(value=value, frequency=rows)

    @property
    def _kept(self) -> int:
        """More than are listed, since a value near the cut in one table may be above it in the sum."""
        return 2 * self.listed


@dataclass(frozen=True)
class _Measures:
    """A sample of one column of one table, in summary."""

    size: int
    count: float
    """The values that the sample stands for."""
    quantiles: np.ndarray
    nonzero: float
    log_mean: float
    log_square: float


class Profiler:
    """What has been seen of a partition so far. Beam's workers pass it on pickled."""

    def __init__(self, settings: ProfileSettings) -> None:
        self._settings = settings
        self._basic = _GENERATOR.create_accumulator()
        categories = (column.name for column in settings.columns if values_of(column.type).measure is None)
        self._values = {name: _ValueCounts(settings.listed_values) for name in categories}
        self._fractional: set[str] = set()
        self._measures: dict[tuple[str, str | None], list[_Measures]] = defaultdict(list)
        """By column and aspect. None stands for the column's own measure."""
        self._correlations: dict[tuple[str, str], list[tuple[float, int]]] = defaultdict(list)
        self._checksums: Counter[str] = Counter()
        self._alike_pairs = 0.0
        """Each table's share, times its rows."""

    def add(self, table: pa.Table) -> None:
        if not table.num_rows:
            return
        arrays = {column.name: _usable(table[column.name].combine_chunks()) for column in self._settings.columns}
        lists = {name: _as_lists(array) for name, array in arrays.items()}
        self._basic = _GENERATOR.add_input(self._basic, pa.RecordBatch.from_pydict(lists))
        for name, counts in self._values.items():
            counts.add(lists[name].values)
        for column in self._settings.columns:
            if column.name not in self._fractional and not values_of(column.type).are_whole(lists[column.name].values):
                self._fractional.add(column.name)
        self._add_sample(arrays, table.num_rows)
        self._add_hashes(arrays, table.num_rows)

    def merge(self, others: Sequence["Profiler"]) -> None:
        self._basic = _GENERATOR.merge_accumulators([each._basic for each in (self, *others)])
        for other in others:
            self._fractional |= other._fractional
            self._checksums.update(other._checksums)
            self._alike_pairs += other._alike_pairs
            for name, counts in other._values.items():
                self._values[name].merge(counts)
            for measure, parts in other._measures.items():
                self._measures[measure] += parts
            for pair, found in other._correlations.items():
                self._correlations[pair] += found

    def finish(self, dropped: int = 0) -> tuple[Profile, Any]:
        """The profile, and TFDV's `DatasetFeatureStatisticsList`."""
        dataset = _GENERATOR.extract_output(self._basic)
        features = {feature.path.step[0]: feature for feature in dataset.features}
        for name in features.keys() & self._values:
            self._values[name].fill(features[name].string_stats)
        columns = {
            column.name: self._column_profile(column, features[column.name])
            for column in self._settings.columns
            if column.name in features
        }
        paired: dict[str, dict[str, float]] = defaultdict(dict)
        for (name, phrase), found in self._correlations.items():
            paired[name][phrase] = round(sum(value * rows for value, rows in found) / sum(rows for _, rows in found), 3)
        rows = dataset.num_examples
        alike = round(self._alike_pairs / max(rows, 1), 4)
        profile = Profile(rows=rows, dropped=dropped, alike_pairs=alike, columns=columns, correlations=paired)
        return profile, statistics_pb2.DatasetFeatureStatisticsList(datasets=[dataset])

    def _add_sample(self, arrays: dict[str, pa.Array], rows: int) -> None:
        size = min(rows, SAMPLE_ROWS)
        # Random, because every nth row would beat against data that is itself periodic.
        chosen = pa.array(np.random.default_rng(0).choice(rows, size, replace=False)) if size < rows else None
        sample = arrays if chosen is None else {name: array.take(chosen) for name, array in arrays.items()}
        for column in self._settings.columns:
            kind = values_of(column.type)
            values = sample[column.name].flatten() if column.shape else sample[column.name]
            own = [(None, kind.measured)] if kind.measure else []
            for aspect, measured in [*kind.aspects.items(), *own]:
                found = measured(values).drop_null().to_numpy().astype(np.float64)
                if len(found := found[np.abs(found) <= _LARGEST]):
                    self._measures[column.name, aspect].append(_summarised(found, rows / size))
        for name, phrase, value in correlations(self._settings.columns, sample):
            self._correlations[name, phrase].append((value, rows))

    def _add_hashes(self, arrays: dict[str, pa.Array], rows: int) -> None:
        hashes = {name: cell_hashes(array) for name, array in arrays.items()}
        labels = sum((hashes[each.name] for each in self._settings.columns if each.role == "label"), np.uint64(0))
        # Each value with its row's label. A checksum is a sum, so the order of rows and files does not matter.
        for name, cells in hashes.items():
            self._checksums[name] += int(mixed(cells * np.uint64(3) + labels).sum())
        self._alike_pairs += rows * _alike_pairs(list(hashes.values()))

    def _column_profile(self, column: Column, feature: Any) -> ColumnProfile:
        kind, measures = values_of(column.type), self._measures[column.name, None]
        stats = feature.num_stats if kind.measure == "value" else feature.string_stats
        figures: dict[str, Any] = {}
        if kind.measure is None:
            values: Counter[str] = Counter()
            for value, rows in self._values[column.name].counts.most_common(TOP_VALUES):
                values[task_class(self._settings.task).spelling(value) if column.role == "label" else value] += rows
            figures = {"values": values, "distinct": stats.unique if stats.unique > TOP_VALUES else len(values)}
            if column.type == "tags":
                figures["items"] = stats.common_stats.tot_num_values
        elif measures:
            figures = _pooled(measures)
            if kind.measure == "value":
                figures["quantiles"][0], figures["quantiles"][-1] = stats.min, stats.max
        figures["checksum"] = self._checksums[column.name] % 2**64
        present = stats.common_stats.num_non_missing
        # An array's elements may move together, so they count as one row.
        sampled = min(sum(part.size for part in measures) or present, present)
        figures["aspects"] = {
            aspect: ColumnProfile(present=present, sampled=sum(part.size for part in parts), **_pooled(parts))
            for aspect in kind.aspects
            if (parts := self._measures.get((column.name, aspect)))
        }
        return ColumnProfile(present=present, sampled=sampled, whole=column.name not in self._fractional, **figures)


def _usable(array: pa.Array) -> pa.Array:
    """With null for the numbers that the model treats as missing."""
    if not pa.types.is_floating(array.type):
        return array
    values = array.to_numpy(zero_copy_only=False)
    return pa.array(values, mask=~(np.abs(values) <= _LARGEST))


def _as_lists(array: pa.Array) -> pa.Array:
    """As TFDV takes a column: a list of values in each row, and null where there is none."""
    if pa.types.is_list(array.type):
        # Without what a slice leaves out, which `values` would show.
        return array.take(np.arange(len(array)))
    valid = array.is_valid().to_numpy(zero_copy_only=False)
    values = array.drop_null() if array.null_count else array
    width = 1
    if pa.types.is_fixed_size_list(array.type):
        width, values = array.type.list_size, values.flatten()
        elements = values.to_numpy(zero_copy_only=False)
        values = pa.array(np.where(np.abs(elements) <= _LARGEST, elements, np.nan))
    elif pa.types.is_timestamp(array.type):
        values = values.cast(pa.timestamp("us")).cast(pa.string())
    offsets = np.concatenate([[0], np.cumsum(valid) * width]).astype(np.int32)
    return pa.ListArray.from_arrays(pa.array(offsets, mask=np.append(~valid, False)), values)


def _summarised(values: np.ndarray, weight: float) -> _Measures:
    quantiles = np.sort(values)[np.rint(_QUANTILES * (len(values) - 1)).astype(int)]
    logs = np.log(np.abs(values[values != 0]))
    mean, square = (logs.mean(), (logs**2).mean()) if len(logs) else (0.0, 0.0)
    return _Measures(len(values), len(values) * weight, quantiles, len(logs) * weight, float(mean), float(square))


def _pooled(parts: list[_Measures]) -> dict[str, Any]:
    count, nonzero = sum(part.count for part in parts), sum(part.nonzero for part in parts)
    points = np.concatenate([part.quantiles for part in parts])
    order = np.argsort(points)
    below = np.cumsum(np.repeat([part.count for part in parts], len(_QUANTILES))[order])
    quantiles = points[order][np.searchsorted(below, _QUANTILES * below[-1])]
    figures = {"quantiles": quantiles.tolist(), "zeros": 1 - nonzero / count}
    if nonzero:
        mean = sum(part.log_mean * part.nonzero for part in parts) / nonzero
        square = sum(part.log_square * part.nonzero for part in parts) / nonzero
        figures |= {"log_size": mean, "log_spread": max(square - mean**2, 0) ** 0.5}
    return figures


def _alike_pairs(columns: list[np.ndarray]) -> float:
    """The share of pairs of rows that are alike, less the share that would be if the columns were independent."""
    rows = len(columns[0])
    if rows < 2:
        return 0.0
    random = np.random.default_rng(0)
    first = random.integers(rows, size=_PAIRS)
    second = (first + random.integers(1, rows, size=_PAIRS)) % rows
    found, independent = np.zeros((2, _PAIRS), np.int32)
    for place, cells in enumerate(columns):
        differs = cells[first] != cells[second]
        found += differs
        # Each column's differences go to other pairs, which keeps how often it differs and nothing else.
        independent += np.roll(differs, place)
    limit = _ALIKE * found.mean()
    return max(float((found <= limit).mean() - (independent <= limit).mean()), 0.0)
