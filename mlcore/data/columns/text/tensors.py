"""Text as the ids of its tokens. It is split with core TensorFlow operations, so an export needs no other library."""

import functools
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mlcore.config.features import MAX_TOKENS
from mlcore.data.columns.tensors import ColumnTensors, Encoding, Tensors
from mlcore.data.columns.text.values import LONE_TOKENS
from mlcore.data.columns.vocabulary import Vocabulary
from mlcore.libraries import tf
from mlcore.records.model import TensorSpec
from mlcore.storage import Location

_SEPARATORS = r"[^\p{L}\p{M}\p{N}\p{S}?!]+"
_ACCENTS = r"[\x{0300}-\x{036F}\x{FE0F}]"
_FOLDED_BLOCKS = (range(0xC0, 0x250), range(0x370, 0x400), range(0x1E00, 0x2000), range(0xFF01, 0xFF5F))
_NGRAM_LENGTH = 4
_NGRAM_CHARACTERS = 256
_NGRAM_BUCKETS = 8192
_BASE, _MODULUS = 1_000_003, 2**31 - 1


class Tokens(Vocabulary):
    """For each text, a tensor of [batch, max_tokens]. They share their entries, which lets two be compared."""

    stem, kind, min_count, max_size = "text", "tokens", 1, 20_000

    def outputs(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        most = self.options.max_tokens or MAX_TOKENS
        texts = [tokens_of(inputs[name]) for name in self.features]
        kept = [text.indices[:, 1] < most for text in texts]
        (ids,) = self.ids([tf.concat([text.values[keep] for text, keep in zip(texts, kept, strict=True)], axis=0)])
        places = [text.indices[keep] for text, keep in zip(texts, kept, strict=True)]
        shape = tf.stack([texts[0].dense_shape[0], most])
        shares = tf.split(ids, tf.stack([tf.shape(each)[0] for each in places]), num=len(places))
        padded = [tf.scatter_nd(place, share + 1, shape) - 1 for place, share in zip(places, shares, strict=True)]
        return {f"{self.name}_{index}": tf.reshape(each, [-1, most]) for index, each in enumerate(padded)}

    def listed(self, lines: tf.Tensor) -> tf.Tensor:
        return tokens_of(lines).values


class TextTensors(ColumnTensors):
    kind = "tokens"
    encoding = Tokens

    def embedded(self, spec: TensorSpec, tensor: Any, table: Callable[[], Any]) -> Any:
        return table()(tensor, pooled=True)


def tokens_of(texts: tf.Tensor) -> tf.SparseTensor:
    """Lower-case tokens without accents, as [batch, position]."""
    points = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8")
    accented, plain = (tf.constant(side, tf.int32) for side in _folding())
    nearest = tf.minimum(tf.searchsorted(accented, points.char_values), tf.size(accented) - 1)
    folded = tf.where(tf.gather(accented, nearest) == points.char_values, tf.gather(plain, nearest), points.char_values)
    texts = tf.raw_ops.UnicodeEncode(input_values=folded, input_splits=points.row_splits, output_encoding="UTF-8")
    texts = tf.strings.regex_replace(tf.strings.lower(texts, "utf-8"), _ACCENTS, "")
    texts = tf.strings.regex_replace(tf.strings.regex_replace(texts, _SEPARATORS, " "), LONE_TOKENS, r" \1 ")
    return tf.SparseTensor(*tf.raw_ops.StringSplitV2(input=texts, sep=""))


@functools.cache
def _folding() -> tuple[list[int], list[int]]:
    """Accented and full-width characters in ascending order, and the plain character for each."""
    pairs = []
    for point in (point for block in _FOLDED_BLOCKS for point in block):
        base = [each for each in unicodedata.normalize("NFKD", chr(point)) if not unicodedata.combining(each)]
        if len(base) == 1 and ord(base[0]) != point:
            pairs.append((point, ord(base[0])))
    return [point for point, _ in pairs], [base for _, base in pairs]


class Ngrams(Encoding):
    """Hashed runs of characters, which give a student the word forms and neighbours that its teacher reads.

    For each text, a tensor of [batch, characters]. Training hides some by the id 0.
    """

    def outputs(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        return {f"ngrams_{index}": _ngram_ids(inputs[name]) for index, name in enumerate(self.features)}

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        shared = {"kind": "tokens", "shape": [_NGRAM_CHARACTERS], "vocabulary": "ngrams", "size": _NGRAM_BUCKETS + 1}
        return [
            TensorSpec(name=f"ngrams_{index}", features=[name], for_student=True, **shared)
            for index, name in enumerate(self.features)
        ]


def _ngram_ids(texts: tf.Tensor) -> tf.Tensor:
    tokens = tokens_of(texts)
    words = tf.strings.unsorted_segment_join(tokens.values, tokens.indices[:, 0], tokens.dense_shape[0], " ")
    points = tf.raw_ops.UnicodeDecode(input=" " + words + " ", input_encoding="UTF-8")
    rows = tf.RaggedTensor.from_row_splits(points.char_values, points.row_splits, validate=False)
    codes = tf.cast(rows.to_tensor(shape=[None, _NGRAM_CHARACTERS + _NGRAM_LENGTH - 1]), tf.int64)
    hashes = tf.zeros_like(codes[:, :_NGRAM_CHARACTERS])
    for start in range(_NGRAM_LENGTH):
        hashes = (hashes + codes[:, start : start + _NGRAM_CHARACTERS]) * _BASE % _MODULUS
    return tf.where(codes[:, _NGRAM_LENGTH - 1 :] > 0, hashes % _NGRAM_BUCKETS + 1, -1)
