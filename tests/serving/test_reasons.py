"""The estimate of Shapley values, on models whose effects are known. `test_scored_days.py` explains a served blend."""

from types import SimpleNamespace

import lightgbm
import numpy as np
import pyarrow as pa
import pytest

from mlcore.records.model import LabelSpec
from mlcore.serving.reasons import Explainer, reason_types

BINARY = LabelSpec(task="binary", names=["y"], classes=["0", "1"])
NUMBER = LabelSpec(task="regression", names=["y"])


def explained(function, matrix, label=NUMBER, features=None):
    """The explainer, the rows, and their outputs. `function` takes a matrix."""
    rows = pa.table({f"x{index}": column for index, column in enumerate(matrix.T)})

    def outputs(table):
        return function(np.column_stack([column.to_numpy() for column in table.columns]))

    model = SimpleNamespace(spec=SimpleNamespace(label=label), outputs=outputs)
    feature_of = dict(zip(rows.column_names, features or rows.column_names, strict=True))
    return Explainer(model, feature_of, rows), rows, function(matrix)


def test_the_effects_of_trees_agree_with_lightgbms_own():
    random = np.random.default_rng(0)
    matrix = np.column_stack([random.normal(size=(4000, 5)), random.integers(6, size=4000)])
    a, b, c, d, _, kind = matrix.T
    labels = 1.5 * a - np.abs(b) + 0.8 * c * d + np.cos(2 * kind) + random.logistic(size=4000) > 0
    matrix[::9, 0] = np.nan
    options = {"objective": "binary", "learning_rate": 0.05, "verbose": -1, "num_threads": 1, "num_leaves": 15}
    booster = lightgbm.train(options, lightgbm.Dataset(matrix, labels, categorical_feature=[5]), 100)

    def probabilities(rows):
        positive = booster.predict(rows, num_threads=1)
        return np.column_stack([1 - positive, positive])

    explainer, rows, outputs = explained(probabilities, matrix, BINARY)
    effects, base = explainer.effects(rows[:500], outputs[:500])
    exact = booster.predict(matrix[:500], pred_contrib=True, num_threads=1)
    assert effects.sum(axis=1) + base == pytest.approx(exact.sum(axis=1))
    assert base == pytest.approx(exact[:, -1], abs=0.05)
    # The effects are estimates. Exact ones would differ too, since LightGBM weighs by its leaves and not by rows.
    assert np.linalg.norm(effects - exact[:, :-1]) < 0.15 * np.linalg.norm(exact[:, :-1])
    assert np.mean(abs(effects).argmax(axis=1) == abs(exact[:, :-1]).argmax(axis=1)) > 0.9


def test_columns_of_one_feature_count_as_one_and_a_sum_of_terms_is_explained_exactly():
    matrix = np.random.default_rng(0).normal(size=(300, 4))
    names = ["spend", "spend", "age", "unused"]
    explainer, rows, outputs = explained(lambda x: x[:, 0] * x[:, 1] + x[:, 2] ** 2, matrix, features=names)
    terms = np.column_stack([matrix[:, 0] * matrix[:, 1], matrix[:, 2] ** 2, np.zeros(300)])
    assert explainer.effects(rows, outputs)[0] == pytest.approx(terms - terms.mean(axis=0), abs=1e-9)

    reasons = pa.table(explainer.columns(rows[:1], outputs[:1], 4), pa.schema(reason_types(4).items()).names)
    [row] = reasons.to_pylist()
    assert ({row["reason_1"], row["reason_2"]}, row["reason_3"], row["reason_4"]) == ({"spend", "age"}, "unused", None)
    assert abs(row["reason_1_effect"]) > abs(row["reason_2_effect"])


def test_the_reasons_of_several_classes_are_those_of_the_predicted_one():
    matrix = np.random.default_rng(0).normal(size=(300, 3))
    label = LabelSpec(task="multiclass", names=["y"], classes=["a", "b", "c"])
    explainer, rows, outputs = explained(lambda x: np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), matrix, label)
    effects, base = explainer.effects(rows, outputs)
    assert 1 / (1 + np.exp(-effects.sum(axis=1) - base)) == pytest.approx(outputs.max(axis=1))
    assert np.mean(effects[np.arange(300), matrix.argmax(axis=1)] > 0) > 0.8


def test_a_single_feature_has_the_whole_effect():
    matrix = np.arange(5.0)[:, None]
    explainer, rows, outputs = explained(lambda x: 2 * x[:, 0], matrix)
    effects, base = explainer.effects(rows, outputs)
    assert (effects.ravel().tolist(), base.tolist()) == ([-4, -2, 0, 2, 4], [4] * 5)
