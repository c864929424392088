"""The user's `preprocessing_fn`, as what tf.Transform runs. It may read the label, which no feature may depend on."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlcore.config import Pipeline
from mlcore.config.features import MAX_VOCABULARY
from mlcore.data.columns.declared import TARGET, columns_of
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.ingest.splits import Splits
from mlcore.errors import UserCodeError
from mlcore.features.transform.encoders import inputs_of
from mlcore.libraries import tf
from mlcore.records.model import InputSpec, LabelSpec, TensorSpec
from mlcore.runs.usercode import UserCode
from mlcore.storage import Location
from mlcore.tasks import task_class

log = logging.getLogger(__name__)


class _Inputs(dict[str, tf.Tensor]):
    """The label is there for code that asks for it by name, and not for a loop over all the inputs."""

    def __init__(self, listed: Mapping[str, tf.Tensor], label: Callable[[str], tf.Tensor]) -> None:
        super().__init__(listed)
        self._label = label

    def __missing__(self, name: str) -> tf.Tensor:
        return self._label(name)

    def pop(self, name: str, *default: Any) -> Any:
        return super().pop(name, *default) if name in self or default else self[name]

    def copy(self) -> "_Inputs":
        return _Inputs(self, self._label)


@dataclass(frozen=True)
class UserEncoder:
    """The user's `preprocessing_fn`. Its float outputs are numbers and its integer outputs are ids."""

    config: Pipeline
    code: UserCode
    numbered: bool = False
    """Whether the classes are whole numbers, which TFX gives to a module as integers."""
    _warned: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, code: UserCode, splits: Splits) -> "UserEncoder":
        config = splits.config
        if not config.classifies or config.derives_label:
            return cls(config, code)
        shard = next(shard for each in splits.partitions for shard in each.shards if shard.rows)
        classes = read_shards([(splits.home / shard.path).url])[config.label[0]].unique().to_pylist()
        return cls(config, code, LabelSpec(task=config.task, names=config.label, classes=classes).numbered)

    @property
    def inputs(self) -> list[InputSpec]:
        kind = task_class(self.config.task).label_type(self.config)
        return [*inputs_of(self.config), *(InputSpec(name=name, type=kind) for name in self._unlisted)]

    @property
    def _unlisted(self) -> list[str]:
        """The labels that are columns of single values. A forecast's is an input, of which it sees only the past."""
        labels = [each.name for each in columns_of(self.config) if each.role == "label" and each.type != "tags"]
        return [] if self.config.forecast else labels

    def preprocessing_fn(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        given = {name: self._as_given(inputs[name]) for name in self._unlisted}
        listed = {name: each for name, each in inputs.items() if name not in given}
        returned = self.code.function("preprocessing_fn")(_Inputs(listed, given.__getitem__))
        if not isinstance(returned, Mapping) or not all(isinstance(each, tf.Tensor) for each in returned.values()):
            raise self._refusal("must return a dict of dense tensors. Convert sparse and ragged ones")
        labels = self.config.label if self.config.derives_label else []
        if absent := [name for name in labels if name not in returned]:
            raise self._refusal(f"returned no {absent[0]!r}. Return the label under that name, or remove label_inputs")
        outputs = {
            name: self._network_input(name, each)
            for name, each in returned.items()
            if name not in labels and self._is_feature(name, each, inputs, given)
        }
        if not outputs:
            raise self._refusal("returned no features. Return at least one")
        return outputs | ({TARGET: self._target([returned[name] for name in labels])} if labels else {})

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        return [
            TensorSpec(name=name, kind="id", shape=each.shape[1:], vocabulary=name, reserved=1)
            if each.dtype.kind == "i"
            else TensorSpec(name=name, kind="number", shape=each.shape[1:])
            for name, each in sorted(sample.items())
            if name != TARGET
        ]

    def _as_given(self, label: tf.Tensor) -> tf.Tensor:
        if not self.numbered:
            return label
        is_whole = tf.strings.regex_full_match(label, r"-?\d{1,18}")
        return tf.strings.to_number(tf.where(is_whole, label, "-1"), tf.int64)

    def _is_feature(
        self, name: str, tensor: tf.Tensor, inputs: Mapping[str, tf.Tensor], labels: Mapping[str, tf.Tensor]
    ) -> bool:
        """False for a label that is handed back, changed or not. Raises if one is mixed into a feature."""
        unserved = set() if self.config.forecast else inputs.keys() - self.config.features.keys()
        sources = _sources_of(tensor, inputs) if unserved else set()
        if not sources & unserved:
            return True
        source = min(sources & unserved)
        if sources - unserved and name.removesuffix("_xf") not in self.config.label:
            raise self._refusal(
                f"computes {name!r} from {source!r}, which is not known when the model is served. "
                "Use it only for the label, or inside an analyser"
            )
        if tensor is not labels.get(source, inputs[source]) and name not in self._warned:
            self._warned.add(name)
            log.warning(
                "transform: preprocessing_fn makes %r from %r, so it is no feature, and is left out. A model learns a "
                "changed label only if that is returned by the label's name, with its column under label_inputs.",
                *(name, source),
            )
        return False

    def _network_input(self, name: str, tensor: tf.Tensor) -> tf.Tensor:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
            raise self._refusal(f"returned {name!r}. Name outputs with letters, digits and underscores")
        if tensor.dtype == tf.string or tensor.shape.rank is None or not tensor.shape[1:].is_fully_defined():
            raise self._refusal(f"returned {name!r} as {tensor}. Return numbers or ids of a fixed shape")
        tensor = tf.expand_dims(tensor, 1) if tensor.shape.rank == 1 else tensor
        if tensor.dtype.is_integer:
            # Id 0 is the unknown one, which tf.Transform calls -1.
            return tf.clip_by_value(tf.cast(tensor, tf.int64) + 1, 0, MAX_VOCABULARY + 1)
        numbers = tf.cast(tensor, tf.float32)
        return tf.where(tf.math.is_finite(numbers), numbers, 0.0)

    def _target(self, labels: list[tf.Tensor]) -> tf.Tensor:
        columns = [tf.reshape(each, [-1]) for each in labels]
        if not self.config.classifies:
            return tf.stack([tf.cast(each, tf.float32) for each in columns], axis=1)
        (label,) = columns
        if label.dtype == tf.string:
            return label
        text = tf.strings.as_string(tf.cast(label, tf.int64))
        return tf.where(tf.math.is_finite(label), text, "") if label.dtype.is_floating else text

    def _refusal(self, problem: str) -> UserCodeError:
        return UserCodeError(f"preprocessing_fn in {self.code.reference} {problem}.")


def _sources_of(tensor: tf.Tensor, inputs: Mapping[str, tf.Tensor]) -> set[str]:
    """The inputs whose values flow into the tensor. What an analyser found is a constant, and so has none."""
    seen, waiting = {tensor.name}, [tensor]
    while waiting:
        fresh = [each for each in waiting.pop().op.inputs if each.name not in seen]
        seen.update(each.name for each in fresh)
        waiting += fresh
    return {name for name, each in inputs.items() if each.name in seen}
