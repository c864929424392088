"""tf.Transform's pass over the training split, on Beam."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.data.beam import job
from mlcore.data.ingest.pieces import Piece
from mlcore.environment import heavy_imports
from mlcore.features.transform.encoders import Encoder
from mlcore.features.transform.graph import PACKED, blank, graph_values, packable
from mlcore.features.transform.shared_files import files_in, write_graph
from mlcore.records.model import InputSpec
from mlcore.storage import Location

with heavy_imports():
    import apache_beam as beam
    import tensorflow as tf
    import tensorflow_transform.beam as tft_beam
    from tensorflow_transform.tf_metadata import schema_utils
    from tfx_bsl.tfxio import tensor_adapter, tensor_representation_util

_MOST_SINGLE_NUMBERS = 32
_ARROW_TYPES = {tf.float32: pa.float32(), tf.int64: pa.int64(), tf.string: pa.large_binary()}


def analyse(encoder: Encoder, pieces: Sequence[Piece], beam_args: Sequence[str], graph: Location) -> None:
    """Write the transform graph, with what its analysers found in the pieces, to the folder `graph`."""
    specs, packed = encoder.inputs, packable(encoder.inputs)
    packed = packed if len(packed) > _MOST_SINGLE_NUMBERS else []
    features = {
        spec.name: tf.io.FixedLenFeature(spec.shape, blank(spec, 0).dtype) for spec in specs if spec.name not in packed
    }
    if packed:
        features[PACKED] = tf.io.FixedLenFeature([len(packed)], tf.float32)
    adapter = tensor_adapter.TensorAdapterConfig(
        pa.schema([(name, pa.large_list(_ARROW_TYPES[each.dtype])) for name, each in features.items()]),
        tensor_representation_util.InferTensorRepresentationsFromSchema(
            schema_utils.schema_from_feature_spec(features)
        ),
    )
    read = functools.partial(_record_batches, specs=specs, packed=packed)
    run_analysers(functools.partial(_unpacking, encoder, packed), adapter, read, pieces, beam_args, graph)


def run_analysers(
    preprocessing_fn: Callable[[Any], Any],
    adapter: Any,
    read: Callable[[Piece], Iterator[pa.RecordBatch]],
    pieces: Sequence[Piece],
    beam_args: Sequence[str],
    graph: Location,
) -> None:
    """`read` gives a piece as batches, and `adapter` says which tensors they become."""
    with job(beam_args, graph.parent) as analysis:
        with files_in(analysis.folder):
            model, metadata = (analysis.calls(read, pieces), adapter) | tft_beam.AnalyzeDataset(preprocessing_fn)
        _ = model | beam.Map(write_graph, graph.url, metadata.asset_map)
        analysis.run()


def _unpacking(encoder: Encoder, packed: Sequence[str], inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    single = dict(inputs)
    if packed:
        single.update(zip(packed, tf.unstack(single.pop(PACKED), axis=1), strict=True))
    # A user's function may loop over its inputs, so packing leaves their order as it is.
    return encoder.preprocessing_fn({name: single[name] for name in sorted(single)} if packed else single)


def _record_batches(piece: Piece, specs: Sequence[InputSpec], packed: Sequence[str]) -> Iterator[pa.RecordBatch]:
    table = piece.read()
    if table.num_rows:
        values = {spec.name: graph_values(table, spec) for spec in specs}
        if packed:
            values[PACKED] = pa.array(np.stack([values.pop(name).to_numpy() for name in packed], axis=1).ravel())
        rows = np.arange(table.num_rows + 1)
        lists = [pa.LargeListArray.from_arrays(rows * (len(each) // table.num_rows), each) for each in values.values()]
        yield pa.RecordBatch.from_arrays(lists, list(values))
