"""A regression's quantiles and losses."""

from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from sklearn import metrics

from mlcore.config import Pipeline
from mlcore.data.columns.declared import TARGET
from mlcore.errors import DataError
from mlcore.evaluation.metrics import compute_metrics
from mlcore.features.transform.files import WEIGHT
from mlcore.serving.export.bands import fit_band_factors, served_quantiles
from mlcore.tasks.regression import Regression
from mlcore.tasks.scored import Scored
from tests.pipelines import LAST_DAY, SETTINGS, sales
from tests.tasks.nights import Night

pytestmark = pytest.mark.usefixtures("models_loaded_once")

REFERENCES = {
    "squared": metrics.mean_squared_error,
    "absolute": metrics.mean_absolute_error,
    "poisson": metrics.mean_poisson_deviance,
    "tweedie": lambda *values: metrics.mean_tweedie_deviance(*values, power=1.5),
}


def task_for(labels, **settings):
    config = Pipeline(**SETTINGS | {"task": "regression", "label": list(labels)} | settings)
    column = pa.chunked_array([Regression.target_column(config, pa.table(labels))])
    task = Regression(Regression.label_spec(config, [Regression.tally(config, column, np.ones(len(column)))]))
    return task, task.targets(column)


def boosted(task, x, targets):
    """The raw scores of trees that were fitted as the task asks."""
    options = {"verbose": -1, "num_threads": 1, "num_leaves": 2, "learning_rate": 0.3}
    boosters = (
        lightgbm.train(options | task.tree_objective(index), lightgbm.Dataset(x[:, None], column), 60)
        for index, column in enumerate(task.tree_targets(targets).T)
    )
    return tf.constant(np.stack([each.predict(x[:, None], raw_score=True) for each in boosters], axis=1), tf.float32)


def spending(rows=4000):
    """Two kinds of customer, of which the first mostly spends nothing."""
    random = np.random.default_rng(0)
    kind = random.integers(2, size=rows)
    return kind, random.exponential(20 + 80 * kind) * (random.random(rows) < 0.4 + 0.6 * kind)


@pytest.mark.parametrize("loss", REFERENCES)
def test_trees_networks_and_blends_agree_with_scikit_learn_on_a_loss(loss):
    kind, spent = spending()
    task, targets = task_for({"y": spent}, train={"loss": loss})
    raw, best = boosted(task, kind, targets), np.median if loss == "absolute" else np.mean
    scored = Scored(task.label, targets, task.outputs(raw).numpy())
    assert scored.outputs == pytest.approx(np.array([best(spent[kind == each]) for each in (0, 1)])[kind], abs=0.5)
    assert task.main_metric == ("mae" if loss == "absolute" else "rmse")

    unit = spent.std() if loss in ("squared", "absolute") else spent.mean()
    expected = pytest.approx(REFERENCES[loss](spent / unit, scored.outputs / unit), rel=1e-3)
    assert task.losses(raw, tf.constant(targets, tf.float32)).numpy().mean() == expected
    assert task.blend_losses(scored, task.blend_terms(scored)).mean() == expected


@pytest.mark.parametrize(("values", "why"), [([3, -2, 1], "goes down to -2"), ([0, 0], "is always 0")])
def test_a_loss_for_counts_refuses_other_labels(values, why):
    with pytest.raises(DataError, match=f"`train.loss: poisson` is for .* 'y' {why}"):
        task_for({"y": np.array(values, float)}, train={"loss": "poisson"})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "binary", "quantiles": [0.9]}, "quantiles: only a regression task"),
        ({"task": "binary", "train": {"loss": "poisson"}}, "train.loss: only a regression task"),
        ({"quantiles": [0.9, 0.1]}, "in rising order"),
        ({"quantiles": [0.9], "split": {"eval": 0}}, "calibrated on the eval split"),
        ({"quantiles": [0.9], "model": {"student": True}}, "no quantiles"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Pipeline(**SETTINGS | {"task": "regression"} | settings)


@pytest.mark.parametrize("seed", range(10))
def test_the_pinball_loss_is_scikit_learns(seed):
    random = np.random.default_rng(seed)
    rows, levels = random.integers(2, 60), sorted(random.uniform(0.01, 0.99, 3))
    task, targets = task_for({"y": random.normal(size=rows)}, quantiles=levels)
    weights, quantiles = random.random(rows), np.sort(random.normal(size=(rows, 3)))
    found = compute_metrics(Scored(task.label, targets, quantiles[:, 1], weights, quantiles=quantiles))
    pairs = zip(quantiles.T, levels, strict=True)
    losses = [metrics.mean_pinball_loss(targets, each, alpha=level, sample_weight=weights) for each, level in pairs]
    inside = (quantiles[:, 0] <= targets) & (targets <= quantiles[:, 2])
    assert (found["quantile_loss"], found["coverage"]) == pytest.approx(
        (np.mean(losses), np.average(inside, weights=weights))
    )


def test_each_label_gets_its_own_calibrated_columns_also_where_it_is_often_zero():
    kind, spent = spending()
    labels = {"spent": spent, "change": np.random.default_rng(1).normal(-3 * kind)}
    task, targets = task_for(labels, quantiles=[0.1, 0.9])

    class Trees:
        is_custom = False

        def outputs(self, batch):
            return task.outputs(batch["raw"])

        def quantiles(self, batch):
            """Too narrow, and a little off 0."""
            learned = task.quantiles(batch["raw"])
            return (learned + learned[..., 1:2]) / 2 + [[0.1], [0]]

    batch = {"raw": boosted(task, kind, targets), TARGET: targets, WEIGHT: np.ones(len(kind))}
    label = task.label.model_copy(update={"band_factors": fit_band_factors(task.label, Trees(), [batch])})
    point = Trees().outputs(batch)
    named = {"prediction": point.numpy(), "quantiles": served_quantiles(label, Trees(), batch, point).numpy()}
    served = pa.table(replace(task, label=label).columns(named), list(task.column_types)).to_pandas()
    for name, values in labels.items():
        assert np.mean(values > served[f"p90_{name}"]) == pytest.approx(0.1, abs=0.015)
    assert np.mean(labels["change"] < served["p10_change"]) == pytest.approx(0.1, abs=0.015)
    assert not served["p10_spent"][kind == 0].any()


def test_the_default_model_serves_an_interval_that_holds_after_its_refit_and_leaves_out_a_wild_label(tmp_path):
    def deliveries(day):
        rows = sales(day, 500)
        noise = np.random.default_rng(day.day).normal(size=500) * np.where(rows["colour"] == "red", 6, 1)
        noise[0] = 999_999 if day == LAST_DAY else 0
        return rows.assign(minutes=rows["size"] + noise)

    gate = {"min": {"coverage": 0.7}, "metric": "quantile_loss"}
    night = Night.of(tmp_path, deliveries, task="regression", label="minutes", quantiles=[0.1, 0.9], gate=gate)
    rows = night.predicted
    covered, width = rows["minutes"].between(rows["p10"], rows["p90"]).mean(), rows["p90"] - rows["p10"]
    assert 0.74 < covered < 0.86
    assert width.min() >= 0
    assert width[rows["colour"] == "red"].median() > 2.5 * width[rows["colour"] != "red"].median()
    assert night.monitored()["coverage"] == pytest.approx(covered, abs=0.003)
    assert (night.result.rows["test"], night.result.metrics["rmse"] < 10) == (499, True)
    assert "quantile_loss" in night.report and "has 1 wild label" in night.report
    pd.testing.assert_frame_equal(night.through_mlflow(), rows[["prediction", "p10", "p90"]], rtol=1e-4)
