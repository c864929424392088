"""Calls an exported model on Arrow tables, through the signature that TF Serving would call."""

import math
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.config.features import rows_at_once
from mlcore.data.columns import tensors_of
from mlcore.environment import heavy_imports
from mlcore.features.pretrained.cache import Cache, cells_of
from mlcore.features.transform.raw import serving_tensor
from mlcore.records.model import SPEC_FILE, ModelSpec
from mlcore.storage import Location
from mlcore.tasks import task_of

with heavy_imports():
    import tensorflow as tf

# Small enough for a layer's activations to stay in the processor's cache.
_ROWS_A_CALL = 8192
_CELLS_A_CALL = 1_000_000
# Passing an input takes as long as computing on this many of its values.
_CELLS_AN_INPUT = 4096
_CHECKED_CELLS, _MOST_ROUNDING = 2, 0.01


class ServedModel(Protocol):
    @property
    def spec(self) -> ModelSpec: ...

    def predict(self, table: pa.Table) -> dict[str, np.ndarray]:
        """`prediction` and, for a classifier, `probability` and `probabilities`. Text comes back as bytes."""

    def outputs(self, table: pa.Table) -> np.ndarray:
        """Class probabilities [rows, classes], or values [rows, *label.shape]."""


class ExportedModel:
    def __init__(self, spec: ModelSpec, location: Location, cache: Cache | None = None) -> None:
        """`cache` has vectors that its pretrained encoders need not compute again."""
        self.spec, self._cache = spec, cache
        self._loaded = load_saved(location)
        self.signature = self._loaded.signatures[spec.signature]

    def predict(self, table: pa.Table) -> dict[str, np.ndarray]:
        if table.num_rows > 1 and table.num_rows * self._longest_list(table) > _CELLS_A_CALL:
            # One long list would pad all the others.
            halves = [self.predict(half) for half in (table[: table.num_rows // 2], table[table.num_rows // 2 :])]
            return {name: np.concatenate([half[name] for half in halves]) for name in halves[0]}
        signature = self.signature
        inputs = {each.argument or each.name: serving_tensor(table, each) for each in self.spec.inputs}
        if self._cache and self.spec.encoders and table.num_rows:
            inputs |= self._embedded(table, self._cache)
            signature = self._from_embedded
        cells = sum(math.prod(each.shape) for each in self.spec.inputs)
        size = max(1, min(_ROWS_A_CALL, max(_CELLS_A_CALL, _CELLS_AN_INPUT * len(inputs)) // cells))
        size = rows_at_once((each.type for each in self.spec.inputs), size)
        sizes = np.diff([*range(0, table.num_rows or 1, size), table.num_rows]).tolist()
        # One operation for each input, or none: with many inputs, their number is what takes the time.
        shares = [tf.split(each, sizes) if len(sizes) > 1 else [each] for each in inputs.values()]
        parts = [signature(**dict(zip(inputs, share, strict=True))) for share in zip(*shares, strict=True)]
        return {name: np.concatenate([part[name].numpy() for part in parts]) for name in parts[0]}

    def outputs(self, table: pa.Table) -> np.ndarray:
        return self.predict(table)[task_of(self.spec.label).main_output]

    def _longest_list(self, table: pa.Table) -> int:
        lists = (table[each.name] for each in self.spec.inputs if tensors_of(each.type).takes_lists)
        return max((pc.max(pc.list_value_length(each)).as_py() or 0 for each in lists), default=0)

    def _from_embedded(self, **inputs: tf.Tensor) -> Any:
        tensors, count = list(inputs.values()), len(self.spec.inputs)
        return self._loaded.predict_embedded(tensors[:count], tensors[count:])

    def _embedded(self, table: pa.Table, cache: Cache) -> dict[str, tf.Tensor]:
        embedded = {}
        for (name, spec), embed in zip(self.spec.encoders.items(), self._loaded.embed, strict=True):
            cells = cells_of(table, [name], spec)
            vectors = cache.vectors(spec, cells, embed)
            # What is judged has to be what is served, whichever release wrote the export or the cache.
            own = embed(cells[:_CHECKED_CELLS].to_numpy(zero_copy_only=False)).numpy()
            if np.linalg.norm(own - vectors[: len(own)]) > _MOST_ROUNDING * np.linalg.norm(own):
                vectors = Cache().vectors(spec, cells, embed)
            embedded[f"embedded {name}"] = tf.constant(vectors)
        return embedded


def load_saved(location: Location) -> Any:
    with location.fetched() as folder:
        return tf.saved_model.load(str(folder))


def load_model(location: Location, cache: Cache | None = None) -> ServedModel:
    spec = ModelSpec.read(location / SPEC_FILE)
    if spec.call is None:
        return ExportedModel(spec, location, cache)
    from mlcore.serving.export.user_model import UserModel

    return UserModel(spec, load_saved(location))
