"""Trees as a model of the transform's tensors."""

import math
from collections.abc import Mapping, Sequence

from mlcore.learners.trees.compiled import CompiledForest
from mlcore.learners.trees.forest import Forest
from mlcore.libraries import tf
from mlcore.records.model import TensorSpec
from mlcore.records.training import Transformed
from mlcore.tasks import task_of

# Trees get a flag for each of a text's most frequent tokens, and of the most frequent tags.
_FLAGS = {"tokens": 200, "tags": 500}
# And the mean colour of each cell of a grid over an image.
_GRID = 4


class Columns:
    """The matrix that trees split. Training and the export both make it here."""

    def __init__(self, tensors: Sequence[TensorSpec]) -> None:
        tensors = [spec for spec in tensors if not spec.for_student]
        # Scaled copies of a number would offer the same splits again.
        unscaled = {name for spec in tensors if spec.edges for name in spec.features}
        # The vectors of a tuned encoder exist only inside the network.
        tensors = [spec for spec in tensors if not (spec.encoder and spec.encoder.fine_tune)]
        self._specs = [spec for spec in tensors if spec.edges or not unscaled.intersection(spec.features)]
        kinds = [spec.kind for spec in self._specs for _ in range(_width(spec))]
        self.count = len(kinds)
        self.categories = [column for column, kind in enumerate(kinds) if kind == "id"]

    def __call__(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return tf.concat([_columns(spec, tensors[spec.name]) for spec in self._specs], axis=1)


class Trees:
    is_custom = False

    def __init__(self, forest: Forest, data: Transformed) -> None:
        self._columns, self._head = Columns(data.tensors), task_of(data.label)
        self.state = CompiledForest(forest)

    def outputs(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self._head.outputs(self.state(self._columns(tensors)))

    def quantiles(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self._head.quantiles(self.state(self._columns(tensors)))


def _width(spec: TensorSpec) -> int:
    if spec.kind == "pixels":
        return 3 * _GRID**2
    return min(spec.size, _FLAGS[spec.kind]) if spec.is_padded else math.prod(spec.shape)


def _columns(spec: TensorSpec, tensor: tf.Tensor) -> tf.Tensor:
    if spec.kind == "pixels":
        # Rounded, so that the order of a sum cannot move a value across a threshold.
        tensor = tf.round(tf.image.resize(tensor, [_GRID, _GRID], "area"))
    if not spec.is_padded:
        return tf.cast(tf.reshape(tensor, [-1, _width(spec)]), tf.float32)
    places = tf.where((tensor >= 0) & (tensor < _width(spec)))
    cells = tf.stack([tf.cast(places[:, 0], tf.int32), tf.gather_nd(tensor, places)], axis=1)
    counts = tf.scatter_nd(cells, tf.ones(tf.shape(cells)[:1]), [tf.shape(tensor)[0], _width(spec)])
    return tf.minimum(counts, 1)
