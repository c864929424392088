"""Turns the columns of an example table into the arrays that metrics take."""

import numpy as np
import pyarrow as pa

from mlcore.data.columns.labels import is_positive
from mlcore.records.model import LabelSpec


def encode_targets(column: pa.Array | pa.ChunkedArray, label: LabelSpec) -> np.ndarray:
    """Class indices, with -1 for a class that the model never saw; or float64 values of [rows, *label.shape].

    A value too large for the model's float32 is an unknown one.
    """
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if label.task in ("binary", "multiclass"):
        return _class_indices(array, label)
    values = array.flatten() if pa.types.is_fixed_size_list(array.type) or pa.types.is_list(array.type) else array
    numbers = values.to_numpy(zero_copy_only=False).astype(np.float64).reshape(len(array), *label.shape)
    return np.where(np.abs(numbers) <= np.finfo(np.float32).max, numbers, np.nan)


def _class_indices(array: pa.Array, label: LabelSpec) -> np.ndarray:
    encoded = array.dictionary_encode()
    values = encoded.dictionary.to_pylist()
    if label.task == "binary":
        sides = [is_positive(value, label.positive_label) for value in values]
        indices = [-1 if side is None else int(side) for side in sides]
    else:
        index_of = {name: index for index, name in enumerate(label.classes)}
        indices = [index_of.get(value, -1) for value in values]
    return np.array([*indices, -1], np.int32)[encoded.indices.fill_null(len(values)).to_numpy()]
