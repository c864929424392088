"""The one way in which mlcore calls a saved model: for the gate, the monitor, batches and a server."""

import functools
import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.config.features import rows_at_once
from mlcore.data.columns import tensors_of
from mlcore.data.columns.cells import mask
from mlcore.data.ingest.pieces import flat_values
from mlcore.data.ingest.tf_examples import feature_batch, typed_values
from mlcore.environment import heavy_imports
from mlcore.errors import DataError
from mlcore.features.pretrained.cache import Cache, cells_of
from mlcore.features.transform.graph import as_tensor, serving_tensor
from mlcore.records.model import SPEC_FILE, STAND_INS, ModelSpec, ValueType
from mlcore.storage import Location
from mlcore.tasks import task_of

with heavy_imports():
    import tensorflow as tf

    from mlcore.serving.standalone.signature import Signature, gap_sources

# Small enough for a layer's activations to stay in the processor's cache.
_ROWS_A_CALL = 8192
_CELLS_A_CALL, _CELLS_A_USER_CALL = 1_000_000, 250_000
# Passing an input takes as long as computing on this many of its values.
_CELLS_AN_INPUT = 4096
_CHECKED_CELLS, _MOST_ROUNDING = 2, 0.01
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


class Predictor(Signature):
    """A loaded model, whether mlcore exported it or a `run_fn` saved it.

    It takes tables of any length whose columns are parsed, as `Column` describes. It needs no file once it is loaded
    and keeps nothing between calls, so a server's threads may share one that has no `cache`.
    """

    def __init__(self, spec: ModelSpec, loaded: Any, cache: Cache | None = None) -> None:
        """`cache` has vectors that its pretrained encoders need not compute again."""
        super().__init__(loaded, spec.model_dump())
        self.signatures = loaded.signatures
        self.spec, self._cache, self._inputs = spec, cache, {each.name: each for each in spec.inputs}
        most = _CELLS_A_USER_CALL if spec.call else max(_CELLS_A_CALL, _CELLS_AN_INPUT * len(spec.inputs))
        rows = max(1, min(_ROWS_A_CALL, most // sum(math.prod(each.shape) for each in spec.inputs)))
        self._rows_a_call = rows_at_once((each.type for each in spec.inputs), rows)

    def predict(self, table: pa.Table) -> dict[str, np.ndarray]:
        """The outputs by the names that an export's signature gives them. Text comes back as bytes."""
        if absent := sorted(self._inputs.keys() - set(table.column_names)):
            raise DataError(f"The rows lack {', '.join(map(repr, absent))}, which the model needs.")
        if self.spec.call:
            label = self.spec.label
            shape = task_of(label).output_shape
            values = self._user_values(self.returned(table)) if table.num_rows else np.zeros([0, *shape], np.float32)
            parts = [task_of(label).named_outputs(tf.constant(values), self.spec.threshold)]
        elif self._cache and self.spec.encoders and table.num_rows:
            vectors = list(self._embedded(table, self._cache))
            parts = [
                self._loaded.predict_embedded(list(self.arguments(table[rows]).values()), [v[rows] for v in vectors])
                for rows in self._calls(table)
            ]
        else:
            parts = [self.function(**self.arguments(table[rows])) for rows in self._calls(table)]
        return {name: np.concatenate([part[name].numpy() for part in parts]) for name in parts[0]}

    def outputs(self, table: pa.Table) -> np.ndarray:
        """Class probabilities [rows, classes], or values [rows, *label.shape]."""
        return self.predict(table)[task_of(self.spec.label).main_output]

    def arguments(self, table: pa.Table) -> dict[str, tf.Tensor]:
        """What the signature takes for these rows."""
        return self._arguments({name: table[name] for name in self._inputs})

    def returned(self, table: pa.Table) -> np.ndarray:
        """The output of a `run_fn`'s signature as it is, with one row for each of the table's."""
        parts = []
        for rows in (table[each] for each in self._calls(table)):
            try:
                output = self.function(**self.arguments(rows))[self.spec.output].numpy()
            except _TRANSIENT:
                raise
            except tf.errors.OpError as error:
                raise DataError(f"The signature {self.spec.signature} refused the rows: {cause_of(error)}") from error
            if output.shape[:1] != (rows.num_rows,):
                raise DataError(f"{self.spec.output} has the shape {list(output.shape)} for {rows.num_rows} rows.")
            parts.append(output.reshape(rows.num_rows, -1))
        return np.concatenate(parts).astype(np.float32)

    def _calls(self, table: pa.Table) -> Iterator[slice]:
        """The rows of each call. A row that the export may score with every stand-in counts that many times."""
        if table.num_rows == 1:
            yield slice(0, 1)
            return
        copied, lengths = np.zeros(table.num_rows, bool), np.zeros(table.num_rows, int)
        for spec in self.spec.inputs:
            column, profile = table[spec.name], spec.profile
            if tensors_of(spec.type).takes_lists:
                lengths = np.maximum(lengths, pc.list_value_length(column).fill_null(0).to_numpy())
            elif profile and profile.fills_unknown:
                copied |= ~mask(pc.is_in(flat_values(column), pa.array(profile.known, column.type)))
            elif profile and profile.fills_missing and (values := flat_values(column)).null_count:
                copied |= mask(values.is_null()).reshape(table.num_rows, -1).any(axis=1)
        calls = (np.cumsum(np.where(copied, STAND_INS, 1)) - 1) // self._rows_a_call
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(calls)) + 1).tolist(), table.num_rows]):
            # One long list pads all the others.
            size = max(1, _CELLS_A_CALL // int(lengths[start:stop].max(initial=1)))
            yield from (slice(first, min(first + size, stop)) for first in range(start, max(stop, 1), size))

    def _embedded(self, table: pa.Table, cache: Cache) -> Iterator[np.ndarray]:
        for (name, spec), embed in zip(self.spec.encoders.items(), self._loaded.embed, strict=True):
            cells = cells_of(table, [name], spec)
            vectors = cache.vectors(spec, cells, embed)
            # What is judged has to be what is served, whichever release wrote the export or the cache.
            own = embed(cells[:_CHECKED_CELLS].to_numpy(zero_copy_only=False)).numpy()
            if np.linalg.norm(own - vectors[: len(own)]) > _MOST_ROUNDING * np.linalg.norm(own):
                vectors = Cache().vectors(spec, cells, embed)
            yield vectors

    def _tensor(self, name: str, column: pa.ChunkedArray, dtype: tf.DType) -> tf.Tensor:
        if self.spec.call is None:
            return serving_tensor(column, self._inputs[name])
        kind: ValueType = "BYTES" if dtype == tf.string else "FLOAT" if dtype.is_floating else "INT"
        tensor = as_tensor(typed_values(column, name, kind), [len(column), *self._inputs[name].shape])
        return tensor if kind == "BYTES" else tf.cast(tensor, dtype)

    def _examples(self, columns: Mapping[str, pa.ChunkedArray], types: Mapping[str, Any]) -> list[bytes]:
        return list(_examples_encoder()().encode(feature_batch(pa.table(columns), types)))

    def _without_gaps(self, windows: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        if not pa.types.is_fixed_size_list(windows.type) or not (values := flat_values(windows)).null_count:
            return windows
        sources = gap_sources(mask(values.is_valid()).reshape(len(windows), -1))
        return pa.FixedSizeListArray.from_arrays(values.take(sources.ravel()), windows.type.list_size)


def load_saved(location: Location) -> Any:
    with location.fetched() as folder:
        return tf.saved_model.load(str(folder))


def load_model(location: Location, cache: Cache | None = None) -> Predictor:
    return Predictor(ModelSpec.read(location / SPEC_FILE), load_saved(location), cache)


def load_export(location: Location, cache: Cache | None = None) -> Predictor:
    """For the model of an export stage, which never changes. The gate and then the refit's check both call it."""
    return Predictor(ModelSpec.read(location / SPEC_FILE), _last_export(location), cache)


_last_export = functools.lru_cache(maxsize=1)(load_saved)


@functools.cache
def _examples_encoder() -> Any:
    """Once, because `heavy_imports` takes the whole process's stderr and keeps its garbage for good."""
    with heavy_imports():
        from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder
    return RecordBatchToExamplesEncoder


def cause_of(error: tf.errors.OpError) -> str:
    """TensorFlow follows the sentence that matters with the names of graph nodes."""
    lines = [line for line in error.message.splitlines() if line.strip() and "[[" not in line and "[Op:" not in line]
    return str(lines[-1] if lines else error.message).strip()
