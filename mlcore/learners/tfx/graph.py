"""A trainer module's transform graph: feeding it as TFX would, applying it, and reading the label from it."""

import functools
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.data.ingest.tf_examples import feature_batch
from mlcore.environment import heavy_imports
from mlcore.errors import UserCodeError
from mlcore.features.transform.graph import with_derived_label
from mlcore.learners.tfx.schema import value_types
from mlcore.records.model import LabelSpec
from mlcore.storage import locate
from mlcore.tasks import task_class

with heavy_imports():
    import tensorflow_transform as tft
    from tensorflow_transform import impl_helper
    from tfx_bsl.tfxio import tensor_adapter, tensor_representation_util


def adapter_config(schema: Any) -> Any:
    """Dense tensors for the features to which the schema gives a shape, and sparse ones for the others."""
    types = value_types(schema)
    empty = pa.table({name: pa.array([], pa.string()) for name in types})
    representations = tensor_representation_util.InferTensorRepresentationsFromSchema(schema)
    return tensor_adapter.TensorAdapterConfig(feature_batch(empty, types).schema, representations)


class ModuleGraph:
    def __init__(self, url: str) -> None:
        # The vocabularies are read on first use, so a downloaded folder has to last as long as this object.
        self._files = ExitStack()
        output = tft.TFTransformOutput(str(self._files.enter_context(locate(url).fetched())))
        self.schema = output.transformed_metadata.schema
        self._types = value_types(output.raw_metadata.schema)
        self._adapter = tensor_adapter.TensorAdapter(adapter_config(output.raw_metadata.schema))
        self._layer = output.transform_features_layer()
        self._converter = impl_helper.make_tensor_to_arrow_converter(self.schema)

    def apply(self, table: pa.Table) -> pa.RecordBatch:
        tensors = self._adapter.ToBatchTensors(feature_batch(table, self._types), produce_eager_tensors=True)
        return self._converter.convert(self._layer(tensors))


@functools.lru_cache(maxsize=2)
def load_module_graph(url: str) -> ModuleGraph:
    return ModuleGraph(url)


def with_label(table: pa.Table, outputs: pa.RecordBatch, label: LabelSpec) -> tuple[pa.Table, np.ndarray]:
    """The table with the label among the graph's outputs as TARGET, and for each row whether it has one."""
    columns = [single_values(outputs.column(name)) for name in label.names]
    if any(each is None for each in columns):
        raise UserCodeError(f"preprocessing_fn returns several values a row for the label {label.names}. Return one.")
    if not task_class(label.task).classifies:
        return with_derived_label(table, np.stack([_numbers(each) for each in columns], axis=1))
    (column,) = columns
    assert column is not None
    if pa.types.is_floating(column.type):
        numbers = _numbers(column)
        column = pa.array(numbers, mask=~np.isfinite(numbers))
    text = column.cast(pa.large_string()).cast(pa.large_binary()).fill_null(b"")
    return with_derived_label(table, text.to_numpy(zero_copy_only=False))


def single_values(lists: pa.Array) -> pa.Array | None:
    """The one value in each list, or null where there is none. None if some list has more."""
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    if lengths.max(initial=0) > 1:
        return None
    return lists.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))


def _numbers(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float32(), safe=False).fill_null(np.nan).to_numpy()
