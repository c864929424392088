"""The shards of a file that holds every day, and so changes whenever a day is added.

Each is an output of its own, named by its content. So the nights share the shards of the days that have not changed,
and retention removes those that no window reaches. The partition only lists them.
"""

import datetime as dt
import hashlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mlcore.data.columns.declared import DAY
from mlcore.data.ingest.stored import StoredPartition
from mlcore.records.data import DAY_SHARDS, Shard
from mlcore.storage import Location
from mlcore.storage.workspace import Workspace

_FEWEST_ROWS = 5000


def day_shards(workspace: Workspace, table: pa.Table, since: dt.date) -> Iterator[Shard]:
    """The table's rows by day. A shard that ends before `since` is listed and not stored."""
    days = table[DAY].cast(pa.int32()).fill_null(np.iinfo(np.int32).min).to_numpy()
    order = np.argsort(days, kind="stable")
    start, days = 0, days[order]
    while start < len(days):
        end = int(np.searchsorted(days, days[min(start + _FEWEST_ROWS, len(days)) - 1], side="right"))
        last_day = table[DAY][order[end - 1]].as_py() or dt.date.min
        key = _stored(workspace, table.take(order[start:end])) if last_day >= since else None
        yield Shard(path="", rows=end - start, key=key, last_day=last_day)
        start = end


def within_reach(workspace: Workspace, partition: StoredPartition, since: dt.date) -> StoredPartition | None:
    """With only the shards that have rows from `since` on, and with their paths. None if one is not in the store."""
    outputs, parsed, shards = workspace.outputs(DAY_SHARDS, Shard), partition.reading.parsed, []
    for shard in parsed.shards:
        if shard.last_day is None:
            shards.append(shard)
        elif shard.last_day >= since:
            if not (found := shard.key and outputs.find(shard.key)):
                return None
            shards.append(shard.model_copy(update={"path": found.value.path}))
    reading = partition.reading.model_copy(update={"parsed": parsed.model_copy(update={"shards": shards})})
    return replace(partition, reading=reading)


def _stored(workspace: Workspace, table: pa.Table) -> str:
    pq.write_table(table.combine_chunks(), stream := pa.BufferOutputStream(), write_statistics=False)
    content = stream.getvalue().to_pybytes()

    def make(folder: Location) -> Shard:
        (folder / "rows.parquet").write_bytes(content)
        return Shard(path=workspace.home.relative(folder / "rows.parquet"), rows=table.num_rows)

    return workspace.outputs(DAY_SHARDS, Shard).obtain(hashlib.sha256(content).hexdigest()[:32], make).key
