"""Categories as ids, each with an embedding."""

from collections.abc import Callable, Iterable
from typing import Any

from mlcore.data.columns.category.spellings import LINE_ESCAPES
from mlcore.data.columns.declared import TRUTH_VALUES, WHOLE_NUMBER
from mlcore.data.columns.tensors import ColumnTensors, Tensors, blanked
from mlcore.data.columns.vocabulary import Vocabulary
from mlcore.libraries import tf
from mlcore.records.model import Spelling, TensorSpec


class Categories(Vocabulary):
    """One tensor of [batch, ..., features]. Each feature has entries and unknown ids of its own."""

    stem, kind, min_count, max_size = "categories", "id", 5, 10_000

    def outputs(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        columns = [inputs[name] for name in self.features]
        ids = self.ids([tf.reshape(column, [-1]) for column in columns])
        return {self.name: tf.reshape(tf.stack(ids, axis=-1), [-1, *columns[0].shape[1:], len(columns)])}

    def spelled(self, values: tf.Tensor) -> tf.Tensor:
        return _rewritten(values, LINE_ESCAPES)

    def listed(self, lines: tf.Tensor) -> tf.Tensor:
        return CategoryTensors().from_request(lines, Spelling())


class CategoryTensors(ColumnTensors):
    kind = "id"
    has_known_values = has_stand_ins = True
    encoding = Categories

    def from_text(self, text: tf.Tensor, spelling: Spelling) -> tf.Tensor:
        return blanked(_rewritten(text, (WHOLE_NUMBER, *TRUTH_VALUES)), spelling.missing)

    def embedded(self, spec: TensorSpec, tensor: Any, table: Callable[[], Any]) -> Any:
        """The features' vectors, side by side in the last dimension."""
        import keras

        vectors = table()(tensor)
        return keras.layers.Reshape((*spec.shape[:-1], spec.shape[-1] * vectors.shape[-1]))(vectors)


def _rewritten(text: tf.Tensor, rewrites: Iterable[tuple[str, str]]) -> tf.Tensor:
    for pattern, replacement in rewrites:
        text = tf.strings.regex_replace(text, pattern, replacement)
    return text
