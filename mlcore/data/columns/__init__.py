"""The columns that a pipeline reads, and one package for each of their types. `COLUMN_TYPES` lists those."""

import functools
import pkgutil
from typing import TYPE_CHECKING, cast

from mlcore.config.features import COLUMN_TYPES

if TYPE_CHECKING:
    from mlcore.data.columns.tensors import ColumnTensors
    from mlcore.data.columns.values import ColumnValues


@functools.cache
def values_of(column_type: str) -> "type[ColumnValues]":
    """The type's part in reading and profiling."""
    return cast("type[ColumnValues]", pkgutil.resolve_name(COLUMN_TYPES[column_type].values))


@functools.cache
def tensors_of(column_type: str) -> "ColumnTensors":
    """The type's part in TensorFlow graphs. Asking for it imports TensorFlow."""
    return cast("ColumnTensors", pkgutil.resolve_name(COLUMN_TYPES[column_type].tensors)())
