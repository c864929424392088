"""Ids for categories and tokens.

Features with the same options share one vocabulary. Its entries are prefixed with the position of their column, and
`max_size` applies to each prefix.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from mlcore.config.features import Feature
from mlcore.data.columns.tensors import Encoding
from mlcore.libraries import tf
from mlcore.records.model import TensorSpec
from mlcore.storage import Location


@dataclass(frozen=True)
class Vocabulary(Encoding):
    name: str = ""

    stem: ClassVar[str]
    """Of the name."""
    kind: ClassVar[str]
    """Of its tensors. Single ids lie side by side in one. Otherwise each feature has its own."""
    min_count: ClassVar[int]
    max_size: ClassVar[int]
    """The defaults of these two options."""

    def parts(self) -> list[Self]:
        groups: dict[str, dict[str, Feature]] = {}
        for name, feature in self.features.items():
            groups.setdefault(feature.model_dump_json(), {})[name] = feature
        return [
            replace(self, features=features, name=f"{self.prefix}{self.stem}{index + 1 if index else ''}")
            for index, features in enumerate(groups.values())
        ]

    @property
    def options(self) -> Feature:
        return next(iter(self.features.values()))

    @property
    def buckets(self) -> int:
        return self.options.hash_buckets or 1

    def spelled(self, values: tf.Tensor) -> tf.Tensor:
        """Values as the vocabulary file holds them."""
        return values

    def listed(self, lines: tf.Tensor) -> tf.Tensor:
        """The values in the lines of the user's vocabulary file."""
        return lines

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        apart = {f"{self.name}_{index}": [name] for index, name in enumerate(self.features)}
        tensors = {self.name: list(self.features)} if self.kind == "id" else apart
        reserved = self.buckets * len(self.features) // len(tensors)
        size = reserved + len(read_vocabulary(graph, self.name))
        shared = {
            "kind": self.kind,
            "vocabulary": self.name,
            "size": size,
            "reserved": reserved,
            "buckets": self.buckets,
        }
        return [
            TensorSpec(name=name, shape=sample[name].shape[1:], features=tensors[name], **shared) for name in tensors
        ]

    def ids(self, columns: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Only a batch's distinct values are spelled, counted and looked up."""
        # Training and export need no tf.Transform, and its import takes seconds.
        import tensorflow_transform as tft

        counted = [tf.unique_with_counts(column) for column in columns]
        entries = [self._entries(index, each.y) for index, each in enumerate(counted)]
        file = self._analyse(entries, [each.count for each in counted])
        joined = tf.concat(entries, axis=0)
        known = tft.apply_vocabulary(joined, file)
        sizes = tf.stack([tf.size(each) for each in entries])
        bucket = tf.strings.to_hash_bucket_fast(joined, self.buckets)
        unknown = tf.repeat(tf.range(len(columns), dtype=tf.int64) * self.buckets, sizes) + bucket
        ids = tf.split(tf.where(known < 0, unknown, known + self.buckets * len(columns)), sizes, num=len(columns))
        return [tf.gather(each, count.idx) for each, count in zip(ids, counted, strict=True)]

    def _entries(self, index: int, values: tf.Tensor) -> tf.Tensor:
        return tf.strings.join([f"{index}:", self.spelled(values)])

    def _analyse(self, entries: Sequence[tf.Tensor], counts: Sequence[tf.Tensor]) -> tf.Tensor:
        import tensorflow_transform as tft

        options = self.options
        min_count, max_size = options.min_count or self.min_count, options.max_size or self.max_size
        if options.vocabulary:
            given = self.attachments[options.vocabulary]
            min_count, max_size = 1, options.max_size or len(given) + 1
            values = self.listed(tf.constant([line for line in given.splitlines() if line.strip()], tf.string))
            entries = [self._entries(index, values) for index in range(len(entries))]
            counts = [tf.range(tf.size(values), 0, -1)] * len(entries)
        # Beam handles each entry in Python, so a batch offers only its most frequent. Beyond this many, a column
        # is one of ids, and which of its rare values are kept makes no difference.
        tops = [tf.math.top_k(each, tf.minimum(tf.size(each), 2 * max_size)) for each in counts]
        limits = {"top_k": max_size}
        if len(entries) > 1:
            limits = {"top_k": 1, "coverage_top_k": max_size, "coverage_frequency_threshold": min_count}
        return tft.vocabulary(
            tf.concat([tf.gather(each, top.indices) for each, top in zip(entries, tops, strict=True)], axis=0),
            weights=tf.cast(tf.concat([top.values for top in tops], axis=0), tf.float32),
            frequency_threshold=min_count,
            key_fn=_prefix if len(entries) > 1 else None,
            vocab_filename=self.name,
            **limits,
        )


def read_vocabulary(graph: Location, name: str) -> list[bytes]:
    """The entries, in the order of their ids after the reserved ones."""
    return (graph / "transform_fn/assets" / name).read_bytes().split(b"\n")[:-1]


def _prefix(entry: bytes) -> bytes:
    return entry.partition(b":")[0]
