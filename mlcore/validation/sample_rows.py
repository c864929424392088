"""Finds rows that show an anomaly."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.declared import Column
from mlcore.data.ingest.pieces import read_shards
from mlcore.records.data import ParsedPartition
from mlcore.records.validation import Anomaly
from mlcore.storage.workspace import Workspace

_ROWS = 3
_COLUMNS = 8
_CHARACTERS = 60


def with_examples(anomaly: Anomaly, workspace: Workspace, parsed: ParsedPartition, columns: list[Column]) -> Anomaly:
    column = next((column for column in columns if column.name == anomaly.column), None)
    if column is None or anomaly.check == "read":
        return anomaly
    names = [column.name, *(other.name for other in columns if other is not column)][:_COLUMNS]
    for shard in parsed.shards:
        table = read_shards([(workspace.home / shard.path).url]).select(names)
        if rows := _showing(anomaly, table).slice(0, _ROWS).to_pylist():
            examples = [{name: _shown(value) for name, value in row.items()} for row in rows]
            return anomaly.model_copy(update={"examples": examples})
    return anomaly


def _showing(anomaly: Anomaly, table: pa.Table) -> pa.Table:
    values = table.column(0)
    if anomaly.values and pa.types.is_list(values.type):
        lists = values.combine_chunks()
        found = pc.is_in(pc.list_flatten(lists), value_set=pa.array(anomaly.values))
        return table.take(pc.list_parent_indices(lists).filter(found).unique())
    if anomaly.values:
        return table.filter(pc.is_in(values, value_set=pa.array(anomaly.values)))
    if anomaly.check == "missing" or (anomaly.check == "schema" and values.null_count):
        return table.filter(values.is_null())
    if anomaly.check in ("range", "schema") and pa.types.is_floating(values.type):
        numbers = values.to_numpy()
        centre = np.nanmedian(numbers) if anomaly.usual is None else anomaly.usual
        return table.take(np.argsort(-np.abs(numbers - centre), kind="stable")[:_ROWS])
    return table.filter(values.is_valid())


def _shown(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, bytes):
        return "(an image)"
    text = f"{value:.12g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}..."
