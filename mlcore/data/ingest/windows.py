"""A forecast's splits as pieces in which each example is one window."""

import copy
import datetime as dt
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.config import Pipeline
from mlcore.data.columns.declared import BLOCK, DAY, LAST_DAY, NAIVE, SCALE, SLICE, TARGET
from mlcore.data.ingest.pieces import as_lists, read_shards, unprefixed
from mlcore.data.ingest.split_rules import day_range, in_split, on_days
from mlcore.data.ingest.steps import Steps
from mlcore.data.ingest.timeline import ABSENT, Timeline, joined_keys, last_label, micros_of, zero_rows
from mlcore.data.readers.buckets import key_buckets
from mlcore.records.data import SPLITS, ParsedPartition, Role, SplitName, SplitRule, WildLabels, Windowing
from mlcore.storage import Location

_GROUP_ROWS = 1_000_000
_PIECE_CELLS = 8_000_000
_HELD_OUT_SHARE = 0.25
_HORIZONS_IN_A_BLOCK = 2
_ENOUGH_BLOCKS = 8


@dataclass(frozen=True)
class Windows:
    """One part of the windows of one group of series."""

    shards: list[tuple[str, Role]]
    split: SplitName
    rule: SplitRule
    config: Pipeline
    group: int = 0
    groups: int = 1
    part: int = 0
    parts: int = 1
    delivered: tuple[dt.date, ...] | None = None
    """The days that have a partition, if the source has one for each. On any other, an absent row is no zero."""
    earlier: tuple[tuple[str, Windowing], ...] = ()
    """Earlier models whose inputs are cut as well, each with the prefix of its columns."""

    @property
    def windowing(self) -> Windowing:
        assert self.rule.windowing
        return self.rule.windowing

    def read(self) -> pa.Table:
        timeline, is_target, days = self.load()
        origins = np.array_split(self.sampled(self.origins(timeline, is_target)), self.parts)[self.part]
        rows = timeline.horizon_rows(origins)
        in_stretch = np.arange(self.windowing.horizon) < timeline.ahead[origins, None]
        counted = (rows != ABSENT) & is_target[rows] & in_stretch
        first = rows[np.arange(len(rows)), counted.argmax(axis=1)]
        target_days = days[np.where(counted, rows, first[:, None])].astype(np.int32)
        columns = {
            **{SLICE + name: timeline.table[name].take(first) for name in self.config.gate.slices},
            **timeline.inputs(origins, self.windowing.shapes),
            TARGET: as_lists(timeline.labels_at(np.where(counted, rows, ABSENT))),
            NAIVE: as_lists(timeline.naive(origins)),
            SCALE: as_lists(timeline.scales(origins)),
            BLOCK: self._blocks(timeline, origins),
            DAY: pa.array(target_days.min(axis=1)).cast(pa.date32()),
            LAST_DAY: pa.array(target_days.max(axis=1)).cast(pa.date32()),
        }
        for prefix, windowing in self.earlier:
            theirs = copy.copy(timeline)
            theirs.windowing, theirs.table = windowing, unprefixed(timeline.table, prefix)
            columns |= {prefix + name: each for name, each in theirs.inputs(origins, windowing.shapes).items()}
        if weight := self.config.weight:
            weights = timeline.table[weight].fill_null(1).to_numpy()[rows]
            columns[weight] = (weights * counted).sum(axis=1) / counted.sum(axis=1)
        return pa.table(columns)

    def load(self) -> tuple[Timeline, np.ndarray, np.ndarray]:
        """The group's rows up to the end of the split, whether each is a target, and the day on which it came.

        Later labels are never read, so they can reach no window of this split.
        """
        tables, own, end = [], [], np.iinfo(np.int64).min
        for url, role in self.shards:
            table = self._readable(read_shards([url]), role)
            if self.windowing.absent_is_zero:
                end = max(end, last_label(table, self.windowing))
            tables.append(self._of_group(table))
            if role != "data" or self.split in self.rule.ready_made:
                own.append(np.full(tables[-1].num_rows, role == self.split))
            else:
                own.append(in_split(tables[-1], self.rule, self.split))
        table = pa.concat_tables(tables)
        timeline = Timeline(table, self.windowing)
        if self.windowing.absent_is_zero and len(timeline.labelled):
            zeros, are_own = self._zeros(
                timeline, end, micros_of(table[self.windowing.time_column])[np.concatenate(own)]
            )
            table, own = pa.concat_tables([table, zeros]), [*own, are_own]
            timeline = Timeline(table, self.windowing)
        # A value that an earlier split held as well is no target here, however often it was delivered again.
        is_target = timeline.least(np.concatenate(own).astype(np.int32)) == 1
        return timeline, is_target, timeline.least(table[DAY].cast(pa.int32()).fill_null(0).to_numpy())

    def origins(self, timeline: Timeline, is_target: np.ndarray) -> np.ndarray:
        return timeline.origins(is_target, self.rule.partial_horizons == self.split)

    def sampled(self, origins: np.ndarray) -> np.ndarray:
        """At random, because a fixed stride could fall in step with the season."""
        wanted = min(len(origins), math.ceil(_most_windows(self.config, self.split) / self.groups))
        return np.sort(np.random.default_rng(self.group).choice(origins, wanted, replace=False))

    def _readable(self, table: pa.Table, role: Role) -> pa.Table:
        table = with_blanks_for(table, self.rule.wild_labels)
        wanted = Steps(self.windowing).is_open(micros_of(table[self.windowing.time_column]))
        if role == "data":
            first, last = _readable_days(self.rule, self.split)
            assert self.config.forecast
            if self.rule.partial_horizons == self.split and self.config.forecast.known_future:
                # A horizon that reaches past the split still has the values that are known in advance, as in serving.
                for name in self.windowing.labels:
                    table = _blanked(table, name, pc.greater(table[DAY], last))
                last = dt.date.max
            wanted &= on_days(table, [(first, last)])
        return table.filter(pa.array(wanted))

    def _of_group(self, table: pa.Table) -> pa.Table:
        if self.groups == 1:
            return table
        buckets = key_buckets(joined_keys(table, self.windowing.keys))
        return table.filter(pa.array((buckets * self.groups).astype(int) == self.group))

    def _zeros(self, timeline: Timeline, end: int, own_times: np.ndarray) -> tuple[pa.Table, np.ndarray]:
        """The rows that absent ones stand for, and whether each is in the split."""
        zeros = zero_rows(timeline, end)
        if self.split in self.rule.ready_made:
            return zeros, micros_of(zeros[self.windowing.time_column]) >= own_times.min(initial=end + 1)
        if self.delivered is not None:
            days = np.array(self.delivered, "datetime64[D]").astype(np.int32)
            zeros = zeros.filter(pa.array(np.isin(zeros[DAY].cast(pa.int32()).to_numpy(), days)))
        return zeros, in_split(zeros, self.rule, self.split)

    def _blocks(self, timeline: Timeline, origins: np.ndarray) -> np.ndarray:
        """Series often err together, so a block is a period of all of them. Too few periods are cut by series."""
        days = day_range(self.rule, self.split)
        assert days
        length = _HORIZONS_IN_A_BLOCK * self.windowing.horizon * self.windowing.step.seconds
        start = int(np.datetime64(days[0], "s").astype(np.int64))
        periods = (timeline.times[origins] // 1_000_000 + self.windowing.step.seconds - start) // length
        if ((days[1] - days[0]).days + 1) * 86_400 >= _ENOUGH_BLOCKS * length:
            return periods
        return ((timeline.series[origins] * self.groups + self.group) << 32) + periods


def windows_of(
    config: Pipeline, home: Location, partitions: Sequence[ParsedPartition], rule: SplitRule, split: SplitName
) -> list[Windows]:
    """Series are grouped to bound the rows in memory, and a group's windows are divided to bound the cells."""
    assert rule.windowing
    (first, last), roles = _readable_days(rule, split), SPLITS[: SPLITS.index(split) + 1]
    read = [
        each
        for each in partitions
        if (any(first <= day <= last for day in each.days) if each.role == "data" else each.role in roles)
    ]
    shards = [((home / shard.path).url, each.role) for each in read for shard in each.shards]
    if split in rule.ready_made:
        own = sum(each.rows for each in read if each.role == split)
    else:
        own = _rows_on(read, day_range(rule, split))
    if not own:
        return []
    rows = _rows_on(read, (first, last)) + sum(each.rows for each in read if each.role != "data")
    groups = math.ceil(rows / _GROUP_ROWS) if rule.windowing.series_key else 1
    # Nothing says beforehand how many absent rows there are.
    windows = min(math.inf if rule.windowing.absent_is_zero else own, _most_windows(config, split))
    delivered = tuple(each.date for each in partitions if each.date) if config.data.dated else None
    cells = sum(math.prod(shape) for shape in rule.windowing.shapes.values()) + 2 * rule.windowing.horizon
    parts = math.ceil(windows * cells / groups / _PIECE_CELLS)
    return [
        Windows(shards, split, rule, config, group, groups, part, parts, delivered)
        for group in range(groups)
        for part in range(parts)
    ]


def with_blanks_for(table: pa.Table, wild_labels: Sequence[WildLabels]) -> pa.Table:
    for wild in wild_labels:
        table = _blanked(table, wild.column, pa.array(wild.covers(table[wild.column].to_numpy())))
    return table


def _blanked(table: pa.Table, name: str, rows: pa.Array | pa.ChunkedArray) -> pa.Table:
    values = pc.if_else(rows, pa.scalar(None, table[name].type), table[name])
    return table.set_column(table.column_names.index(name), name, values)


def _readable_days(rule: SplitRule, split: SplitName) -> tuple[dt.date, dt.date]:
    days = day_range(rule, split)
    assert days and rule.first_day
    return rule.first_day, days[1]


def _most_windows(config: Pipeline, split: SplitName) -> float:
    assert config.forecast
    return config.forecast.max_windows * (1 if split == "train" else _HELD_OUT_SHARE)


def _rows_on(partitions: Sequence[ParsedPartition], days: tuple[dt.date, dt.date] | None) -> int:
    assert days
    counts = (item for each in partitions if each.role == "data" for item in each.days.items())
    return sum(rows for day, rows in counts if days[0] <= day <= days[1])
