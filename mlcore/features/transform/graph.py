"""Turns Arrow columns into raw tensors, and applies a stored transform graph to them. This needs TensorFlow alone."""

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.data.columns import tensors_of
from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.pieces import as_lists, flat_values
from mlcore.libraries import tf
from mlcore.records.model import InputSpec
from mlcore.storage import locate

PACKED = "__mlcore_numbers"
"""A graph's input of [batch, numbers]. tf.Transform's time grows with the square of a graph's inputs."""
_FEW_STRINGS = 1000
"""So many cost less to convert than a gather costs to start."""


class Graph:
    def __init__(self, url: str) -> None:
        # An export copies the vocabulary files, so a downloaded folder has to last as long as this object.
        self._files = ExitStack()
        folder = self._files.enter_context(locate(url).fetched())
        self.module: Any = tf.saved_model.load(str(folder / "transform_fn"))
        self.assets = locate(folder / "transform_fn/assets")

    def __call__(self, inputs: dict[str, tf.Tensor], specs: Sequence[InputSpec]) -> dict[str, tf.Tensor]:
        """The graph's outputs, with ids narrowed from the int64 that tf.Transform insists on."""
        if PACKED in self.module.transform_fn.structured_input_signature[0][0]:
            inputs = dict(inputs)
            inputs[PACKED] = tf.stack([inputs.pop(name) for name in packable(specs)], axis=1)
        outputs = self.module.transform_fn(inputs)
        return {name: tf.cast(each, tf.int32) if each.dtype == tf.int64 else each for name, each in outputs.items()}

    def apply(self, table: pa.Table, specs: Sequence[InputSpec]) -> dict[str, np.ndarray]:
        return self._outputs(graph_tensors(table, specs), specs)

    def sample(self, specs: Sequence[InputSpec]) -> dict[str, np.ndarray]:
        """The outputs for one row in which everything is missing."""
        return self._outputs({spec.name: blank(spec, 1) for spec in specs}, specs)

    def _outputs(self, inputs: dict[str, tf.Tensor], specs: Sequence[InputSpec]) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self(inputs, specs).items()}


@functools.lru_cache(maxsize=2)
def load_graph(url: str) -> Graph:
    return Graph(url)


def with_derived_label(table: pa.Table, derived: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    """The table with the label that a `preprocessing_fn` derived, and for each row whether it has one."""
    if derived.dtype == object:
        return table.append_column(TARGET, pa.array(derived, pa.string())), derived != b""
    return table.append_column(TARGET, as_lists(derived)), np.isfinite(derived).all(axis=1)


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
    if pa.types.is_primitive(values.type) or 0 < len(values) <= _FEW_STRINGS:
        return tf.constant(values.to_numpy(zero_copy_only=False).reshape(shape))
    # Only the distinct strings pass through Python.
    encoded = values.dictionary_encode()
    distinct = tf.constant(encoded.dictionary.to_numpy(zero_copy_only=False), tf.string)
    return tf.gather(distinct, encoded.indices.to_numpy().reshape(shape))
