"""A split as pieces that hold whole groups of rows, wherever in the shards the rows of a group lie."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns.declared import BLOCK, BUCKET, DAY, GROUP, TARGET
from mlcore.data.hashing import row_hashes
from mlcore.data.ingest.pieces import Piece, piece_rows, read_shards
from mlcore.data.ingest.split_rules import in_split, on_days, regrouped
from mlcore.records.data import ParsedPartition, SplitName, SplitRule
from mlcore.storage import Location
from mlcore.tasks import task_class


@dataclass(frozen=True, eq=False)
class Lists:
    """A piece in which the rows of each group lie side by side."""

    shards: list[str]
    index: pd.DataFrame
    """For each row, in the shards' order: its `shard`, its `position` there, and its GROUP, DAY and BUCKET."""
    config: Pipeline

    def read(self) -> pa.Table:
        parts = self.index.groupby("shard")["position"]
        table = pa.concat_tables(read_shards([self.shards[shard]]).take(rows.to_numpy()) for shard, rows in parts)
        groups = self.index[GROUP].to_numpy()
        columns = dict(zip(table.column_names, table.columns, strict=True)) | _split_columns(self.index)
        numbered = pa.table(columns | {self.config.group: groups})
        columns |= {
            GROUP: groups,
            BLOCK: groups,
            TARGET: task_class(self.config.task).target_column(self.config, numbered),
        }
        # Files often list the best item first, and LightGBM keeps the order of rows whose scores are equal.
        return pa.table(columns).take(np.lexsort([np.random.default_rng(0).random(len(groups)), groups]))


def lists_of(
    config: Pipeline, home: Location, partitions: Sequence[ParsedPartition], rule: SplitRule, split: SplitName
) -> list[Piece]:
    role = split if split in rule.ready_made else "data"
    shards = [(home / shard.path).url for each in partitions if each.role == role for shard in each.shards]
    if not shards:
        return []
    indices = (_index_of(url, config, rule, role).assign(shard=number) for number, url in enumerate(shards))
    index = pd.concat(indices, ignore_index=True)
    if role == "data":
        groups = index.groupby(GROUP)
        first, last = (groups[DAY].transform(end) for end in ("min", "max"))
        # A search may cross midnight. An id that returns for longer, as a customer's does, is split by time.
        index[DAY] = first.where(last - first <= 1, index[DAY])
        if BUCKET in index:
            index[BUCKET] = groups[BUCKET].transform("first")
        index = index[in_split(pa.table(_split_columns(index)), rule, split)]
    # Groups come in the order of their first rows, so a piece reads few shards unless the files are shuffled.
    sizes = index.groupby(GROUP, sort=False).size()
    numbers = index[GROUP].map((sizes.cumsum() - sizes) // piece_rows(config))
    return [Lists(shards, rows, config) for _, rows in index.groupby(numbers)]


def _index_of(url: str, config: Pipeline, rule: SplitRule, role: str) -> pd.DataFrame:
    """Of one shard's rows within the window. Days are numbers, with NaN for none."""
    hashed = [BUCKET] if rule.kind == "hash" else []
    table = regrouped(read_shards([url], [str(config.group), DAY, *hashed]), rule.grouping)
    columns = {"position": np.arange(len(table)), DAY: table[DAY].cast(pa.int32()).to_numpy().astype(float)}
    # As many bits as a float64 holds, so that the group can be a part of the target.
    columns[GROUP] = (row_hashes([table[config.group]]) >> np.uint64(11)).astype(np.int64)
    index = pd.DataFrame(columns | {name: table[name].to_numpy() for name in hashed})
    if role == "data" and rule.first_day and rule.last_day:
        return index[on_days(table, [(rule.first_day, rule.last_day)])]
    return index


def _split_columns(index: pd.DataFrame) -> dict[str, pa.Array]:
    """Those that decide a row's split."""
    days = pa.array(index[DAY]).cast(pa.int32()).cast(pa.date32())
    return {DAY: days} | ({BUCKET: pa.array(index[BUCKET])} if BUCKET in index else {})
