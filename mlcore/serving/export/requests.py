"""Inside an export: reads a request's values as training read a file's, and replaces those that training never met."""

from collections.abc import Mapping, Sequence

import numpy as np

from mlcore.data.columns import tensors_of
from mlcore.data.columns.category.spellings import (
    FINAL_STOP,
    FULL_STOPS,
    KnownValues,
    folded_characters,
    known_values,
)
from mlcore.libraries import tf
from mlcore.records.model import STAND_INS, InputProfile, InputSpec, ModelSpec
from mlcore.storage import Location

_NO_MATCH = "\0"


class Respeller(tf.Module):
    """Gives the categories of some inputs the spelling that the model knows them by, as `KnownValues` defines it."""

    def __init__(self, known: Sequence[KnownValues]) -> None:
        super().__init__()
        entries = {f"{index}:{key}": value for index, each in enumerate(known) for key, value in each.by_key.items()}
        # Values that share a key, such as `us` and `US`, are found only as they are written.
        for index, each in enumerate(known):
            entries |= {f"{index}={value}": value for value in sorted(each.values.keys() - each.by_key.values())}
        # A character that folds to anything but the letters of some key cannot lead to a match.
        letters = set("".join(entries) + FULL_STOPS)
        folded = {ord(letter): letter for letter in sorted(letters)}
        folded |= {point: text for point, text in folded_characters().items() if letters.issuperset(text)}
        self._entries, self._folded = _table(entries), _table(folded)

    def __call__(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For [inputs, batch, ...]: the values respelled, and whether each is unknown. A blank is not unknown."""
        texts, places = tf.unique(tf.reshape(values, [-1]), tf.int64)
        inputs = values.shape[0]
        pairs, places = tf.unique(places * inputs + tf.repeat(tf.range(inputs, dtype=tf.int64), tf.size(values[0])))
        text, key = tf.gather(texts, pairs // inputs), tf.gather(self._keys(texts), pairs // inputs)
        index = tf.strings.as_string(pairs % inputs)
        found = self._entries[tf.strings.join([index, key], ":")]
        found = tf.where(found == _NO_MATCH, self._entries[tf.strings.join([index, text], "=")], found)
        results = tf.where(found == _NO_MATCH, text, found), (found == _NO_MATCH) & (text != "")
        respelled, is_unknown = (
            tf.ensure_shape(tf.reshape(tf.gather(each, places), tf.shape(values)), values.shape) for each in results
        )
        return respelled, is_unknown

    def _keys(self, texts: tf.Tensor) -> tf.Tensor:
        points = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8", Tsplits=tf.int32)
        owners = tf.searchsorted(points.row_splits[1:], tf.range(tf.size(points.char_values)), side="right")
        folded = self._folded[tf.cast(points.char_values, tf.int64)]
        return tf.strings.regex_replace(tf.strings.unsorted_segment_join(folded, owners, tf.size(texts)), *FINAL_STOP)


class RequestReader:
    """Like inputs are stacked and read together, to keep the graph small."""

    def __init__(self, spec: ModelSpec, assets: Location) -> None:
        """`assets` holds the vocabularies of the transform graph."""
        self._spelling = spec.spelling
        groups: dict[tuple[str, object], list[InputSpec]] = {}
        for each in spec.inputs:
            # Two lists are padded to lengths of their own.
            shape = each.name if tensors_of(each.type).takes_lists else tuple(each.shape)
            groups.setdefault((each.type, shape), []).append(each)
        self._groups = list(groups.values())
        self.respellers: dict[str, Respeller] = {}
        """By the first input of their group. They have to be saved with the model."""
        for group in self._groups:
            if any(known := [known_values(each.profile, assets) for each in group]):
                self.respellers[group[0].name] = Respeller(list(map(KnownValues, known)))

    def read(self, request: Mapping[str, tf.Tensor]) -> "Request":
        return Request([self._read_group(group, request) for group in self._groups])

    def _read_group(self, group: list[InputSpec], request: Mapping[str, tf.Tensor]) -> "_Group":
        tensors, values = tensors_of(group[0].type), tf.stack([request[each.name] for each in group])
        if (respeller := self.respellers.get(group[0].name)) is None:
            return _Group(group, tensors.from_request(values, self._spelling), False)
        values, is_unknown = respeller(tensors_of("category").from_request(values, self._spelling))
        return _Group(
            group, tensors.from_request(values, self._spelling) if tensors.takes_lists else values, is_unknown
        )


class Request:
    """A batch in the form that the transform graph takes.

    A model's answer to a value that it never met in training is arbitrary: trees read a blank as 0, for example. So
    a row with such a value is scored once with each of the input's stand-ins, and gets the mean of those answers.
    """

    def __init__(self, groups: Sequence["_Group"]) -> None:
        self.values = {name: each for group in groups for name, each in group.by_name(group.values).items()}
        """With one row for each of the request's."""
        self.filled = dict(self.values)
        """With the copies of the rows that need stand-ins."""
        self._rows: tf.Tensor | None = None
        if needs := [group.rows_to_fill() for group in groups if group.to_fill is not None]:
            copies = tf.where(tf.reduce_any(needs, axis=0), STAND_INS, 1)
            self._rows = tf.repeat(tf.range(tf.size(copies)), copies)
            turns = tf.range(tf.size(self._rows)) - self.copied(tf.cumsum(copies, exclusive=True))
            for group in groups:
                self.filled |= group.by_name(group.filled(self._rows, turns))

    def copied(self, values: tf.Tensor) -> tf.Tensor:
        """From one row for each of the request's, to the rows of `filled`."""
        return values if self._rows is None else tf.gather(values, self._rows)

    def averaged(self, outputs: tf.Tensor) -> tf.Tensor:
        """From the rows of `filled`, to one for each of the request's."""
        return outputs if self._rows is None else tf.math.segment_mean(outputs, self._rows)


class _Group:
    """Inputs of one type and shape, as [inputs, batch, *shape]."""

    def __init__(self, specs: Sequence[InputSpec], values: tf.Tensor, is_unknown: tf.Tensor | bool) -> None:
        self._specs, self.values = specs, values
        self._profiles = [each.profile or InputProfile() for each in specs]
        self._missing = tensors_of(specs[0].type).missing
        flags = np.array([(each.fills_missing, each.fills_unknown) for each in self._profiles])
        self.to_fill: tf.Tensor | None = None
        if flags.any():
            fills_missing, fills_unknown = flags.T.reshape(2, -1, *[1] * (values.shape.rank - 1))
            is_missing = tf.math.is_nan(values) if values.dtype.is_floating else tf.equal(values, self._missing)
            self.to_fill = (is_missing & fills_missing) | tf.logical_and(is_unknown, fills_unknown)

    def rows_to_fill(self) -> tf.Tensor:
        return tf.reduce_any(self.to_fill, axis=[0, *range(2, self.values.shape.rank)])

    def filled(self, rows: tf.Tensor, turns: tf.Tensor) -> tf.Tensor:
        """The given rows. `turns` says for each which of the stand-ins it takes."""
        values = tf.gather(self.values, rows, axis=1)
        if self.to_fill is None:
            return values
        if shape := self._specs[0].shape:
            means = [each.stand_ins or np.full(shape, self._missing) for each in self._profiles]
            stand_ins = tf.constant(np.array(means, np.float32)[:, None])
        else:
            # In another order for each input, or two blanks in one row would always be low or high together.
            lists = [list(each.stand_ins) or [self._missing] * STAND_INS for each in self._profiles]
            for spec, each in zip(self._specs, lists, strict=True):
                np.random.default_rng(list(spec.name.encode())).shuffle(each)
            stand_ins = tf.gather(tf.constant(lists, values.dtype), turns, axis=1)
        return tf.where(tf.gather(self.to_fill, rows, axis=1), stand_ins, values)

    def by_name(self, values: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip((each.name for each in self._specs), tf.unstack(values, len(self._specs)), strict=True))


def _table(entries: Mapping[str, str] | Mapping[int, str]) -> tf.lookup.StaticHashTable:
    keys = tf.constant(list(entries), tf.string if isinstance(next(iter(entries)), str) else tf.int64)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, list(entries.values())), _NO_MATCH)
