"""What every task has to hold, without a store or a run."""

import subprocess
import sys
from dataclasses import replace

import lightgbm
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from mlcore.config import Pipeline
from mlcore.config.tasks import TASKS
from mlcore.evaluation.metrics import compute_metrics, metric_value
from mlcore.tasks import task_class, task_of
from mlcore.tasks.scored import Scored
from tests.pipelines import SETTINGS
from tests.scores import FORECAST, forecast

ROWS = 300
SIGNAL = np.random.default_rng(0).normal(size=ROWS)
NOISY = SIGNAL + np.random.default_rng(1).normal(0, 0.3, ROWS)
LABELS = {
    "binary": np.where(NOISY > 0.3, "yes", "no"),
    "multiclass": np.array(["low", "middle", "high"])[np.digitize(NOISY, [-0.5, 0.5])],
    "regression": 1000 + 50 * NOISY,
}


def settings_of(task, **settings):
    return Pipeline(**{**SETTINGS, "task": task, **settings})


@pytest.fixture(scope="module", params=LABELS)
def learned(request):
    """A task, the raw scores of trees that were fitted as it asks, and their outputs beside the truth."""
    config, kind = settings_of(request.param), task_class(request.param)
    column = pa.table({"target": kind.target_column(config, pa.table({"sold": LABELS[request.param]}))})["target"]
    task = task_of(kind.label_spec(config, [kind.tally(config, column, np.ones(ROWS))]))
    targets = task.targets(column)
    data = lightgbm.Dataset(SIGNAL[:, None], task.tree_targets(targets)[:, 0])
    trees = lightgbm.train({**task.tree_objective(0), "verbose": -1, "num_threads": 1}, data, 30)
    raw = tf.constant(trees.predict(SIGNAL[:, None], raw_score=True).reshape(ROWS, task.units), tf.float32)
    return task, raw, Scored(task.label, targets, task.outputs(raw).numpy())


def test_the_head_turns_the_trees_scores_into_outputs_that_beat_the_trivial_predictor(learned):
    task, _, scored = learned
    trivial = task.trivial(scored)[1]
    assert metric_value(scored, task.loss_metric) < 0.6 * metric_value(trivial, task.loss_metric)


def test_a_blend_is_fitted_on_the_loss_of_the_network(learned):
    task, raw, scored = learned
    targets = tf.constant(scored.targets, tf.int32 if task.classifies else tf.float32)
    expected = task.losses(raw, targets).numpy()
    assert task.blend_losses(scored, task.blend_terms(scored)) == pytest.approx(expected, abs=1e-4)


def test_the_served_columns_are_the_predictions_that_the_metrics_count(learned):
    task, _, scored = learned
    named = {name: each.numpy() for name, each in task.named_outputs(tf.constant(scored.outputs), 0.5).items()}
    table = pa.table(task.columns(named), pa.schema(task.column_types).names)
    assert table.schema == pa.schema(task.column_types)
    assert np.array_equal(named[task.main_output], scored.outputs)
    served, truth = table["prediction"].to_numpy(), LABELS[task.label.task]
    name, value = ("accuracy", np.mean(served == truth)) if task.classifies else ("mae", np.abs(served - truth).mean())
    assert metric_value(scored, name) == pytest.approx(value)


def test_condensing_changes_no_metric(learned):
    scored = learned[2]
    assert compute_metrics(scored.condensed()) == pytest.approx(compute_metrics(scored))


def test_the_trivial_forecast_is_the_naive_one_and_the_mean_where_that_is_unknown():
    scored = forecast(0.5, 1.0)
    scored.naive[0] = np.nan
    name, trivial = task_of(FORECAST.model_copy(update={"mean": [7.0]})).trivial(scored)
    assert (name, trivial.outputs[0].tolist()) == ("the seasonal naive forecast", [[7.0]] * 4)
    assert np.array_equal(trivial.outputs[1:], scored.naive[1:])


def test_the_plotted_forecasts_go_from_good_to_poor_and_have_their_quantiles():
    scored = forecast(0.5, 1.0)
    label = FORECAST.model_copy(update={"quantiles": [0.1, 0.9]})
    scored = replace(scored, label=label, quantiles=scored.outputs[..., None] + [-1, 1])
    good, median, poor = plotted = scored.task.plots(scored, None, scored.task.outcomes(scored)).forecasts
    errors = [np.abs(np.subtract(each.actual, each.predicted)).mean() for each in (good, median, poor)]
    assert errors == sorted(errors)
    assert all(each.quantiles["p90"] == pytest.approx(np.add(each.predicted, 1)) for each in plotted)


@pytest.mark.parametrize(
    ("task", "settings", "missing", "classes"),
    [
        ("binary", {}, {"na", "none", "?"}, set()),
        ("binary", {"positive_label": "NA"}, {"?"}, {"na", "none"}),
        ("multiclass", {}, {"?"}, {"na", "none"}),
    ],
)
def test_a_marker_that_may_be_a_class_stays_one(task, settings, missing, classes):
    config = settings_of(task, **settings)
    assert {marker for marker in missing | classes if task_class(task).means_no_label(config, marker)} == missing


@pytest.mark.parametrize("setting", [{"positive_label": "a"}, {"threshold": 0.3}])
def test_a_setting_of_another_task_is_refused(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))}: only a binary .*task has it"):
        settings_of("multiclass", **setting)


def test_a_metrics_name_means_the_same_in_every_task():
    meanings = {
        (name, metric.direction, metric.tolerance, metric.distance)
        for task in TASKS
        for name, metric in task_class(task).metrics.items()
    }
    assert len(meanings) == len({name for name, *_ in meanings})


def test_every_task_is_imported_and_asked_without_a_heavy_library():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['numpy', 'pyarrow', 'scipy', 'tensorflow']))\n"
        "from mlcore.config.tasks import TASKS\n"
        "from mlcore.evaluation.metric_names import LabelSpec, default_metric\n"
        "print(*(default_metric(LabelSpec(task=task, names=['y'])) for task in TASKS))"
    )
    assert len(subprocess.check_output([sys.executable, "-c", script]).split()) == len(TASKS)
