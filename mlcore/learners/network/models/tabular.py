"""The `network` architecture: embeddings and dense layers, for numbers, categories, timestamps, text and images."""

from mlcore.config import Pipeline
from mlcore.learners.network.models.heads import Head
from mlcore.learners.network.models.inputs import Dropout, ModelInputs
from mlcore.libraries import keras
from mlcore.records.model import LABEL, Defaults, Design
from mlcore.tasks import task_of

_AIDS = ("numbers_missing", "numbers_log")
"""Their weights start at zero, so that the flag of a number that is never missing in training has no effect."""


def defaults(config: Pipeline) -> Defaults:
    types = [feature.type for feature in config.features.values()]
    if config.has_encoders:
        # A step through an encoder is slow, and its layers need few.
        short = {"steps": 600, "max_batch_size": 32} if config.fine_tunes else {"steps": 1500}
        hidden_units = [256] if set(types) <= {"text", "image"} else [256, 64]
        return Defaults(
            hidden_units=hidden_units, dropout=0.5 if len(hidden_units) == 1 else 0.3, learning_rate=3e-3, **short
        )
    if types == ["text"]:
        return Defaults(hidden_units=[], dropout=0.3, learning_rate=1e-2)
    if set(types) == {"image"}:
        return Defaults(hidden_units=[], dropout=0.3, learning_rate=2e-3)
    return Defaults(hidden_units=[128, 64], dropout=0.3 if "text" in types else 0.1, learning_rate=3e-3)


def head(design: Design) -> Head:
    scaling = design.scaling.get(LABEL)
    return task_of(design.label.model_copy(update=scaling.model_dump()) if scaling else design.label)


def build(inputs: ModelInputs, design: Design) -> keras.Model:
    """Dense layers beside a linear path, which carries what is linear in the inputs past the dropout."""
    aids = [name for name, spec in inputs.specs.items() if name in _AIDS and spec.features]
    features = inputs.joined([name for name in inputs.specs if name not in aids])
    aid = inputs.joined(aids) if aids else None

    def layer(width: int, kernel: str, bias: keras.initializers.Initializer | str = "zeros") -> keras.KerasTensor:
        total = keras.layers.Dense(width, kernel_initializer=kernel, bias_initializer=bias)(features)
        if aid is not None:
            total += keras.layers.Dense(width, use_bias=False, kernel_initializer="zeros")(aid)
        return total

    start = keras.initializers.Constant(task_of(design.label).initial_bias)
    if not design.hidden_units:
        features = Dropout(design.dropout)(features)
        return keras.Model(inputs.inputs, layer(inputs.units, "glorot_uniform", start))
    hidden = keras.layers.ReLU()(layer(design.hidden_units[0], "glorot_uniform"))
    for width in design.hidden_units[1:]:
        hidden = keras.layers.Dense(width, activation="relu")(Dropout(design.dropout)(hidden))
    deep = keras.layers.Dense(inputs.units, use_bias=False)(Dropout(design.dropout)(hidden))
    return keras.Model(inputs.inputs, deep + layer(inputs.units, "zeros", start))
