"""Transformed examples as plain columns, for other tools."""

import math

import pyarrow as pa

from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.pieces import flat_values
from mlcore.features.transform.files import WEIGHT
from mlcore.records.training import Transformed


def plain_columns(table: pa.Table, data: Transformed) -> pa.Table:
    """One column for each number or id, named `<tensor>.<feature>` or `<tensor>.<position>`.

    Tokens, tags, images and windows stay lists. The label comes last, under its own name, before `example_weight`.
    """
    columns: dict[str, pa.Array | pa.ChunkedArray] = {}
    for spec in data.tensors:
        width = math.prod(spec.shape)
        if spec.is_padded or len(spec.shape) > 1:
            columns[spec.name] = table[spec.name]
        elif len(spec.features) == width:
            columns |= _apart(table[spec.name], [f"{spec.name}.{feature}" for feature in spec.features])
        else:
            names = [f"{spec.name}.{position}" for position in range(width)] if width > 1 else [spec.name]
            columns |= _apart(table[spec.name], names)
    label = data.label
    if label.classes or label.shape not in ([], [len(label.names)]):
        columns["+".join(label.names)] = table[TARGET]
    else:
        columns |= _apart(table[TARGET], label.names)
    return pa.table({**columns, "example_weight": table[WEIGHT]})


def _apart(lists: pa.ChunkedArray, names: list[str]) -> dict[str, pa.Array]:
    values = flat_values(lists).to_numpy(zero_copy_only=False).reshape(len(lists), len(names))
    return {name: pa.array(column) for name, column in zip(names, values.T, strict=True)}
