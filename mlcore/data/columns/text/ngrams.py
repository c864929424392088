"""Text as hashed runs of characters. They give a student the word forms and neighbours that its teacher reads."""

from collections.abc import Mapping

import numpy as np

from mlcore.data.columns.tensors import Encoding, Tensors
from mlcore.data.columns.text.tensors import tokens_of
from mlcore.environment import heavy_imports
from mlcore.records.model import TensorSpec
from mlcore.storage import Location

with heavy_imports():
    import tensorflow as tf

_LENGTH = 4
_CHARACTERS = 256
_BUCKETS = 8192
_BASE, _MODULUS = 1_000_003, 2**31 - 1


class Ngrams(Encoding):
    """For each text, a tensor of [batch, characters]. Training hides some by the id 0."""

    def outputs(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        return {f"ngrams_{index}": _ids(inputs[name]) for index, name in enumerate(self.features)}

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        shared = {"kind": "tokens", "shape": [_CHARACTERS], "vocabulary": "ngrams", "size": _BUCKETS + 1}
        return [
            TensorSpec(name=f"ngrams_{index}", features=[name], for_student=True, **shared)
            for index, name in enumerate(self.features)
        ]


def _ids(texts: tf.Tensor) -> tf.Tensor:
    tokens = tokens_of(texts)
    words = tf.strings.unsorted_segment_join(tokens.values, tokens.indices[:, 0], tokens.dense_shape[0], " ")
    points = tf.raw_ops.UnicodeDecode(input=" " + words + " ", input_encoding="UTF-8")
    rows = tf.RaggedTensor.from_row_splits(points.char_values, points.row_splits, validate=False)
    codes = tf.cast(rows.to_tensor(shape=[None, _CHARACTERS + _LENGTH - 1]), tf.int64)
    hashes = tf.zeros_like(codes[:, :_CHARACTERS])
    for start in range(_LENGTH):
        hashes = (hashes + codes[:, start : start + _CHARACTERS]) * _BASE % _MODULUS
    return tf.where(codes[:, _LENGTH - 1 :] > 0, hashes % _BUCKETS + 1, -1)
