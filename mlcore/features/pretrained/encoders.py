"""A pretrained encoder in TensorFlow, in two parts: what can be cached, and what has to run in each training step."""

import functools
import json
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mlcore.environment import heavy_imports
from mlcore.errors import ConfigError
from mlcore.features.pretrained.supported import DENSE_WEIGHTS, INSTALL, WEIGHTS, image_model, text_model
from mlcore.features.pretrained.weights import stored_files
from mlcore.features.pretrained.wordpiece import WordPiece
from mlcore.records.encoders import EncoderSpec
from mlcore.storage import locate
from mlcore.storage.workspace import Workspace

with heavy_imports():
    import keras
    import tensorflow as tf
    from keras.src import backend
    from keras.src.backend.common import masking

_TOKENS_A_CALL = 1536
_IMAGES_A_CALL = 8
_BELOW_ANY_TOKEN = 1e6
_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": tf.bfloat16.as_numpy_dtype}
# A training batch is sorted by length and cut at these shares, so that one long text does not pad all the others.
_LENGTH_CUTS = (0.15, 0.5)


class Encoder(ABC):
    """Without fine-tuning `embed` gives the final vectors. With it, `tuned` makes them from what `embed` gives."""

    shape: list[int]
    """Of what `embed` gives for one value."""
    width: int
    tuned_layers: list[keras.Layer]
    embed_state: list[Any]
    """What an export has to save for `embed`."""
    tuned_state: list[Any]
    """The same for `tuned`, besides the variables of `tuned_layers`."""

    @functools.cached_property
    def embed(self) -> Any:
        """From a vector of cells, as the transform graph takes them, to float32 [cells, *shape]."""

        def embed(cells: tf.Tensor) -> tf.Tensor:
            distinct, places = tf.unique(cells)
            return tf.ensure_shape(tf.gather(self._embed(distinct), places), [None, *self.shape])

        return tf.function(embed, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)

    @abstractmethod
    def _embed(self, cells: tf.Tensor) -> tf.Tensor: ...

    @abstractmethod
    def tuned(self, embedded: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Vectors of length 1, as [rows, width]. Dropout is off and batch statistics are fixed, also in training."""


class TextEncoder(Encoder):
    """The layers below the tuned ones run in each step, since a vector for each token is too much to cache."""

    def __init__(self, spec: EncoderSpec, files: Mapping[str, bytes]) -> None:
        model = text_model(files)
        self._backbone = backbone = _backbone(model.config, files[WEIGHTS])
        self._tokenizer, self._settings = WordPiece(model.vocabulary), model.sentences
        self._dense = _arrays(files[DENSE_WEIGHTS]) if model.sentences.dense_activation else {}
        self._most = min(spec.max_tokens or backbone.max_sequence_length, backbone.max_sequence_length)
        self._frozen_layers = backbone.transformer_layers[: model.layers - spec.fine_tune]
        self.tuned_layers = backbone.transformer_layers[model.layers - spec.fine_tune :]
        pooled_width = backbone.hidden_dim * len(model.sentences.pooling)
        self.width = len(self._dense["linear.weight"]) if self._dense else pooled_width
        self.shape = [self._most if spec.fine_tune else self.width]
        self.tuned_state = [
            each.value for layer in backbone.layers if layer not in self.tuned_layers for each in layer.weights
        ]
        self.embed_state = [self._tokenizer, *([] if spec.fine_tune else self.tuned_state)]

    def _embed(self, cells: tf.Tensor) -> tf.Tensor:
        # Each id plus one, so that padding is 0, as it is in the rows that fill up a batch.
        tokens = tf.cast(self._tokenizer(self._settings.prompt + cells, self._most) + 1, tf.float32)
        return tokens if self.tuned_layers else self.tuned(tokens)

    def tuned(self, embedded: tf.Tensor, training: bool = False) -> tf.Tensor:
        lengths = tf.maximum(tf.math.count_nonzero(embedded, axis=1, dtype=tf.int32), 1)
        order = tf.argsort(lengths, direction="DESCENDING", stable=True)
        ids, lengths = tf.gather(tf.cast(embedded, tf.int32), order) - 1, tf.gather(lengths, order)

        def part(start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
            return self._vectors(ids[start:end, : lengths[start]])

        if training:
            rows = embedded.shape[0]
            cuts = sorted({0, *(int(rows * share) for share in _LENGTH_CUTS if rows)})
            vectors = tf.concat([part(start, end) for start, end in zip(cuts, [*cuts[1:], rows], strict=True)], axis=0)
        else:
            vectors = _in_parts(part, tf.size(order), lambda start: _TOKENS_A_CALL // lengths[start], [self.width])
        return tf.gather(vectors, tf.math.invert_permutation(order))

    def _vectors(self, ids: tf.Tensor) -> tf.Tensor:
        backbone, present, ids = self._backbone, ids >= 0, tf.maximum(ids, 0)
        if hasattr(backbone, "segment_embedding"):
            hidden = backbone.token_embedding(ids)
            hidden += backbone.position_embedding(hidden) + backbone.segment_embedding(tf.zeros_like(ids))
        else:
            hidden = backbone.embeddings(ids)
        hidden = backbone.embeddings_layer_norm(hidden)
        for layer in self._frozen_layers:
            hidden = layer(hidden, padding_mask=present, training=False)
        hidden = tf.stop_gradient(hidden)
        for layer in self.tuned_layers:
            hidden = layer(hidden, padding_mask=present, training=False)
        vectors = tf.concat([_pooled_tokens(hidden, present, mode) for mode in self._settings.pooling], axis=1)
        if self._dense:
            projected = tf.matmul(vectors, self._dense["linear.weight"].T) + self._dense.get("linear.bias", 0.0)
            vectors = keras.activations.get(self._settings.dense_activation)(projected)
        return tf.math.l2_normalize(vectors, axis=1)


def _pooled_tokens(hidden: tf.Tensor, present: tf.Tensor, mode: str) -> tf.Tensor:
    if mode == "cls":
        return hidden[:, 0]
    if mode == "max":
        return tf.reduce_max(hidden - tf.where(present, 0.0, _BELOW_ANY_TOKEN)[..., None], axis=1)
    counted = tf.cast(present, tf.float32)[..., None]
    # The rows that fill up a batch have no token.
    count = tf.maximum(tf.reduce_sum(counted, axis=1), 1.0)
    return tf.reduce_sum(hidden * counted, axis=1) / (count if mode == "mean" else tf.sqrt(count))


class ImageEncoder(Encoder):
    """What the frozen blocks give is cached, so training runs only the tuned ones."""

    def __init__(self, spec: EncoderSpec, files: Mapping[str, bytes]) -> None:
        self._model = model = image_model(files)
        backbone = _backbone(model.config, files[WEIGHTS], image_shape=(model.size, model.size, 3))
        ends = [layer.output for layer in backbone.layers if layer.name.endswith(("_pool", "_out"))]
        self._bottom = keras.Model(backbone.input, ends[-1 - spec.fine_tune])
        self.tuned_layers = [keras.Model(ends[-1 - spec.fine_tune], ends[-1])] if spec.fine_tune else []
        self.width = ends[-1].shape[-1]
        self.shape = list(self._bottom.output.shape[1:]) if spec.fine_tune else [self.width]
        self.embed_state, self.tuned_state = [each.value for each in self._bottom.weights], []

    def _embed(self, cells: tf.Tensor) -> tf.Tensor:
        from mlcore.data.columns.image.decoding import pixels_of

        def part(start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
            pixels = pixels_of(cells[start:end], self._model.size)
            hidden = self._bottom((pixels / 255 - self._model.mean) / self._model.std, training=False)
            return hidden if self.tuned_layers else self._pooled(hidden)

        return _in_parts(part, tf.size(cells), lambda _: _IMAGES_A_CALL, self.shape)

    def tuned(self, embedded: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self._pooled(self.tuned_layers[0](embedded, training=False))

    def _pooled(self, hidden: tf.Tensor) -> tf.Tensor:
        return tf.math.l2_normalize(tf.reduce_mean(hidden, axis=(1, 2)), axis=1)


def new_encoder(home: str, spec: EncoderSpec) -> Encoder:
    """With variables of its own, from the store of the pipeline at `home`."""
    name, files = stored_files(Workspace(locate(home)), spec.weights)
    # keras-hub 0.31 and 0.32 import these two from a place that Keras 3.16 has moved them out of.
    backend.get_keras_mask, backend.set_keras_mask = masking.get_keras_mask, masking.set_keras_mask
    try:
        with heavy_imports():
            import keras_hub  # noqa: F401
            import safetensors
    except ImportError as error:
        raise ConfigError(f"The encoder {name} needs keras-hub ({error}). {INSTALL}") from None
    try:
        return (TextEncoder if spec.type == "text" else ImageEncoder)(spec, files)
    except (ValueError, safetensors.SafetensorError) as error:
        raise ConfigError(
            f"The weights of the encoder {name} are damaged, or do not fit its config.json. Download it again. {error}"
        ) from None


shared_encoder = functools.lru_cache(maxsize=4)(new_encoder)
"""For uses that leave its variables as they are."""


def _arrays(weights: bytes) -> dict[str, np.ndarray]:
    import safetensors

    return {
        name: np.frombuffer(each["data"], _FLOATS[each["dtype"]]).astype(np.float32, copy=False).reshape(each["shape"])
        for name, each in safetensors.deserialize(weights)
        if each["dtype"] in _FLOATS
    }


def _backbone(config: Mapping[str, Any], weights: bytes, **options: Any) -> Any:
    """keras-hub sees only the checked settings and the arrays, so nothing in the model's files can name code to run."""
    import keras_hub
    import safetensors.numpy

    arrays = _arrays(weights)
    # It expects the names and the parts of the original checkpoints, which a model that was trained on may lack.
    if config.get("model_type") == "distilbert":
        arrays = {f"distilbert.{name.removeprefix('distilbert.')}": values for name, values in arrays.items()}
    elif width := config.get("hidden_size"):
        arrays["pooler.dense.weight"] = np.zeros((width, width), np.float32)
        arrays["pooler.dense.bias"] = np.zeros(width, np.float32)
    with tempfile.TemporaryDirectory(prefix="mlcore-") as folder:
        safetensors.numpy.save_file(arrays, Path(folder, WEIGHTS))
        Path(folder, "config.json").write_text(json.dumps(config))
        return keras_hub.models.Backbone.from_preset(folder, dtype="float32", **options)


def _in_parts(
    part: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    rows: tf.Tensor,
    size: Callable[[tf.Tensor], Any],
    shape: list[int],
) -> tf.Tensor:
    """`part` of each range of rows in turn, so that a request of any size takes little memory."""

    def step(start: tf.Tensor, results: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        end = tf.minimum(start + tf.maximum(size(start), 1), rows)
        return end, tf.tensor_scatter_nd_update(results, tf.range(start, end)[:, None], part(start, end))

    first = tf.constant(0), tf.zeros([rows, *shape])
    return tf.while_loop(lambda start, _: start < rows, step, first, parallel_iterations=1)[1]
