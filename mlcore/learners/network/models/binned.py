"""The network of `auto`: a few small networks side by side, on learned codes of the numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlcore.config import Pipeline
from mlcore.learners.network.models import tabular
from mlcore.learners.network.models.heads import Head, MembersHead
from mlcore.learners.network.models.inputs import Dropout, ModelInputs
from mlcore.libraries import keras, tf
from mlcore.records.model import Defaults, Design
from mlcore.tasks import task_of

_MOST_CODE_SIZE, _SIZE_OF_ALL_CODES = 4, 256
# The steps of a code start at zero, and learn more slowly than the rest, since each fits only a few rows.
_STEP_SCALE = 0.3
_SPARSITY = 0.01
# A batch of matrix products is quicker to trace, and single products are quicker on the batches of a large table.
_MOST_MEMBERS_IN_TURN = 2


def defaults(config: Pipeline) -> Defaults:
    return tabular.defaults(config).model_copy(update={"learning_rate": 6e-3, "min_batch_size": 64, "min_epochs": 1})


def head(design: Design) -> Head:
    return MembersHead(tabular.head(design))


def build(inputs: ModelInputs, design: Design) -> keras.Model:
    """Gives [batch, members, units]. The members share the codes, the embeddings and a linear path."""
    raw = next((spec for spec in inputs.specs.values() if spec.edges), None)
    coded = [name for name, spec in inputs.specs.items() if raw and set(spec.features) & set(raw.features)]
    others = [name for name in inputs.specs if name not in coded]
    parts = [inputs.joined(others)] if others else []
    if raw:
        codes = NumberCodes(np.array(raw.edges), _SPARSITY / math.sqrt(design.examples), dtype="float32")
        scores = inputs.inputs["numbers"]
        # Only numbers that are no vectors have a log scale.
        logs = inputs.inputs.get("numbers_log", scores)
        parts.append(codes(inputs.inputs[raw.name], scores, logs if logs.shape == scores.shape else scores))
    features = keras.layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
    prior = keras.initializers.Constant(task_of(design.label).initial_bias)
    linear = keras.layers.Dense(inputs.units, kernel_initializer="zeros", bias_initializer=prior)
    if not design.hidden_units:
        return keras.Model(inputs.inputs, linear(Dropout(design.dropout)(features))[:, None])
    deep = Members(design.members, features.shape[-1], [*design.hidden_units, inputs.units], design.dropout)(features)
    return keras.Model(inputs.inputs, deep + linear(features)[:, None])


class NumberCodes(keras.layers.Layer):
    """A short vector for each number, as the sum of three functions of it (after Gorishniy et al., 2022).

    Lines through its plain and its log-scale z-score carry trends. Waves of learned frequencies carry local effects.
    A learned step across each quantile bin carries jumps. A penalty keeps at zero what the data does not need.
    """

    def __init__(self, edges: np.ndarray, penalty: float, **options: Any) -> None:
        super().__init__(**options)
        count, bins, self._penalty = len(edges), edges.shape[1] - 1, penalty
        size = int(np.clip(_SIZE_OF_ALL_CODES // count, 1, _MOST_CODE_SIZE))
        waves = 2 * size
        uniform, normal = keras.initializers.RandomUniform, keras.initializers.RandomNormal
        # A weight, so that a warm start keeps the bins that its steps were learned on.
        self.edges = self.add_weight(shape=edges.shape, initializer="zeros", trainable=False)
        self.edges.assign(edges)
        self.steps = self.add_weight(shape=(count, bins, size), initializer="zeros")
        self.missing = self.add_weight(shape=(count, 1, size), initializer="zeros")
        self.slopes = self.add_weight(shape=(count, 2, size), initializer=uniform(-0.7, 0.7))
        self.frequencies = self.add_weight(shape=(count, 1, waves), initializer=normal(0, 0.5))
        self.phases = self.add_weight(shape=(count, 1, waves), initializer=uniform(-math.pi, math.pi))
        self.amplitudes = self.add_weight(shape=(count, waves, size), initializer=uniform(-0.1, 0.1))
        self.built = True

    def call(self, values: tf.Tensor, scores: tf.Tensor, logs: tf.Tensor, training: bool = False) -> tf.Tensor:
        values, scores, logs = tf.transpose(values), tf.transpose(scores)[..., None], tf.transpose(logs)[..., None]
        missing = tf.math.is_nan(values)
        waves = tf.cos(scores * (2 * math.pi * self.frequencies) + self.phases)
        smooth = tf.concat([scores, logs, waves], axis=2) @ tf.concat([self.slopes, self.amplitudes], axis=1)
        codes = smooth + tf.where(missing[..., None], self.missing, self._stepped(tf.where(missing, 0.0, values)))
        if training:
            weights = tf.concat([_STEP_SCALE * self.steps, self.slopes, self.amplitudes], axis=1)
            self.add_loss(self._penalty * tf.reduce_sum(tf.sqrt(tf.reduce_sum(tf.square(weights), axis=2) + 1e-8)))
        return tf.reshape(tf.transpose(codes, (1, 0, 2)), (-1, values.shape[0] * self.steps.shape[2]))

    def compute_output_spec(self, values: Any, scores: Any, logs: Any, training: bool = False) -> Any:
        return keras.KerasTensor((None, values.shape[1] * self.steps.shape[2]))

    def _stepped(self, values: tf.Tensor) -> tf.Tensor:
        """The sum of the steps below each value, with a share of the step of its own bin."""
        count, bins, _ = self.steps.shape
        edges = tf.convert_to_tensor(self.edges.value)
        starts, widths = edges[:, :-1], edges[:, 1:] - edges[:, :-1]
        # Equal values make empty bins.
        steps = self.steps * tf.where(widths > 0, _STEP_SCALE, 0.0)[..., None]
        below = tf.cumsum(steps, axis=1, exclusive=True)
        below -= tf.reduce_mean(below, axis=1, keepdims=True)
        own = tf.searchsorted(starts[:, 1:], values, side="right") + tf.range(count)[:, None] * bins

        def of_bin(table: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.reshape(table, (count * bins, -1)), own)

        start, width = tf.unstack(of_bin(tf.stack([starts, widths], axis=2)), 2, axis=2)
        share = tf.clip_by_value(tf.math.divide_no_nan(values - start, width), 0, 1)
        return of_bin(below) + share[..., None] * of_bin(steps)


class Members(keras.layers.Layer):
    """Dense networks with weights of their own."""

    def __init__(self, count: int, width: int, widths: list[int], dropout: float, **options: Any) -> None:
        super().__init__(**options)
        self.kernels, self.biases, self.dropout = [], [], Dropout(dropout)
        for before, after in zip([width, *widths], widths, strict=False):
            limit = math.sqrt(3 / (before + after))
            uniform = keras.initializers.RandomUniform(-limit, limit)
            self.kernels.append(self.add_weight(shape=(count, before, after), initializer=uniform))
            self.biases.append(self.add_weight(shape=(count, 1, after), initializer="zeros"))
        self.built = True

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        count = self.kernels[0].shape[0]
        if count > _MOST_MEMBERS_IN_TURN:
            return tf.transpose(self._through_layers(features[None], self.kernels, self.biases, training), (1, 0, 2))
        kernels, biases = ([tf.unstack(each) for each in weights] for weights in (self.kernels, self.biases))
        members = zip(zip(*kernels, strict=True), zip(*biases, strict=True), strict=True)
        return tf.stack([self._through_layers(features, *each, training) for each in members], axis=1)

    def _through_layers(
        self, features: tf.Tensor, kernels: Sequence[Any], biases: Sequence[Any], training: bool
    ) -> tf.Tensor:
        """Of one member, or of all with a leading dimension for them."""
        hidden = features @ kernels[0] + biases[0]
        for kernel, bias in zip(kernels[1:], biases[1:], strict=True):
            *members, width, _ = kernel.shape
            kept = self.dropout(tf.reshape(tf.nn.relu(hidden), (-1, width)), training=training)
            hidden = tf.reshape(kept, (*members, -1, width)) @ kernel + bias
        return hidden

    def compute_output_spec(self, features: Any, training: bool = False) -> Any:
        count, _, units = self.kernels[-1].shape
        return keras.KerasTensor((None, count, units), self.compute_dtype)
