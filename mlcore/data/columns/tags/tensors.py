"""Tags as sets of ids. A request pads its lists with empty strings, and the graph takes each as lines of one text."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.config.features import MAX_TAGS
from mlcore.data.columns.category.tensors import Categories, CategoryTensors
from mlcore.data.columns.tensors import Tensors
from mlcore.libraries import tf
from mlcore.records.model import Spelling, TensorSpec


class Tags(Categories):
    """For each feature, a tensor of [batch, max_tokens]. They share their entries, which lets two be compared."""

    stem = kind = "tags"

    def outputs(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        columns = [inputs[name] for name in self.features]
        tags = tf.compat.v1.string_split(tf.concat(columns, axis=0), "\n")
        (ids,) = self.ids([tags.values])
        sets = _as_sets(tags.indices[:, 0], ids, tags.dense_shape[0], self.options.max_tokens or MAX_TAGS)
        return {f"{self.name}_{index}": each for index, each in enumerate(tf.split(sets, len(columns)))}


class TagTensors(CategoryTensors):
    kind = "tags"
    takes_lists = True
    has_stand_ins = False
    encoding = Tags

    def graph_values(self, values: pa.Array) -> pa.Array:
        return super().graph_values(pc.binary_join(values, "\n"))

    def request_values(self, values: pa.Array) -> pa.Array:
        """All the lists, one after the other, each padded to the length of the longest."""
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        is_padding = (np.arange(lengths.max(initial=1)) >= lengths[:, None]).ravel()
        return super().graph_values(values.flatten().take(pa.array(np.cumsum(~is_padding) - 1, mask=is_padding)))

    def from_request(self, values: tf.Tensor, spelling: Spelling) -> tf.Tensor:
        tags = tf.strings.regex_replace(super().from_request(values, spelling), r"[\r\n]+", " ")
        lines = tf.strings.reduce_join(tags, axis=-1, separator="\n")
        return tf.strings.regex_replace(tf.strings.regex_replace(lines, r"\n+", "\n"), r"^\n|\n$", "")

    def embedded(self, spec: TensorSpec, tensor: Any, table: Callable[[], Any]) -> Any:
        """The sum of the tags' vectors, so that a tag means the same however many others come with it."""
        return table()(tensor, pooled=True, summed=True)


def _as_sets(rows: tf.Tensor, ids: tf.Tensor, count: tf.Tensor, most: int) -> tf.Tensor:
    """Each row's distinct ids in ascending order, padded with -1. Of too many, the rarest tags are left out."""
    pairs = tf.sort(tf.unique(rows * 2**32 + ids).y)
    rows, ids = pairs // 2**32, pairs % 2**32
    places = tf.range(tf.size(rows, tf.int64)) - tf.searchsorted(rows, rows, out_type=tf.int64)
    cells = tf.stack([rows, places], axis=1)[places < most]
    return tf.reshape(tf.scatter_nd(cells, ids[places < most] + 1, tf.stack([count, most])) - 1, [-1, most])
