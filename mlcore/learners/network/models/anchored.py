"""The network of `auto` for forecasts. It starts as the statistical baseline, and learns how to depart from that."""

import math
from typing import Any

from mlcore.config import Pipeline
from mlcore.environment import heavy_imports
from mlcore.features.transform.anchors import ANCHORS, SIZE, SUMMARY
from mlcore.learners.network.models.forecast import by_reach, joined, seasonal
from mlcore.learners.network.models.inputs import Dropout, ModelInputs
from mlcore.records.model import Defaults, Design
from mlcore.tasks.forecast import Forecast

with heavy_imports():
    import keras
    from keras import layers, ops

_MOST_STEPS_READ = 512
_PATCHES = 6
_CONTEXT_UNITS = 32
_DECODER_UNITS = 48
_PRIOR_HORIZONS = 3
_MOST_PENALTY = 0.05
_DEEP_SHARE, _LINEAR_SHARE = 0.2, 0.05
_USUAL_SIZE = 4


def defaults(config: Pipeline) -> Defaults:
    return Defaults(hidden_units=[128, 128], dropout=0.1, learning_rate=3e-3, steps=2000, max_batch_size=256)


def head(design: Design) -> Forecast:
    return Forecast(design.label, knows_zero=True)


def build(inputs: ModelInputs, design: Design) -> keras.Model:
    windowing = design.forecast
    assert windowing
    window, horizon, labels = windowing.input_window, windowing.horizon, len(windowing.labels)
    own = ["history_variation", SUMMARY, SIZE]
    (history, *past), known, static = by_reach(inputs, windowing, but=[ANCHORS, *own])
    anchors, size = inputs.inputs[ANCHORS], inputs.inputs[SIZE] / _USUAL_SIZE
    baseline = anchors[..., :: anchors.shape[-1] // labels]
    # Windows overlap, so the evidence is in separate horizons. Like a prior, the penalty keeps the model near the
    # baseline until there is data to overrule it. The labels' own history needs less of that than other inputs do.
    penalty = min(_PRIOR_HORIZONS * horizon / design.examples, _MOST_PENALTY)
    firm, light, least = (
        {"kernel_regularizer": keras.regularizers.L2(penalty * share)} for share in (1, _DEEP_SHARE, _LINEAR_SHARE)
    )
    from_zero = {"kernel_initializer": "zeros", **least}

    def over_time(steps: Any) -> Any:
        return ops.transpose(layers.Dense(horizon, **from_zero)(ops.transpose(steps, (0, 2, 1))), (0, 2, 1))

    linear = baseline + layers.Dense(labels, use_bias=False, **from_zero)(anchors)
    history_alone = history
    if known:
        # An input may add to a series or multiply it. What it did to the history has misled the baseline.
        added, multiplied = ops.split(layers.Dense(2 * labels, use_bias=False, **from_zero)(joined(known)), 2, axis=2)
        effects = added + multiplied * size[:, None]
        effects -= ops.mean(effects[:, :window], axis=1, keepdims=True)
        linear += effects[:, window:] + over_time(effects[:, :window])
        history_alone = history - effects[:, :window]
    linear += over_time(history_alone)

    summary = [inputs.inputs["history_variation"], inputs.inputs[SUMMARY]]
    deep = joined([*(layers.Flatten()(each) for each in (history_alone[:, -_MOST_STEPS_READ:], baseline)), *summary])
    for width in design.hidden_units:
        deep = layers.Dense(width, activation="relu", **light)(deep)
    width = inputs.units // horizon
    direct = layers.Reshape((horizon, width))(layers.Dense(inputs.units, kernel_initializer="zeros", **light)(deep))

    steps = joined([history, *past, *(each[:, :window] for each in known)])
    patch = math.ceil(window / _PATCHES)
    patches = layers.Reshape((window // patch, patch, -1))(steps[:, window % patch :])
    context = joined([layers.Flatten()(ops.mean(patches, axis=2)), steps[:, -1], *static, *summary])
    context = Dropout(design.dropout)(layers.Dense(_CONTEXT_UNITS, activation="relu", **firm)(context))
    ahead = [linear + direct[..., :labels], anchors, *seasonal(history, windowing)]
    if known:
        ahead += [joined(known)[:, window:], *seasonal(effects[:, :window], windowing), effects[:, window:]]
    hidden = layers.EinsumDense("bsi,io->bso", (horizon, _DECODER_UNITS), bias_axes="so", **firm)(joined(ahead))
    hidden = layers.ReLU()(hidden + ops.expand_dims(layers.Dense(_DECODER_UNITS, use_bias=False, **firm)(context), 1))
    correction = layers.Dense(width, kernel_initializer="zeros", **firm)(hidden)
    return keras.Model(inputs.inputs, ops.pad(linear, [(0, 0), (0, 0), (0, width - labels)]) + direct + correction)
