"""Boosted trees as a member of a forecast's blend. They correct the statistical baseline, from lags and known inputs.

Each step of each label is a row, so one forest serves the whole horizon, and what it learns at one step holds at all.
"""

from collections.abc import Mapping

import numpy as np

from mlcore.data.columns.declared import TARGET
from mlcore.features.transform.anchors import ANCHORS, SUMMARY, StatisticalForecast
from mlcore.features.transform.files import WEIGHT
from mlcore.learners.base import Fitted, Init, Learner, Work
from mlcore.learners.dataset import Arrays, Dataset
from mlcore.learners.trees.compiled import CompiledForest
from mlcore.learners.trees.forest import Forest
from mlcore.libraries import tf
from mlcore.records.training import Transformed
from mlcore.tasks.forecast import MOST_SPREADS, SQUARED_SPREADS

# No eval split stops the rounds: one period says little about their number, and it has the blend to weigh.
_ROUNDS = 128
_OPTIONS = {"learning_rate": 0.07, "min_data_in_leaf": 60, "feature_fraction": 0.6, "max_bin": 63}
_REPEATABLE = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbose": -1}
_OBJECTIVES: dict[str, dict[str, object]] = {
    "median": {"objective": "l1"},
    "mean": {"objective": "huber", "alpha": SQUARED_SPREADS},
}
_MOST_ROWS, _STEPS_OF_A_WINDOW = 80_000, 3
_ROWS_A_BATCH = 100_000
_MOST_COLUMNS_OF_AN_INPUT = 32


class LagTreesLearner(Learner):
    def fit(self, train: Dataset, valid: Dataset | None, init: Init | None, work: Work) -> Fitted:
        return self.fitted_at_once(train, work, lambda: (vars(self._boosted(train)), _ROUNDS))

    def restore(self, model: Fitted) -> "LagTrees":
        return LagTrees(Forest(**model.arrays), model.train.spec)

    def parts(self, train: Dataset) -> list[dict[str, object]]:
        return [{"layer": "trees", "type": "LightGBM", "parameters": None}]

    def _boosted(self, train: Dataset) -> Forest:
        import lightgbm

        seed, baseline = self.setup.tuned.train.seed, StatisticalForecast(0, train.label)
        random, cells, parts = np.random.default_rng(seed), int(np.prod(train.label.shape)), []
        # A window's steps are much alike, so few of each are drawn, and from many windows.
        steps_share = min(1, max(_STEPS_OF_A_WINDOW, _MOST_ROWS / train.rows) / cells)
        windows_share = _MOST_ROWS / (train.rows * cells * steps_share)
        for whole in train.batches(_ROWS_A_BATCH // cells + 1):
            drawn = random.random(len(whole[WEIGHT])) < windows_share
            batch = {name: values[drawn] for name, values in whole.items()}
            errors = (batch[TARGET] - batch["history_level"][:, None]) / batch["history_spread"][:, None]
            errors = (errors - baseline.scores(batch)).ravel().clip(-MOST_SPREADS, MOST_SPREADS)
            kept = np.isfinite(errors) & (random.random(len(errors)) < steps_share)
            parts.append((lag_matrix(batch, train.spec).numpy()[kept], errors[kept], batch[WEIGHT].repeat(cells)[kept]))
        matrix, errors, weights = map(np.concatenate, zip(*parts, strict=True))
        options = _OPTIONS | _REPEATABLE | _OBJECTIVES[train.label.point] | {"seed": seed}
        return Forest.of(
            [lightgbm.train(options, lightgbm.Dataset(matrix, errors, weight=weights), _ROUNDS).dump_model()]
        )


class LagTrees(StatisticalForecast):
    def __init__(self, forest: Forest, data: Transformed) -> None:
        super().__init__(0, data.label)
        self.state, self._data = CompiledForest(forest), data

    def scores(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        corrections = self.state(lag_matrix(tensors, self._data))
        return super().scores(tensors) + tf.reshape(corrections, (-1, *self._data.label.shape))


def lag_matrix(tensors: Mapping[str, tf.Tensor] | Arrays, data: Transformed) -> tf.Tensor:
    """[windows * horizon * labels, columns]. A tree cannot subtract, so lags are measured from the step's baseline."""
    windowing = data.rule.windowing
    assert windowing
    window, horizon, labels = windowing.input_window, windowing.horizon, len(windowing.labels)
    season = windowing.season if windowing.season < window else 1

    def lags(steps_back: np.ndarray | list[list[int]]) -> tf.Tensor:
        """Here and below as [windows, horizon or 1, labels or 1, columns]."""
        places = np.maximum(window - np.array(steps_back), 0)
        return tf.transpose(tf.gather(tensors["history"], places, axis=1), (0, 1, 3, 2))

    anchors = tf.reshape(tensors[ANCHORS], (-1, horizon, labels, tensors[ANCHORS].shape[-1] // labels))
    baseline, newest = anchors[..., :1], lags([[1, 2, 3, 4]])
    spans = (2, 4, 8, window // 2 + 1, window)
    means = tf.stack([tf.reduce_mean(tensors["history"][:, -steps:], 1, keepdims=True) for steps in spans], axis=-1)
    same_point = lags(season * np.array([1, 2]) - np.arange(horizon)[:, None] % season)
    parts = [each - baseline for each in (newest, means, same_point, anchors[..., 1:])]
    parts += [baseline, baseline[:, -1:] - baseline[:, :1]]
    parts += [newest[..., :2] - newest[..., 1:3], newest[..., :2] - lags([[season + 1, season + 2]])]
    summary = tf.concat([tensors[SUMMARY], tensors["history_variation"]], axis=1)
    parts.append(tf.transpose(tf.reshape(summary, (-1, 1, summary.shape[1] // labels, labels)), (0, 1, 3, 2)))
    parts.append(np.moveaxis(np.indices((horizon, labels), np.float32), 0, -1))
    for spec in data.tensors:
        if spec.kind in ("number", "id") and not spec.name.startswith("history"):
            # What is known ahead counts at its own step, and any other input by its newest value.
            steps = spec.shape[0] if spec.shape and spec.shape[0] in (window, window + horizon) else 1
            values = tf.reshape(tensors[spec.name], (-1, steps, 1, int(np.prod(spec.shape)) // steps))
            values = values[:, -horizon if steps > window else -1 :, :, :_MOST_COLUMNS_OF_AN_INPUT]
            parts.append(tf.cast(values, tf.float32))
    matrix = tf.concat([each + tf.zeros_like(baseline) for each in parts], axis=-1)
    return tf.reshape(matrix, (-1, matrix.shape[-1]))
