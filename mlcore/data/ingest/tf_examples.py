"""Parsed columns as the features of tf.Examples: in each cell a list of one of three types, or nothing."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.ingest.pieces import flat_values
from mlcore.errors import DataError
from mlcore.records.model import ValueType

_ARROW_TYPES = {"INT": pa.int64(), "FLOAT": pa.float32(), "BYTES": pa.large_binary()}
_BLANKS = {"FLOAT": np.nan, "BYTES": b""}


def feature_batch(table: pa.Table, types: Mapping[str, ValueType]) -> pa.RecordBatch:
    """The named columns, as tfx-bsl holds decoded examples. A missing value is a null list."""
    return pa.RecordBatch.from_arrays([_lists(table[name], name, kind) for name, kind in types.items()], list(types))


def typed_values(column: pa.Array | pa.ChunkedArray, name: str, kind: ValueType) -> pa.Array:
    """All of a column's values in one array. A missing one becomes NaN or the empty string."""
    values = flat_values(column)
    if pa.types.is_timestamp(values.type):
        seconds = pc.divide(values.cast(pa.int64()), 1_000_000)
        values = seconds.cast(pa.timestamp("s")) if kind == "BYTES" else seconds
    try:
        values = values.cast(pa.string()) if kind == "BYTES" else values
        values = values.cast(_ARROW_TYPES[kind], safe=kind == "INT")
    except pa.ArrowInvalid as error:
        raise DataError(
            f"The model takes {name!r} as {kind}, and the rows do not fit: {error}. "
            "Correct the rows, or give the column another type in the schema (`mlcore schema` writes one)."
        ) from None
    if kind == "INT" and values.null_count:
        raise DataError(f"The model takes {name!r} as a tensor of integers, which cannot be missing. Fill the column.")
    return values.fill_null(_BLANKS[kind]) if values.null_count else values


def _lists(column: pa.ChunkedArray, name: str, kind: ValueType) -> pa.Array:
    array = column.combine_chunks()
    absent = array.is_null().to_numpy(zero_copy_only=False)
    width = array.type.list_size if pa.types.is_fixed_size_list(array.type) else 1
    offsets = pa.array(np.concatenate([[0], np.cumsum(~absent)]) * width, mask=np.append(absent, False))
    return pa.LargeListArray.from_arrays(offsets, typed_values(array.drop_null(), name, kind))
