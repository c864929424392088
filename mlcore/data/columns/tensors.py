"""What a column type does in TensorFlow: its serving input, its encoding by tf.Transform, and its embedding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.config.features import Feature
from mlcore.data.columns.declared import NULL_MARKER
from mlcore.libraries import tf
from mlcore.records.data import Windowing
from mlcore.records.model import Spelling, TensorSpec
from mlcore.storage import Location

Tensors = Mapping[str, tf.Tensor]
# What Arrow trims from a cell.
_SPACES = r"[\p{Z}\t-\r\x1c-\x1f\x85]+"


@dataclass(frozen=True)
class Encoding:
    """How some features of one type become a model's inputs. Beam's workers receive it pickled.

    Beam's cost grows with each analyser, so features are encoded together wherever they can be.
    """

    features: Mapping[str, Feature]
    attachments: Mapping[str, str]
    """The text of the files that the features' settings name."""
    prefix: str = ""
    """For the name of each output."""
    windowing: Windowing | None = None
    """Set where the inputs have a value at each step of a forecast's window, and so are [batch, steps]."""

    def parts(self) -> Sequence["Encoding"]:
        """The encodings that do the work, for a type that cannot take all its features together."""
        return [self]

    def outputs(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        """Its share of the `preprocessing_fn`. Outputs that start with an underscore are only for `describe`."""
        raise NotImplementedError

    def looked_up(self, table: pa.Table) -> dict[str, np.ndarray]:
        """More inputs of the model for these rows, which the transform graph does not compute."""
        return {}

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        """The model's inputs, given one row of outputs and the folder of the analysed graph."""
        raise NotImplementedError


class ColumnTensors(ABC):
    """The defaults suit a column of strings."""

    kind = "number"
    """Of the tensors that it embeds. They are described by a `TensorSpec` of this kind."""
    position = 2
    """Its encodings come before those of a higher position, and else in the order of the features. A network's weights
    depend on that order."""
    missing: Any = ""
    """A missing value in the transform graph. Its dtype is that of the graph's input."""
    missing_in_request: Any = ""
    """The same for the serving signatures."""
    takes_lists = False
    """Whether a request has one more dimension, of any length, which is padded with missing values."""
    has_known_values = False
    """Whether its values are categories, which a model either knows or does not."""
    has_stand_ins = False
    """Whether an export replaces a missing value by usual ones, where training had none that was missing."""

    @property
    @abstractmethod
    def encoding(self) -> type[Encoding]: ...

    def graph_values(self, values: pa.Array) -> pa.Array:
        """Parsed values as the transform graph takes them, with no nulls."""
        return values.cast(pa.large_binary()).fill_null(b"")

    def request_values(self, values: pa.Array) -> pa.Array:
        """Parsed values as the serving signatures take them."""
        return self.graph_values(values)

    def in_json(self, value: Any) -> Any:
        """A parsed value as the report's sample request holds it."""
        return value

    def from_request(self, values: tf.Tensor, spelling: Spelling) -> tf.Tensor:
        """Inside the export: a request's values, of any shape, as the transform graph takes them.

        It has to do to each value what the type's `ColumnValues.parse` does to a cell, or refuse it.
        """
        distinct, places = tf.unique(tf.reshape(values, [-1]))
        text = tf.strings.unicode_transcode(distinct, "UTF-8", "UTF-8")
        text = refusing(text, tf.not_equal(text, distinct), "Expected UTF-8 text")
        text = blanked(tf.strings.regex_replace(text, f"^{_SPACES}|{_SPACES}$", ""), [*spelling.missing, NULL_MARKER])
        parsed = tf.gather(self.from_text(text, spelling), places)
        return tf.ensure_shape(tf.reshape(parsed, tf.shape(values)), values.shape)

    def from_text(self, text: tf.Tensor, spelling: Spelling) -> tf.Tensor:
        """The rest of `from_request`, for a vector of trimmed strings in which the missing ones are empty."""
        return text

    def embedded(self, spec: TensorSpec, tensor: Any, table: Callable[[], Any]) -> Any:
        """Inside a Keras model: one input as floats. `table` gives the `Lookup` layer of its vocabulary."""
        return tensor


def blanked(text: tf.Tensor, markers: Sequence[str]) -> tf.Tensor:
    """The empty string in place of each marker."""
    return tf.where(tf.reduce_any(tf.equal(text[:, None], tf.constant(markers, tf.string)), axis=1), "", text)


def refusing(text: tf.Tensor, is_wrong: tf.Tensor, message: str) -> tf.Tensor:
    """The same vector, unless any of it is wrong. Then the request fails with the message and those values."""
    with tf.control_dependencies([tf.Assert(~tf.reduce_any(is_wrong), [message, tf.boolean_mask(text, is_wrong)])]):
        return tf.identity(text)


def describe_numbers(name: str, features: Sequence[str], sample: Mapping[str, np.ndarray]) -> TensorSpec:
    """For an output of floats, with its scaling if the outputs `_NAME_mean` and `_NAME_scale` show one."""
    scaling = {part: sample[f"_{name}_{part}"][0].tolist() for part in ("mean", "scale") if f"_{name}_{part}" in sample}
    return TensorSpec(name=name, kind="number", shape=sample[name].shape[1:], features=features, **scaling)
