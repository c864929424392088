"""Images as squares of pixels, which a small convolutional network reads."""

import base64
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mlcore.data.columns.image.decoding import pixels_of, thumbnails
from mlcore.data.columns.tensors import ColumnTensors, Encoding, Tensors
from mlcore.libraries import tf
from mlcore.records.model import Spelling, TensorSpec
from mlcore.storage import Location

_IMAGE_SIZE = 64
_FIRST_FILTERS, _MOST_FILTERS = 16, 64
_LAST_GRID = 4
_VECTOR_SIZE = 64
_SIZE_IN_A_SAMPLE = 12


class Images(Encoding):
    """For each image, a tensor of [batch, size, size, 3]."""

    def outputs(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        return {
            tensor: pixels_of(inputs[name], self.features[name].image_size or _IMAGE_SIZE)
            for tensor, name in self._names.items()
        }

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        return [
            TensorSpec(name=tensor, kind="pixels", shape=sample[tensor].shape[1:], features=[name])
            for tensor, name in self._names.items()
        ]

    @property
    def _names(self) -> dict[str, str]:
        return {f"{self.prefix}image_{index}": name for index, name in enumerate(self.features)}


class ImageTensors(ColumnTensors):
    kind = "pixels"
    encoding = Images

    def in_json(self, value: Any) -> Any:
        """Tiny, so that the request fits on a command line."""
        png = tf.io.encode_png(tf.cast(pixels_of(tf.constant([value]), _SIZE_IN_A_SAMPLE)[0], tf.uint8))
        return {"b64": base64.b64encode(png.numpy()).decode()}

    def from_request(self, values: tf.Tensor, spelling: Spelling) -> tf.Tensor:
        return tf.ensure_shape(tf.reshape(thumbnails(tf.reshape(values, [-1])), tf.shape(values)), values.shape)

    def embedded(self, spec: TensorSpec, tensor: Any, table: Callable[[], Any]) -> Any:
        """Convolutions halve the image down to a coarse grid, which still tells where things are."""
        from keras import layers

        def convolved(hidden: Any, filters: int, strides: int) -> Any:
            return layers.Conv2D(filters, 3, strides, "same", activation="relu", kernel_initializer="he_normal")(hidden)

        filters = _FIRST_FILTERS
        hidden = convolved(layers.Rescaling(1 / 127.5, -1)(tensor), filters, 2 if spec.shape[0] > 16 else 1)
        while hidden.shape[1] > _LAST_GRID:
            filters = min(2 * filters, _MOST_FILTERS)
            hidden = convolved(hidden, filters, 2)
        return layers.LayerNormalization()(layers.Dense(_VECTOR_SIZE)(layers.Flatten()(hidden)))
