"""A few thousand of a run's parsed rows, for the decisions that need no more."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mlcore.data.ingest.pieces import read_shards
from mlcore.records.data import ParsedPartition
from mlcore.storage import Location

_SHARDS = 3
_ROWS_OF_A_SHARD = 2000


def sample_rows(home: Location, partitions: Sequence[ParsedPartition], names: list[str]) -> pa.Table:
    """The named columns, from the first, a middle and the last shard."""
    shards = [home / shard.path for each in partitions for shard in each.shards]
    chosen = np.unique(np.linspace(0, len(shards) - 1, _SHARDS).astype(int))
    return pa.concat_tables(shuffled(read_shards([shards[index]], names), _ROWS_OF_A_SHARD) for index in chosen)


def shuffled(rows: pa.Table, limit: int) -> pa.Table:
    return rows.take(np.random.default_rng(0).permutation(rows.num_rows)[:limit])
