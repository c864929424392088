"""What tf.Transform runs, and mlcore's own `preprocessing_fn` for a table of features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.config.features import Feature
from mlcore.data.columns import tensors_of
from mlcore.data.columns.tensors import Encoding
from mlcore.libraries import tf
from mlcore.records.data import Windowing
from mlcore.records.model import InputSpec, TensorSpec
from mlcore.storage import Location


class Encoder(Protocol):
    """Beam's workers receive it pickled."""

    @property
    def inputs(self) -> list[InputSpec]:
        """What the graph takes. The exported model takes those of them that are features."""

    def preprocessing_fn(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Outputs that start with an underscore are for `describe`, and do not reach the network."""

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        """The network's inputs, given some outputs and the graph's folder. Ids of an unknown range get no size."""


def inputs_of(config: Pipeline) -> list[InputSpec]:
    features = {**(config.label_inputs or {}), **config.features}
    if config.forecast:
        features = dict.fromkeys(config.label, Feature(type="number")) | features
    steps = config.forecast.shape_of if config.forecast else lambda _: []
    return [
        InputSpec(name=name, type=each.type, shape=[*steps(name), *(each.shape or [])])
        for name, each in features.items()
    ]


@dataclass(frozen=True)
class TableEncoder:
    """Each feature as its type encodes it."""

    inputs: list[InputSpec]
    encodings: list[Encoding]

    @classmethod
    def of(
        cls,
        config: Pipeline,
        attachments: Mapping[str, str],
        inputs: list[InputSpec] | None = None,
        prefix: str = "",
        windowing: Windowing | None = None,
    ) -> "TableEncoder":
        """For all the features, or for those of a forecast's `inputs` that cover the same steps."""
        inputs = inputs_of(config) if inputs is None else inputs
        names, placed = [each.name for each in inputs], {}
        for kind in dict.fromkeys(each.type for each in inputs):
            features = {each.name: config.features[each.name] for each in inputs if each.type == kind}
            tensors = tensors_of(kind)
            for part in tensors.encoding(features, attachments, prefix, windowing).parts():
                placed[tensors.position, names.index(next(iter(part.features)))] = part
        return cls(inputs, [placed[place] for place in sorted(placed)])

    def preprocessing_fn(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return {name: tensor for each in self.encodings for name, tensor in each.outputs(inputs).items()}

    def looked_up(self, table: pa.Table) -> dict[str, np.ndarray]:
        return {name: values for each in self.encodings for name, values in each.looked_up(table).items()}

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        return [spec for each in self.encodings for spec in each.describe(sample, graph)]
