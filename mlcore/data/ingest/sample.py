"""A few thousand of a run's parsed rows, for the decisions that need no more."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mlcore.data.ingest.pieces import read_shards
from mlcore.records.data import ParsedPartition
from mlcore.storage import Location

_SHARDS = 3
_ROWS_OF_A_SHARD = 2000


def sample_rows(home: Location, partitions: Sequence[ParsedPartition], names: Sequence[str]) -> pa.Table:
    """The named columns, from the first, a middle and the last shard."""
    shards = [(home / shard.path).url for each in partitions for shard in each.shards if shard.rows]
    parts = []
    for index in np.unique(np.linspace(0, len(shards) - 1, _SHARDS).astype(int)):
        table = read_shards([shards[index]]).select(names)
        parts.append(table.take(np.random.default_rng(0).permutation(table.num_rows)[:_ROWS_OF_A_SHARD]))
    return pa.concat_tables(parts)
