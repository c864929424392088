"""Profiles a partition, one table at a time, in pieces that Beam can merge.

TFDV's generator is called inside Beam's workers. `tfdv.GenerateStatistics` runs the same one, but it adds dozens of
steps to the graph and serves one data set, so its cost would grow with the days in the window.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.data.columns import values_of
from mlcore.data.columns.declared import Column
from mlcore.data.hashing import cell_hashes
from mlcore.data.ingest.correlations import correlations, paired_columns, rank_signal, value_signals
from mlcore.data.ingest.profiles import TOP_VALUES, ColumnProfile, Profile, ProfileSettings
from mlcore.data.ingest.row_likeness import alike_pairs, checksum
from mlcore.data.ingest.value_counts import ValueCounts
from mlcore.environment import heavy_imports
from mlcore.tasks import task_class

with heavy_imports():
    from tensorflow_data_validation.statistics.generators.basic_stats_generator import BasicStatsGenerator
    from tensorflow_metadata.proto.v0 import statistics_pb2

SAMPLE_ROWS = 4096
_QUANTILES = np.linspace(0, 1, 51)
_LARGEST = float(np.finfo(np.float32).max)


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


@dataclass
class Tally:
    """What has been seen of a partition so far."""

    basic: Any
    """The accumulator of TFDV's generator."""
    values: dict[str, ValueCounts]
    fractional: set[str] = field(default_factory=set)
    measures: dict[str, list[_Measures]] = field(default_factory=lambda: defaultdict(list))
    aspects: dict[tuple[str, str], list[_Measures]] = field(default_factory=lambda: defaultdict(list))
    correlations: dict[tuple[str, str], list[tuple[float, int]]] = field(default_factory=lambda: defaultdict(list))
    checksums: Counter[str] = field(default_factory=Counter)
    alike_pairs: float = 0.0
    """Each table's share, times its rows."""


class Profiler:
    def __init__(self, settings: ProfileSettings) -> None:
        self._settings = settings
        self._paired = paired_columns(settings.columns)
        self._categories = [column.name for column in settings.columns if values_of(column.type).measure is None]
        # TFDV walks a hundred quantiles in Python for each quantile bucket: ten would cost more than parsing a day.
        self._basic = BasicStatsGenerator(num_values_histogram_buckets=2, num_quantiles_histogram_buckets=1)

    def start(self) -> Tally:
        values = {name: ValueCounts(self._settings.listed_values) for name in self._categories}
        return Tally(self._basic.create_accumulator(), values)

    def add(self, tally: Tally, table: pa.Table) -> None:
        if not table.num_rows:
            return
        arrays = {column.name: _usable(table[column.name].combine_chunks()) for column in self._settings.columns}
        lists = {name: _as_lists(array) for name, array in arrays.items()}
        tally.basic = self._basic.add_input(tally.basic, pa.RecordBatch.from_pydict(lists))
        for name, counts in tally.values.items():
            counts.add(lists[name].values)
        for column in self._settings.columns:
            if column.name not in tally.fractional and not values_of(column.type).are_whole(lists[column.name].values):
                tally.fractional.add(column.name)
        self._add_sample(tally, arrays, table.num_rows)
        self._add_likeness(tally, arrays, table.num_rows)

    def merge(self, tallies: list[Tally]) -> Tally:
        merged, *others = tallies
        merged.basic = self._basic.merge_accumulators([tally.basic for tally in tallies])
        for other in others:
            merged.fractional |= other.fractional
            merged.checksums.update(other.checksums)
            merged.alike_pairs += other.alike_pairs
            for name, counts in other.values.items():
                merged.values[name].merge(counts)
            for name, measures in other.measures.items():
                merged.measures[name] += measures
            for aspect, measures in other.aspects.items():
                merged.aspects[aspect] += measures
            for pair, found in other.correlations.items():
                merged.correlations[pair] += found
        return merged

    def finish(self, tally: Tally, dropped: int = 0) -> tuple[Profile, Any]:
        """The profile, and TFDV's `DatasetFeatureStatisticsList`."""
        dataset = self._basic.extract_output(tally.basic)
        features = {feature.path.step[0]: feature for feature in dataset.features}
        for name in features.keys() & tally.values:
            tally.values[name].fill(features[name].string_stats)
        columns = {
            column.name: self._column_profile(column, features[column.name], tally)
            for column in self._settings.columns
            if column.name in features
        }
        paired: dict[str, dict[str, float]] = defaultdict(dict)
        for (name, phrase), found in tally.correlations.items():
            paired[name][phrase] = round(sum(value * rows for value, rows in found) / sum(rows for _, rows in found), 3)
        rows = dataset.num_examples
        alike = round(tally.alike_pairs / max(rows, 1), 4)
        profile = Profile(rows=rows, dropped=dropped, alike_pairs=alike, columns=columns, correlations=paired)
        return profile, statistics_pb2.DatasetFeatureStatisticsList(datasets=[dataset])

    def _add_sample(self, tally: Tally, arrays: dict[str, pa.Array], rows: int) -> None:
        size = min(rows, SAMPLE_ROWS)
        # Random, because every nth row would beat against data that is itself periodic.
        chosen = pa.array(np.random.default_rng(0).choice(rows, size, replace=False)) if size < rows else None
        signals = []
        for column in self._settings.columns:
            sample = arrays[column.name] if chosen is None else arrays[column.name].take(chosen)
            for aspect, measured in values_of(column.type).aspects.items():
                if len(found := measured(sample).drop_null().to_numpy().astype(np.float64)):
                    tally.aspects[column.name, aspect].append(_summarised(found, rows / size))
            if values_of(column.type).measure is None:
                if column.name in self._paired:
                    signals += value_signals(column, sample)
                continue
            measures = _measured(column, sample)
            present = measures[np.abs(measures) <= _LARGEST]
            if len(present):
                tally.measures[column.name].append(_summarised(present, rows / size))
            if column.name in self._paired and values_of(column.type).is_compared:
                signals.append(rank_signal(column, measures))
        for pair, value in correlations(signals).items():
            tally.correlations[pair].append((value, rows))

    def _add_likeness(self, tally: Tally, arrays: dict[str, pa.Array], rows: int) -> None:
        hashes = {name: cell_hashes(array) for name, array in arrays.items()}
        labels = np.zeros(rows, np.uint64)
        for column in self._settings.columns:
            if column.role == "label":
                labels += hashes[column.name]
        tally.checksums.update({name: checksum(cells, labels) for name, cells in hashes.items()})
        tally.alike_pairs += rows * alike_pairs(list(hashes.values()))

    def _column_profile(self, column: Column, feature: Any, tally: Tally) -> ColumnProfile:
        stats = feature.num_stats if values_of(column.type).measure == "value" else feature.string_stats
        figures: dict[str, Any] = {}
        if values_of(column.type).measure is None:
            values: Counter[str] = Counter()
            for value, rows in tally.values[column.name].counts.most_common(TOP_VALUES):
                values[self._spelled(column, value)] += rows
            figures = {"values": values, "distinct": stats.unique if stats.unique > TOP_VALUES else len(values)}
            if column.type == "tags":
                figures["items"] = stats.common_stats.tot_num_values
        elif tally.measures[column.name]:
            figures = _pooled(tally.measures[column.name])
            if values_of(column.type).measure == "value":
                figures["quantiles"][0], figures["quantiles"][-1] = stats.min, stats.max
        figures["checksum"] = tally.checksums[column.name] % 2**64
        present = stats.common_stats.num_non_missing
        # An array's elements may move together, so they count as one row.
        sampled = min(sum(part.size for part in tally.measures[column.name]) or present, present)
        figures["aspects"] = {
            aspect: ColumnProfile(present=present, sampled=sum(part.size for part in parts), **_pooled(parts))
            for aspect in values_of(column.type).aspects
            if (parts := tally.aspects.get((column.name, aspect)))
        }
        return ColumnProfile(present=present, sampled=sampled, whole=column.name not in tally.fractional, **figures)

    def _spelled(self, column: Column, value: str) -> str:
        return task_class(self._settings.task).spelling(value) if column.role == "label" else value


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


def _measured(column: Column, array: pa.Array) -> np.ndarray:
    """NaN where a value is missing."""
    array = values_of(column.type).measured(array.flatten() if column.shape else array)
    return np.asarray(array.to_numpy(zero_copy_only=False), dtype=np.float64)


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
