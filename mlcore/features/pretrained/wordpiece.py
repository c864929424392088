"""BERT's tokenizer in core TensorFlow operations, so that an export needs no other library."""

import functools
import re

from mlcore.features.pretrained.supported import Vocabulary
from mlcore.libraries import tf

# Without the surrogates, and the planes that are empty or private.
_CODE_POINTS = (range(0xD800), range(0xE000, 0x40000), range(0xE0000, 0xE1000))
# While a text is normalised, a private-use character stands for each token such as [SEP]. BERT drops the text's own.
_FIRST_STAND_IN, _PRIVATE = 0x10FF00, r"[\x{F0000}-\x{FFFFD}\x{100000}-\x{10FFFD}]"
_SEPARATOR = "\N{SNOWMAN}"
"""A character that normalising neither changes nor produces."""


class WordPiece(tf.Module):  # type: ignore[misc]
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self._verbatim = tuple(sorted(vocabulary.verbatim, key=len, reverse=True))
        stand_ins = {chr(_FIRST_STAND_IN + index): vocabulary.ids[each] for index, each in enumerate(self._verbatim)}
        ids = vocabulary.ids | stand_ins
        self._table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(list(ids), list(ids.values()), tf.string, tf.int32), -1
        )
        changes = _changes(vocabulary.lowercase, vocabulary.strip_accents, vocabulary.splits_chinese)
        changes = changes | {ord(each): f" {each} " for each in stand_ins}
        self._changed = tf.constant(sorted(changes), tf.int32)
        self._replacements = tf.constant([changes[point] for point in sorted(changes)])
        self._longest_piece, self._longest_word = max(len(each.encode()) for each in ids), vocabulary.longest_word
        self._unknown, self._start, self._end = (ids[each] for each in ("[UNK]", "[CLS]", "[SEP]"))

    def __call__(self, texts: tf.Tensor, most: int) -> tf.Tensor:
        """The ids of each text, from [CLS] to [SEP], as [texts, most] padded with -1."""
        words = tf.strings.split(self._normalised(texts))[:, : most - 2]
        distinct, places = tf.unique(words.values)
        pieces = tf.gather(self._pieces(distinct), places)
        rows = tf.broadcast_to(words.value_rowids()[:, None], tf.shape(pieces))
        found = pieces >= 0
        ids = tf.RaggedTensor.from_value_rowids(pieces[found], rows[found], words.nrows(), validate=False)
        start, end = (tf.fill([tf.size(texts), 1], each) for each in (self._start, self._end))
        return tf.concat([start, ids[:, : most - 2], end], axis=1).to_tensor(-1, shape=[None, most])

    def _normalised(self, texts: tf.Tensor) -> tf.Tensor:
        """With spaces between the words."""
        texts = tf.strings.regex_replace(texts, _PRIVATE, "\x01")
        for index, token in enumerate(self._verbatim):
            texts = tf.strings.regex_replace(texts, re.escape(token), chr(_FIRST_STAND_IN + index))
        decoded = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8")
        points = decoded.char_values
        own = tf.raw_ops.UnicodeEncode(
            input_values=points, input_splits=tf.range(tf.size(points) + 1), output_encoding="UTF-8"
        )
        nearest = tf.minimum(tf.searchsorted(self._changed, points), tf.size(self._changed) - 1)
        characters = tf.where(tf.gather(self._changed, nearest) == points, tf.gather(self._replacements, nearest), own)
        rows = tf.ragged.row_splits_to_segment_ids(decoded.row_splits)
        return tf.strings.unsorted_segment_join(characters, rows, tf.size(texts))

    def _pieces(self, words: tf.Tensor) -> tf.Tensor:
        """[words, pieces], padded with -1. Each round takes the longest known start off what is left of each word."""
        too_long = tf.strings.length(words, "UTF8_CHAR") > self._longest_word

        def take(rest: tf.Tensor, pieces: tf.Tensor, unknown: tf.Tensor) -> tuple[tf.Tensor, ...]:
            places = tf.where(rest != b"")
            active = tf.gather_nd(rest, places)
            sizes = tf.strings.length(active)
            longest = tf.minimum(self._longest_piece, tf.reduce_max(sizes))
            # In bytes: a cut inside a character matches nothing.
            lengths = tf.minimum(tf.range(longest, 0, -1)[None], sizes[:, None])
            starts = tf.strings.substr(tf.broadcast_to(active[:, None], tf.shape(lengths)), lengths * 0, lengths)
            ids = self._table.lookup(tf.strings.join([tf.where(tf.shape(pieces)[1] > 1, "##", ""), starts]))
            best = tf.argmax(tf.cast(ids >= 0, tf.int32) * lengths, axis=1)
            piece, length = (tf.gather(each, best, batch_dims=1) for each in (ids, lengths))
            left = tf.where(piece < 0, b"", tf.strings.substr(active, length, sizes))
            column = tf.tensor_scatter_nd_update(tf.fill(tf.shape(rest), -1), places, piece)
            return (
                tf.tensor_scatter_nd_update(rest, places, left),
                tf.concat([pieces, column[:, None]], axis=1),
                tf.tensor_scatter_nd_update(unknown, places, piece < 0),
            )

        _, pieces, unknown = tf.while_loop(
            lambda rest, *_: tf.reduce_any(rest != b""),
            take,
            # The first column is kept for [UNK], which replaces all the pieces of a word that has an unknown one.
            (tf.where(too_long, b"", words), tf.fill([tf.size(words), 1], -1), too_long),
            shape_invariants=(tf.TensorShape([None]), tf.TensorShape([None, None]), tf.TensorShape([None])),
        )
        return tf.where(unknown[:, None], tf.one_hot(0, tf.shape(pieces)[1], self._unknown, -1), pieces)


@functools.cache
def _changes(lowercase: bool, strip_accents: bool | None, splits_chinese: bool) -> dict[int, str]:
    """What each character becomes, if not itself, with spaces around punctuation.

    The reference is asked about each, since Python's Unicode tables are of another version than its own.
    """
    from tokenizers.normalizers import BertNormalizer
    from tokenizers.pre_tokenizers import BertPreTokenizer

    characters = [chr(point) for block in _CODE_POINTS for point in block if point != ord(_SEPARATOR)]
    normal = BertNormalizer(True, splits_chinese, strip_accents, lowercase).normalize_str(_SEPARATOR.join(characters))
    words = BertPreTokenizer().pre_tokenize_str(_SEPARATOR.join(["", *set(normal), ""]))
    spaced = normal.translate({ord(word): f" {word} " for word, _ in words if len(word) == 1 and word != _SEPARATOR})
    return {ord(old): new for old, new in zip(characters, spaced.split(_SEPARATOR), strict=True) if old != new}
