"""What networks are built from: Keras inputs, layers that make numbers of ids and encoded cells, and dropout."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlcore.config.features import COLUMN_TYPES
from mlcore.data.columns import tensors_of
from mlcore.features.pretrained.encoders import new_encoder
from mlcore.libraries import keras, tf
from mlcore.records.encoders import EncoderSpec
from mlcore.records.model import Design, TensorSpec
from mlcore.tasks import task_of

# Of each number in a vector. Hundreds of them with a spread of 1 would drown the other features.
_VECTOR_SPREAD = 0.5
_DROPOUT_LEVELS = 256


def embedding_name(vocabulary: str) -> str:
    return f"embedding_{vocabulary}"


@keras.saving.register_keras_serializable("mlcore")
class Lookup(keras.layers.Layer):
    """An embedding table. Ids give one vector each, and a text's tokens give one vector for the whole text."""

    def __init__(self, size: int, width: int, **options: Any) -> None:
        super().__init__(**options)
        self.table = self.add_weight(shape=(size, width), initializer="uniform", name="table")
        self.built = True

    def call(self, ids: tf.Tensor, pooled: bool = False, summed: bool = False) -> tf.Tensor:
        table = tf.cast(self.table.value, self.compute_dtype)
        if not pooled:
            # An id that the training split never showed is an unknown one.
            return tf.gather(table, tf.where(ids < table.shape[0], ids, 0))
        places = tf.where(ids >= 0)
        vectors = tf.gather(table, tf.gather_nd(ids, places))
        pool = tf.math.unsorted_segment_sum if summed else tf.math.unsorted_segment_sqrt_n
        return pool(vectors, places[:, 0], tf.shape(ids)[0])

    def compute_output_spec(self, ids: Any, pooled: bool = False, summed: bool = False) -> Any:
        rows = ids.shape[:1] if pooled else ids.shape
        return keras.KerasTensor((*rows, self.table.shape[1]), self.compute_dtype)


class ModelInputs:
    """What a model family, or the user's `build_model`, builds on."""

    def __init__(self, design: Design, home: str = "") -> None:
        self.specs: dict[str, TensorSpec] = {spec.name: spec for spec in design.tensors if not spec.for_head}
        self.inputs: dict[str, Any] = {
            name: keras.Input(tuple(spec.shape), name=name, dtype="int32" if spec.holds_ids else "float32")
            for name, spec in self.specs.items()
        }
        self.units: int = task_of(design.label).units
        """How many numbers the model returns for each example."""
        self._widths = design.embedding_sizes
        self._lookups: dict[str, Lookup] = {}
        self._encoded = EncodedInputs(design, home)

    def embedded(self, name: str) -> Any:
        """One input as floats. Ids become their vectors, side by side in the last dimension."""
        spec = self.specs[name]
        if spec.encoder:
            return self._encoded.vectors(spec, self.inputs[name])
        tensors = next(each for each in map(tensors_of, COLUMN_TYPES) if each.kind == spec.kind)
        return tensors.embedded(spec, self.inputs[name], lambda: self._lookup(spec))

    def joined(self, names: list[str] | None = None) -> Any:
        """The inputs, all or the named ones, as one vector for each example. Texts are also compared in pairs."""
        vectors = {name: self.embedded(name) for name in (self.specs if names is None else names)}
        encoded = [(self.specs[name], vectors.pop(name)) for name in list(vectors) if self.specs[name].encoder]
        parts = [each if len(each.shape) == 2 else keras.layers.Flatten()(each) for each in vectors.values()]
        texts = [self.specs[name] for name in vectors if self.specs[name].is_padded]
        for first, second in itertools.combinations(texts, 2):
            if first.vocabulary == second.vocabulary:
                one, other = vectors[first.name], vectors[second.name]
                parts += [one * other, keras.ops.abs(one - other)]
        if encoded:
            parts.append(self._encoded.joined(encoded))
        return keras.layers.Concatenate()(parts) if len(parts) > 1 else parts[0]

    def _lookup(self, spec: TensorSpec) -> Lookup:
        name = spec.vocabulary
        if name not in self._lookups:
            self._lookups[name] = Lookup(spec.size, self._widths[name], name=embedding_name(name))
        return self._lookups[name]


class TunedEncoder(keras.layers.Layer):
    """Keras sees only the layers that are trained, so that no checkpoint holds the frozen ones."""

    def __init__(self, home: str, spec: EncoderSpec) -> None:
        super().__init__(dtype="float32")
        self.encoder = new_encoder(home, spec)
        self.tuned_layers = list(self.encoder.tuned_layers)
        self.built = True

    def call(self, embedded: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.encoder.tuned(embedded, training)

    def compute_output_spec(self, embedded: Any, training: bool = False) -> Any:
        return keras.KerasTensor((None, self.encoder.width))


class EncodedInputs:
    def __init__(self, design: Design, home: str) -> None:
        self._design, self._home = design, home
        self._tuned: dict[EncoderSpec, TunedEncoder] = {}

    def vectors(self, spec: TensorSpec, tensor: Any) -> Any:
        """Centred and scaled as the weights expect, which after a warm start is as for the base model."""
        assert spec.encoder
        if spec.encoder.fine_tune:
            if spec.encoder not in self._tuned:
                self._tuned[spec.encoder] = TunedEncoder(self._home, spec.encoder)
            tensor = self._tuned[spec.encoder](tensor)
        scaling = self._design.scaling[spec.name]
        factor = _VECTOR_SPREAD / scaling.scale[0]
        return keras.layers.Rescaling(factor, (-factor * np.array(scaling.mean)).tolist(), dtype="float32")(tensor)

    def joined(self, vectors: Sequence[tuple[TensorSpec, Any]]) -> Any:
        """Side by side, with a comparison of each two that come from the same encoder."""
        parts, likenesses = [each for _, each in vectors], []
        for (first, one), (second, other) in itertools.combinations(vectors, 2):
            if first.encoder == second.encoder:
                parts += [one * other, keras.ops.abs(one - other)]
                likenesses.append(keras.ops.mean(one * other, axis=1, keepdims=True) / _VECTOR_SPREAD**3)
        dropped = Dropout(self._design.dropout)(keras.ops.concatenate(parts, axis=1))
        return keras.layers.Concatenate()([dropped, *likenesses]) if likenesses else dropped


@keras.saving.register_keras_serializable("mlcore")
class Dropout(keras.layers.Dropout):
    """Draws one random byte for each unit, so the rate is rounded to 256ths.

    Keras draws a float for each, which on a CPU makes a step 15% longer.
    """

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and self.rate):
            return inputs
        units, dropped = math.prod(inputs.shape[1:]), min(round(self.rate * _DROPOUT_LEVELS), _DROPOUT_LEVELS - 1)
        shape = (tf.shape(inputs)[0], math.ceil(units / 4))
        words = tf.random.stateless_uniform(shape, self.seed_generator.next(), None, None, tf.int32, alg="philox")
        draws = tf.reshape(tf.bitcast(words, tf.uint8), (-1, 4 * shape[1]))[:, :units]
        kept = tf.cast(tf.reshape(draws >= dropped, (-1, *inputs.shape[1:])), inputs.dtype)
        return inputs * (kept * (_DROPOUT_LEVELS / (_DROPOUT_LEVELS - dropped)))
