"""Arrow columns as the raw tensors that a transform graph or an exported model takes."""

from collections.abc import Sequence

import pyarrow as pa

from mlcore.data.columns import tensors_of
from mlcore.data.ingest.pieces import flat_values
from mlcore.environment import heavy_imports
from mlcore.records.model import InputSpec

with heavy_imports():
    import tensorflow as tf

PACKED = "__mlcore_numbers"
"""A graph's input of [batch, numbers]. tf.Transform's time grows with the square of a graph's inputs."""


def packable(specs: Sequence[InputSpec]) -> list[str]:
    """The inputs that PACKED holds, if a graph has it."""
    return [spec.name for spec in specs if not spec.shape and isinstance(tensors_of(spec.type).missing, float)]


def blank(spec: InputSpec, rows: int | tf.Tensor) -> tf.Tensor:
    """A graph's input in which every value is missing."""
    return tf.fill([rows, *spec.shape], tensors_of(spec.type).missing)


def graph_values(table: pa.Table, spec: InputSpec) -> pa.Array:
    """All of an input's values in one array of the graph's type, with no nulls."""
    return tensors_of(spec.type).graph_values(flat_values(table[spec.name]))


def graph_tensors(table: pa.Table, specs: Sequence[InputSpec]) -> dict[str, tf.Tensor]:
    return {spec.name: as_tensor(graph_values(table, spec), [table.num_rows, *spec.shape]) for spec in specs}


def serving_tensor(column: pa.ChunkedArray, spec: InputSpec) -> tf.Tensor:
    tensors = tensors_of(spec.type)
    values = tensors.request_values(flat_values(column))
    padded = [len(values) // max(len(column), 1)] * tensors.takes_lists
    return as_tensor(values, [len(column), *spec.shape, *padded])


def as_tensor(values: pa.Array, shape: Sequence[int]) -> tf.Tensor:
    if pa.types.is_primitive(values.type):
        return tf.constant(values.to_numpy().reshape(shape))
    # Only the distinct strings pass through Python.
    encoded = values.dictionary_encode()
    distinct = tf.constant(encoded.dictionary.to_numpy(zero_copy_only=False), tf.string)
    return tf.gather(distinct, encoded.indices.to_numpy().reshape(shape))
