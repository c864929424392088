"""Numbers as they came, with the edges of their quantile bins. Trees split them, and the binned network codes them."""

from collections.abc import Mapping

import numpy as np

from mlcore.data.columns.number.tensors import side_by_side
from mlcore.data.columns.tensors import Encoding, Tensors, describe_numbers
from mlcore.environment import heavy_imports
from mlcore.records.model import TensorSpec
from mlcore.storage import Location

with heavy_imports():
    import tensorflow as tf

_RAW = "numbers_raw"
_MOST_BINS = 128
_FEWEST_BINS = 8
_BINS_OF_ALL_NUMBERS = 8192
# Enough of a batch to place the edges, and far quicker than all of it.
_ROWS_ANALYSED = 10_000


class Bins(Encoding):
    def outputs(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        import tensorflow_transform as tft

        joined = side_by_side(inputs[name] for name in self.features)
        values, rows = tf.where(tf.math.is_finite(joined), joined, np.nan), tf.shape(joined)[0]
        bins = int(np.clip(_BINS_OF_ALL_NUMBERS // joined.shape[1], _FEWEST_BINS, _MOST_BINS))
        some = tf.ensure_shape(values[:: rows // _ROWS_ANALYSED + 1], [None, joined.shape[1]])
        # The analyser passes over NaN, but fails on a column that holds nothing else.
        filler = tf.where(tf.reduce_all(tf.math.is_nan(some), axis=0, keepdims=True), 0.0, np.nan)
        some = tf.concat([some, filler], axis=0)
        # The lowest and the highest bucket have no outer edge, and so are no bins.
        edges = tft.quantiles(some, bins + 2, 0.2 / bins, reduce_instance_dims=False)
        # In one row, since a copy for each would be far larger than the data.
        return {_RAW: values, "_edges": tf.broadcast_to(edges, [tf.minimum(rows, 1), joined.shape[1], bins + 1])}

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        spec = describe_numbers(_RAW, list(self.features), sample)
        return [spec.model_copy(update={"edges": np.sort(np.nan_to_num(sample["_edges"][0])).tolist()})]
