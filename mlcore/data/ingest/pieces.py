"""A split as pieces of examples, each of which any worker can read into memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import constrained_batches

from mlcore.config import Pipeline
from mlcore.config.features import COLUMN_TYPES
from mlcore.data.columns.declared import TARGET, columns_of
from mlcore.data.ingest.split_rules import day_range, in_split, regrouped
from mlcore.records.data import ParsedPartition, Shard, SplitName, SplitRule
from mlcore.storage import Location, locate
from mlcore.tasks import task_class

_PIECE_ROWS = 250_000
_PIECE_CELLS = 8_000_000


class Piece(Protocol):
    def read(self) -> pa.Table:
        """The examples, with every parsed column and, unless user code derives the label, TARGET."""


@dataclass(frozen=True)
class Rows:
    """A piece in which each row is one example."""

    shards: list[str]
    split: SplitName
    rule: SplitRule
    config: Pipeline

    def read(self) -> pa.Table:
        table = pa.concat_tables(regrouped(read_shards([url]), self.rule.grouping) for url in self.shards)
        if self.split not in self.rule.ready_made:
            chosen = in_split(table, self.rule, self.split)
            table = table if chosen.all() else table.filter(pa.array(chosen))
        for wild in self.rule.wild_labels:
            table = table.filter(pa.array(~wild.covers(table[wild.column].to_numpy())))
        table = table.combine_chunks()
        if self.config.derives_label:
            return table
        return table.append_column(TARGET, task_class(self.config.task).target_column(self.config, table))


def rows_of(
    config: Pipeline, home: Location, partitions: Sequence[ParsedPartition], rule: SplitRule, split: SplitName
) -> list[Piece]:
    """Shards are grouped, so that a year of small days costs no more than a few large ones."""
    shards = (shard for each in partitions if may_hold(each, rule, split) for shard in each.shards)
    groups = constrained_batches(shards, max(piece_rows(config), 1), get_len=lambda shard: shard.rows, strict=False)
    return [Rows([(home / shard.path).url for shard in group], split, rule, config) for group in groups]


def piece_rows(config: Pipeline) -> int:
    cells = sum(COLUMN_TYPES[each.type].cells * (each.shape or [1])[0] for each in columns_of(config))
    return min(_PIECE_ROWS, _PIECE_CELLS // cells)


def read_shards(files: Iterable[Location | str], columns: list[str] | None = None) -> pa.Table:
    tables = []
    for file in map(locate, map(str, files)):
        # From a bucket, a whole shard is one request, and a few columns are a few ranges.
        with pa.BufferReader(file.read_bytes()) if columns is None else file.open() as stream:
            table = pq.ParquetFile(stream).read(columns)
        tables.append(table if columns is None else table.select(columns))
    return pa.concat_tables(tables)


def write_shard(table: pa.Table, home: Location, file: Location) -> Shard:
    """Its rows are counted in the file, so that a caller can tell if some were lost."""
    with file.parent.staged() as folder:
        pq.write_table(table, folder / file.name, write_statistics=False)
        return Shard(path=home.relative(file), rows=pq.read_metadata(folder / file.name).num_rows)


def as_lists(values: np.ndarray) -> pa.FixedSizeListArray:
    """One list for each row of an array, holding all the row's values."""
    return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), int(np.prod(values.shape[1:])))


def unprefixed(table: pa.Table, prefix: str) -> pa.Table:
    """As an earlier model takes it: the columns with its prefix stand in place of the run's own."""
    theirs = {name.removeprefix(prefix): table[name] for name in table.column_names if name.startswith(prefix)}
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | theirs) if theirs else table


def flat_values(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column's values in one array. A missing list of a fixed size gives that many missing values."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if not pa.types.is_fixed_size_list(array.type):
        return array
    if not array.null_count:
        return array.flatten()
    absent = np.repeat(array.is_null().to_numpy(zero_copy_only=False), array.type.list_size)
    return array.flatten().take(pa.array(np.cumsum(~absent) - 1, mask=absent))


def may_hold(partition: ParsedPartition, rule: SplitRule, split: SplitName) -> bool:
    if split in rule.ready_made or partition.role != "data":
        return partition.role == split
    days = day_range(rule, split)
    return days is None or any(days[0] <= day <= days[1] for day in partition.days)
