"""Alerts, the retraining policy and a backtest's advice, on made-up histories."""

import datetime as dt

import numpy as np
import pytest

from mlcore.config import Pipeline
from mlcore.config.monitor import Monitor
from mlcore.monitoring.alerts import alerts_on, input_alerts, score_alerts, standing
from mlcore.monitoring.comparison import Replay, compare
from mlcore.monitoring.retraining import LiveModel, decide
from mlcore.pipeline.commands.backtest import variants_of
from mlcore.records.monitoring import Estimate, MonitoredDay
from mlcore.records.validation import Anomaly
from mlcore.registry.state import State
from tests.monitoring.test_serving import night, rollback
from tests.pipelines import SETTINGS

USUAL = [0.9, 0.91, 0.89, 0.905, 0.895] * 3


def date(number):
    return dt.date(2024, 1, 1) + dt.timedelta(days=number)


def days(scores, metric="auc", margin=0.02):
    fields = {"version": 1, "metric": metric, "direction": "max" if metric == "auc" else "min"}
    return [
        MonitoredDay(date=date(number), metrics={metric: score}, margins={metric: margin}, **fields)
        for number, score in enumerate(scores)
    ]


def kinds(history, **settings):
    return [each.kind for each in score_alerts(history, Monitor(**settings))]


@pytest.mark.parametrize(
    ("newest", "expected"),
    [([0.85] * 3, ["decay"]), ([0.9, 0.5], []), ([0.5, 0.5, 0.905], []), ([0.95, 0.95], []), ([0.87] * 7, ["decay"])],
)
def test_only_a_lasting_loss_is_decay(newest, expected):
    assert kinds(days(USUAL + newest)) == expected


def test_a_decay_dates_from_its_first_day_stands_while_it_lasts_and_ends_with_it():
    for lasted in (2, 5, 30):
        assert [each.since for each in score_alerts(days(USUAL + [0.8] * lasted), Monitor())] == [date(len(USUAL))]
    for repaired in range(1, 6):
        assert kinds(days(USUAL + [0.8] * 10 + USUAL[:repaired])) == []


def test_a_rollback_ends_the_alerts_on_the_scores_of_its_version_but_not_those_on_inputs():
    config, log = Pipeline.model_validate(SETTINGS), [night(1), night(2)]
    history = days(USUAL + [0.8] * 3)
    history[-3:] = [day.model_copy(update={"version": 2}) for day in history[-3:]]
    history[-1] = broken(history[-1], size="missing")
    before, after = alerts_on(date(17), history, State.of(log), config), State.of([*log, rollback(2)])
    assert [(each.kind, each.version, "ersion 2 " in each.message) for each in before] == [
        ("input", 2, True),
        ("decay", 2, True),
    ]
    assert standing(before, after) == alerts_on(date(17), history, after, config) == before[:1]


def broken(day, **checks):
    anomalies = [Anomaly(check=check, column=name, message="") for name, check in checks.items()]
    return day.model_copy(update={"anomalies": anomalies, "rows": 100})


def test_each_column_has_its_own_first_day_and_a_shifted_distribution_takes_two():
    first, second = days(USUAL[:2])
    history = [broken(first, a="distribution"), broken(second, a="distribution", b="missing", c="distribution")]
    assert input_alerts(history[:1]) == []
    assert [(each.columns, each.since) for each in input_alerts(history)] == [(["a"], date(0)), (["b"], date(1))]


def test_a_rising_error_is_decay_unless_the_days_are_small_or_the_tolerance_is_wide():
    assert kinds(days([*USUAL, 1, 1, 1], "rmse")) == ["decay"]
    assert kinds(days([*USUAL, 1, 1, 1], "rmse", margin=0.2)) == []
    assert kinds(days([*USUAL, 1, 1, 1], "rmse"), tolerance=4) == []


def test_misplaced_confidence_shows_what_a_noisy_metric_hides():
    history = days([0.95, 0.85] * 8 + [0.85] * 3)
    assert kinds(history) == []
    slopes = [Estimate(value=value, error=0.05) for value in [1.05, 0.95] * 8 + [0.6] * 3]
    history = [
        day.model_copy(update={"confidence": {"slope": each}}) for day, each in zip(history, slopes, strict=True)
    ]
    assert kinds(history) == ["decay"]


@pytest.mark.parametrize(("scores", "expected"), [([0.79], []), ([0.76], ["limit"]), ([0.785] * 3, ["limit"])])
def test_a_limit_allows_for_noise_and_days_add_up(scores, expected):
    assert kinds(days(scores), min={"auc": 0.8}) == expected
    assert kinds(days([1.6 - each for each in scores], "rmse"), max={"rmse": 0.8}) == expected


@pytest.mark.parametrize(
    ("settings", "allowed"),
    [({}, 30), ({"monitor": {"max_age_days": 3}}, 3), ({"schedule": {"cron": "0 0 1 * *"}}, 62)],
)
def test_a_model_grows_too_old(settings, allowed):
    config, live = Pipeline.model_validate(SETTINGS | settings), State.of([night(1)])
    assert alerts_on(date(allowed), [], live, config) == []
    assert [each.kind for each in alerts_on(date(allowed + 1), [], live, config)] == ["age"]


@pytest.mark.parametrize(
    ("scores", "age", "changes", "retrain", "words"),
    [
        (USUAL, 6, [], False, "stays live"),
        (USUAL, 7, [], True, "7 days old"),
        (USUAL, 0, ["Code has changed."], True, "Code"),
        ([*USUAL, 0.86], 3, [], True, "fallen behind"),
        ([*USUAL, 0.86], 1, [], False, "stays live"),
        ([0.7, 0.7], 2, [], True, "against 0.9"),
    ],
)
def test_the_policy_gives_its_reason(scores, age, changes, retrain, words):
    today = len(scores) - 1
    decision = decide(date(today), LiveModel(1, date(today - age), 0.9), days(scores), 7, Monitor(), changes)
    assert decision.retrain == retrain
    assert words in decision.reason


@pytest.mark.parametrize(("loss", "chosen"), [(0.0, "weekly"), (0.02, "nightly")])
def test_a_backtest_chooses_the_cheapest_that_is_not_clearly_worse(loss, chosen):
    swings = np.random.default_rng(0).normal(0.8, 0.05, 16)
    weekly = swings - loss - np.repeat([0.003, -0.002] * 2, 4)
    replays = [Replay("nightly", days(swings), 16, [], 160), Replay("weekly", days(weekly), 3, [], 30)]
    result = compare([*replays, Replay("broken", [], 0, ["no"], 1)])
    assert (result.best, result.chosen, result.variants[2].score) == ("nightly", chosen, None)
    assert result.variants[1].margin < 0.01


def test_variants_are_every_combination_and_a_list_is_one_value():
    names = [each.name for each in variants_of(list, ["model.hidden_units=[8],[16,8]"], [1, 7])]
    assert names[1:3] == ["model.hidden_units=[8], every 7 days", "model.hidden_units=[16,8], nightly"]
    assert [each.every for each in variants_of(list, [], [7])] == [1, 7]
