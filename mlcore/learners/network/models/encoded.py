"""The vectors of pretrained encoders as a network reads them, and the layer that fine-tunes an encoder."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlcore.environment import heavy_imports
from mlcore.features.pretrained.encoders import new_encoder
from mlcore.learners.network.models.dropout import Dropout
from mlcore.records.design import Design
from mlcore.records.encoders import EncoderSpec
from mlcore.records.model import TensorSpec

with heavy_imports():
    import keras
    import tensorflow as tf

# Of each number in a vector. Hundreds of them with a spread of 1 would drown the other features.
_SPREAD = 0.5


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
        factor = _SPREAD / scaling.scale[0]
        return keras.layers.Rescaling(factor, (-factor * np.array(scaling.mean)).tolist(), dtype="float32")(tensor)

    def joined(self, vectors: Sequence[tuple[TensorSpec, Any]]) -> Any:
        """Side by side, with a comparison of each two that come from the same encoder."""
        parts, likenesses = [each for _, each in vectors], []
        for (first, one), (second, other) in itertools.combinations(vectors, 2):
            if first.encoder == second.encoder:
                parts += [one * other, keras.ops.abs(one - other)]
                likenesses.append(keras.ops.mean(one * other, axis=1, keepdims=True) / _SPREAD**3)
        dropped = Dropout(self._design.dropout)(keras.ops.concatenate(parts, axis=1))
        return keras.layers.Concatenate()([dropped, *likenesses]) if likenesses else dropped
