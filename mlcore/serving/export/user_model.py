"""Calls a model that the user's `run_fn` saved, through a signature of its own."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.data.ingest.pieces import flat_values
from mlcore.data.ingest.tf_examples import feature_batch, typed_values
from mlcore.environment import heavy_imports
from mlcore.errors import DataError
from mlcore.features.transform.raw import as_tensor
from mlcore.records.model import InputSpec, ModelSpec, ValueType
from mlcore.tasks import task_of

with heavy_imports():
    import tensorflow as tf
    from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

_ROWS_A_CALL = 8192
_CELLS_A_CALL = 250_000
# These say nothing about the rows, and the gate leaves out rows that a model refuses.
_TRANSIENT = (
    tf.errors.ResourceExhaustedError,
    tf.errors.InternalError,
    tf.errors.UnknownError,
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
)


class UserModel:
    """`loaded` is what `tf.saved_model.load` returned."""

    def __init__(self, spec: ModelSpec, loaded: Any) -> None:
        assert spec.call
        self.spec, self._call, self._loaded = spec, spec.call, loaded
        self._signature = loaded.signatures[spec.signature]
        self._arguments: dict[str, tf.TensorSpec] = self._signature.structured_input_signature[1]

    def predict(self, table: pa.Table) -> dict[str, np.ndarray]:
        named = task_of(self.spec.label).named_outputs(tf.constant(self.outputs(table)), self.spec.threshold)
        return {name: each.numpy() for name, each in named.items()}

    def outputs(self, table: pa.Table) -> np.ndarray:
        label = self.spec.label
        if not table.num_rows:
            return np.zeros([0, *([len(label.classes)] if label.classes else label.shape)], np.float32)
        values = self.returned(table)
        if not label.classes:
            return values.reshape(table.num_rows, *label.shape)
        is_single = values.shape[1] == 1
        if self._call.logits:
            values = (tf.sigmoid(values) if is_single else tf.nn.softmax(values)).numpy()
        return (np.hstack([1 - values, values]) if is_single else values)[:, self._call.columns]

    def returned(self, table: pa.Table) -> np.ndarray:
        """The signature's output as it is, with one row for each of the table's."""
        cells = sum(math.prod(each.shape) for each in self.spec.inputs)
        size, parts = max(1, min(_ROWS_A_CALL, _CELLS_A_CALL // cells)), []
        for start in range(0, table.num_rows, size):
            rows = table.slice(start, size)
            try:
                output = self._signature(**self._inputs(rows))[self.spec.output].numpy()
            except _TRANSIENT:
                raise
            except tf.errors.OpError as error:
                cause = next((line for line in reversed(error.message.splitlines()) if _is_cause(line)), error.message)
                raise DataError(f"The signature {self.spec.signature} refused the rows: {cause.strip()}") from error
            if output.shape[:1] != (rows.num_rows,):
                raise DataError(f"{self.spec.output} has the shape {list(output.shape)} for {rows.num_rows} rows.")
            parts.append(output.reshape(rows.num_rows, -1))
        return np.concatenate(parts).astype(np.float32)

    def _inputs(self, table: pa.Table) -> dict[str, tf.Tensor]:
        columns = {each.name: table[each.name] for each in self.spec.inputs}
        if task_of(self.spec.label).has_windows:
            columns = {name: _without_gaps(column.combine_chunks()) for name, column in columns.items()}
        if self._call.takes == "tensors":
            specs = {each.argument or each.name: each for each in self.spec.inputs}
            return {
                name: _shaped(_tensor(columns[specs[name].name], specs[name], wanted.dtype), wanted)
                for name, wanted in self._arguments.items()
            }
        ((name, spec),) = self._arguments.items()
        if self._call.takes == "examples":
            examples = RecordBatchToExamplesEncoder().encode(feature_batch(pa.table(columns), self._call.types))
            return {name: _shaped(tf.constant(examples), spec)}
        tensors = [_tensor(columns[each.name], each, spec.dtype) for each in self.spec.inputs]
        if task_of(self.spec.label).has_windows:
            return {name: _shaped(tf.stack(tensors, axis=-1), spec)}
        return {name: _shaped(tf.concat([tf.reshape(each, [table.num_rows, -1]) for each in tensors], 1), spec)}


def _tensor(column: pa.Array | pa.ChunkedArray, spec: InputSpec, dtype: tf.DType) -> tf.Tensor:
    kind: ValueType = "BYTES" if dtype == tf.string else "FLOAT" if dtype.is_floating else "INT"
    tensor = as_tensor(typed_values(column, spec.name, kind), [len(column), *spec.shape])
    return tensor if kind == "BYTES" else tf.cast(tensor, dtype)


def _shaped(tensor: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """The same values in the shape that the signature declares, such as [batch, 1] for [batch]."""
    if spec.shape.rank is None:
        return tensor
    inner = spec.shape.as_list()[1:]
    if inner.count(None) > 1:
        return tensor
    return tf.reshape(tensor, [tensor.shape[0], *(-1 if size is None else size for size in inner)])


def _without_gaps(windows: pa.Array) -> pa.Array:
    """Each missing step takes the value before it, or at the start the first one.

    The module trained on windows of consecutive rows, so it has never met a step that has none.
    """
    if not pa.types.is_fixed_size_list(windows.type) or not (values := flat_values(windows)).null_count:
        return windows
    steps = windows.type.list_size
    known = values.is_valid().to_numpy(zero_copy_only=False).reshape(-1, steps)
    latest = np.maximum.accumulate(np.where(known, np.arange(steps), 0), axis=1)
    source = np.maximum(latest, known.argmax(axis=1)[:, None]) + np.arange(len(known))[:, None] * steps
    return pa.FixedSizeListArray.from_arrays(values.take(source.ravel()), steps)


def _is_cause(line: str) -> bool:
    """TensorFlow follows the sentence that matters with the names of graph nodes."""
    return bool(line.strip()) and "[[" not in line and "[Op:" not in line
