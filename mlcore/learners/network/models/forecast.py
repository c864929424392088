"""The `gru` and `lstm` architectures: a recurrent reading of the window, and a small network for each step ahead."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from mlcore.config import Pipeline
from mlcore.environment import heavy_imports
from mlcore.learners.network.models.inputs import Dropout, ModelInputs
from mlcore.records.data import Windowing
from mlcore.records.model import Defaults, Design
from mlcore.tasks import Task, task_of

with heavy_imports():
    import keras
    from keras import layers, ops


# A recurrent step costs far more than its arithmetic, so a longer window is read several steps at a time.
_MOST_RECURRENT_STEPS = 8
_DECODER_UNITS = 64
_PRIOR_HORIZONS = 8
_MOST_PENALTY = 0.05
_LINEAR_PENALTY_SHARE = 0.02


def defaults(config: Pipeline) -> Defaults:
    return Defaults(hidden_units=[32], dropout=0.1, learning_rate=3e-3, steps=1500, max_batch_size=128)


def head(design: Design) -> Task:
    return task_of(design.label)


def build(inputs: ModelInputs, design: Design) -> keras.Model:
    """A linear map from each label's history to its horizon, corrected by the network."""
    windowing = design.forecast
    assert windowing
    window, horizon = windowing.input_window, windowing.horizon
    past, known, static = by_reach(inputs, windowing)
    history = past[0]
    penalty = _penalty(design.examples / horizon)
    small = {"kernel_regularizer": keras.regularizers.L2(penalty)}

    steps = joined([*past, *(each[:, :window] for each in known)])
    context = joined([*_recurrent(steps, design, penalty), steps[:, -1], *static])
    context = Dropout(design.dropout)(context)
    lightly = keras.regularizers.L2(penalty * _LINEAR_PENALTY_SHARE)
    over_time = layers.Dense(horizon, kernel_initializer="zeros", kernel_regularizer=lightly)
    before = after = 0.0
    if known:
        # What the known inputs add is taken out of the history and put back ahead, or a Friday would be carried into
        # the Saturday. Like the history, it is measured from the mean of the last season.
        effect = layers.Dense(history.shape[-1], use_bias=False, kernel_initializer="zeros", kernel_regularizer=lightly)
        effects = effect(joined(known))
        effects -= ops.mean(effects[:, max(window - windowing.season, 0) : window], axis=1, keepdims=True)
        before, after = effects[:, :window], effects[:, window:]
    linear = ops.transpose(over_time(ops.transpose(history - before, (0, 2, 1))), (0, 2, 1)) + after

    ahead = joined([linear, *seasonal(history, windowing), *(each[:, window:] for each in known)])
    hidden = layers.EinsumDense("bsi,io->bso", (horizon, _DECODER_UNITS), bias_axes="so", **small)(ahead)
    hidden = layers.ReLU()(hidden + ops.expand_dims(layers.Dense(_DECODER_UNITS, use_bias=False, **small)(context), 1))
    hidden = layers.Dense(_DECODER_UNITS // 2, activation="relu", **small)(hidden)
    correction = layers.Dense(history.shape[-1], kernel_initializer="zeros", **small)(hidden)
    distances = inputs.units // horizon - history.shape[-1]
    quantiles = [layers.Dense(distances, kernel_initializer="zeros")(hidden)] if distances else []
    return keras.Model(inputs.inputs, joined([linear + correction, *quantiles]))


def _penalty(horizons: float) -> float:
    """The weight of the L2 penalty, given how many separate horizons the training windows amount to.

    Windows overlap, so there is far less evidence than there are examples, and a network soon learns a short history
    by heart. Like a prior, the penalty keeps the model near its linear path until there is data to overrule it.
    """
    return min(_PRIOR_HORIZONS / horizons, _MOST_PENALTY)


def by_reach(
    inputs: ModelInputs, windowing: Windowing, but: Collection[str] = ()
) -> tuple[list[Any], list[Any], list[Any]]:
    """The inputs as floats: those over the history, the labels first; those over the horizon too; and the rest."""
    by_steps: dict[int, list[Any]] = {windowing.input_window: [], windowing.input_window + windowing.horizon: []}
    static = []
    for name, spec in inputs.specs.items():
        if name in but or (spec.features and name.endswith("_missing")):
            continue
        values = inputs.embedded(name)
        if spec.features and (flags := inputs.inputs.get(f"{name}_missing")) is not None:
            # Starting at zero, the flag of a number that is never missing in training has no effect in serving.
            values += layers.Dense(values.shape[-1], use_bias=False, kernel_initializer="zeros")(flags)
        # The user's preprocessing_fn may return [batch, steps], with no dimension for the columns.
        if spec.shape[0] in by_steps and (len(spec.shape) > 1 or not spec.features):
            by_steps[spec.shape[0]].append(layers.Reshape((spec.shape[0], -1))(values))
        else:
            static.append(layers.Flatten()(values))
    past, known = by_steps.values()
    return past, known, static


def _recurrent(steps: Any, design: Design, penalty: float) -> list[Any]:
    """The last state of the recurrent layers, if there are any."""
    if not design.hidden_units:
        return []
    patch = math.ceil(steps.shape[1] / _MOST_RECURRENT_STEPS)
    padded = layers.ZeroPadding1D((-steps.shape[1] % patch, 0))(steps)
    state = layers.Reshape((padded.shape[1] // patch, -1))(padded)
    kind = layers.LSTM if design.type == "lstm" else layers.GRU
    small = dict.fromkeys(["kernel_regularizer", "recurrent_regularizer"], keras.regularizers.L2(penalty))
    for depth, width in enumerate(design.hidden_units, 1):
        state = kind(width, unroll=True, return_sequences=depth < len(design.hidden_units), **small)(state)
    return [state]


def seasonal(history: Any, windowing: Windowing) -> list[Any]:
    """For each step ahead, the history at the same point of the season: the newest, the oldest and the mean."""
    window, season = windowing.input_window, windowing.season
    if season > window:
        return []
    seasons = layers.Reshape((window // season, season, -1))(history[:, window % season :])
    same_point = np.arange(windowing.horizon) % season
    return [ops.take(each, same_point, axis=1) for each in (seasons[:, -1], seasons[:, 0], ops.mean(seasons, axis=1))]


def joined(parts: list[Any]) -> Any:
    return layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
