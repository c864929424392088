"""How columns become the arguments of a model's signature, and what a `run_fn`'s output means."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf


class Signature(ABC):
    """A subclass says how to read its kind of column. A call changes nothing, so threads may share an instance."""

    def __init__(self, loaded: Any, spec: Mapping[str, Any]) -> None:
        """`loaded` is what `tf.saved_model.load` returned, and `spec` holds the fields of a `ModelSpec`."""
        self._loaded, self._spec, self._user_call = loaded, spec, spec.get("call")
        self.function = loaded.signatures[spec["signature"]]
        self._wanted: dict[str, tf.TensorSpec] = self.function.structured_input_signature[1]
        self._columns = {each.get("argument") or each["name"]: each["name"] for each in spec["inputs"]}
        # Only a forecast is shaped as [horizon, labels].
        self._has_windows = len(spec["label"]["shape"]) == 2

    @abstractmethod
    def _tensor(self, name: str, column: Any, dtype: tf.DType) -> tf.Tensor:
        """One input, with a row for each of the column's."""

    @abstractmethod
    def _examples(self, columns: Mapping[str, Any], types: Mapping[str, str]) -> list[bytes]:
        """The rows as serialized tf.Examples."""

    @abstractmethod
    def _without_gaps(self, windows: Any) -> Any:
        """A forecast's input, with each step taken from where `gap_sources` says."""

    def _arguments(self, columns: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        call, has_windows = self._user_call, self._has_windows
        if call and has_windows:
            columns = {name: self._without_gaps(column) for name, column in columns.items()}
        if call is None or call["takes"] == "tensors":
            tensors = {
                key: self._tensor(name, columns[name], self._wanted[key].dtype) for key, name in self._columns.items()
            }
        elif call["takes"] == "examples":
            tensors = dict.fromkeys(self._wanted, tf.constant(self._examples(columns, call["types"]), tf.string))
        else:
            ((key, wanted),) = self._wanted.items()
            parts = [self._tensor(name, columns[name], wanted.dtype) for name in self._columns.values()]
            rows = [each[:, None] if each.shape.rank == 1 else each for each in parts]
            tensors = {key: tf.stack(parts, axis=-1) if has_windows else tf.concat(rows, axis=1)}
        return {key: _shaped(tensor, self._wanted[key]) for key, tensor in tensors.items()} if call else tensors

    def _user_values(self, returned: np.ndarray) -> np.ndarray:
        """From a `run_fn`'s bare [rows, numbers]: class probabilities in the label's order, or values in its shape."""
        assert self._user_call
        label, is_single = self._spec["label"], returned.shape[1] == 1
        if not label["classes"]:
            return returned.reshape(len(returned), *label["shape"])
        if self._user_call["logits"]:
            returned = (tf.sigmoid(returned) if is_single else tf.nn.softmax(returned)).numpy()
        return (np.hstack([1 - returned, returned]) if is_single else returned)[:, self._user_call["columns"]]


def gap_sources(is_known: np.ndarray) -> np.ndarray:
    """For [windows, steps]: the flat index of each step's own value, else of the one before it, else of the first.

    A `run_fn` trained on windows of consecutive rows, so it has never met a step that has no value.
    """
    windows, steps = is_known.shape
    latest = np.maximum.accumulate(np.where(is_known, np.arange(steps), 0), axis=1)
    return np.asarray(np.maximum(latest, is_known.argmax(axis=1)[:, None]) + np.arange(windows)[:, None] * steps)


def _shaped(tensor: tf.Tensor, wanted: tf.TensorSpec) -> tf.Tensor:
    """The same values in the shape that the signature declares, such as [batch, 1] for [batch]."""
    if wanted.shape.is_compatible_with(tensor.shape) or wanted.shape.as_list()[1:].count(None) > 1:
        return tensor
    return tf.reshape(tensor, [len(tensor), *(-1 if size is None else size for size in wanted.shape[1:])])
