"""The files of the transform stage: examples and vocabularies.

Examples are Arrow IPC, with the rows dealt out over a fixed number of lanes, each one record batch. A training worker
reads only its own lanes, and a batch takes rows from all lanes in turn, so what is in a batch does not depend on the
number of workers.
"""

import math
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from mlcore.config.training import MAX_WORKERS
from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.pieces import flat_values
from mlcore.records.training import EXAMPLES, ExampleFile, Transformed
from mlcore.storage import Location

LANES = MAX_WORKERS
WEIGHT = "__mlcore_weight"


def place_of(file: ExampleFile, folder: Location) -> Location:
    """`folder` holds the files of the transform output that lists it."""
    if file.output is None:
        return folder / file.name
    return folder.parent.parent.parent / EXAMPLES / file.output / file.attempt / file.name


def rows_in_lane(rows: int, lane: int) -> int:
    return len(range(lane, rows, LANES))


def write_examples(table: pa.Table, file: Location) -> None:
    buffer = pa.BufferOutputStream()
    (whole,) = table.combine_chunks().to_batches()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_file(buffer, table.schema, options=options) as writer:
        for lane in range(min(LANES, table.num_rows)):
            writer.write_batch(whole.take(np.arange(lane, table.num_rows, LANES)))
    file.write_bytes(buffer.getvalue().to_pybytes())


def read_lanes(file: Location, lanes: Iterable[int]) -> pa.Table:
    with file.open() as stream:
        reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
        batches = [reader.get_batch(lane) for lane in lanes if lane < reader.num_record_batches]
        return pa.Table.from_batches(batches, reader.schema)


def read_examples(file: Location) -> pa.Table:
    """All of a file's examples, in the order in which they were written."""
    table = read_lanes(file, range(LANES))
    dealt = np.concatenate([np.arange(lane, table.num_rows, LANES) for lane in range(LANES)])
    return table.take(np.argsort(dealt))


def plain_columns(table: pa.Table, data: Transformed) -> pa.Table:
    """Examples for other tools: a column for each number or id, named `<tensor>.<feature>` or `<tensor>.<position>`.

    Tokens, tags, images and windows stay lists. The label comes last, under its own name, before `example_weight`.
    """
    columns: dict[str, pa.Array | pa.ChunkedArray] = {}
    for spec in data.tensors:
        width = math.prod(spec.shape)
        if spec.is_padded or len(spec.shape) > 1:
            columns[spec.name] = table[spec.name]
        elif len(spec.features) == width:
            columns |= _single_columns(table[spec.name], [f"{spec.name}.{feature}" for feature in spec.features])
        else:
            names = [f"{spec.name}.{position}" for position in range(width)] if width > 1 else [spec.name]
            columns |= _single_columns(table[spec.name], names)
    label = data.label
    if label.classes or label.shape not in ([], [len(label.names)]):
        columns["+".join(label.names)] = table[TARGET]
    else:
        columns |= _single_columns(table[TARGET], label.names)
    return pa.table({**columns, "example_weight": table[WEIGHT]})


def _single_columns(lists: pa.ChunkedArray, names: list[str]) -> dict[str, pa.Array]:
    values = flat_values(lists).to_numpy(zero_copy_only=False).reshape(len(lists), len(names))
    return {name: pa.array(column) for name, column in zip(names, values.T, strict=True)}
