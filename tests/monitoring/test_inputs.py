"""The checks that need no label, on made-up days."""

import pytest

from mlcore.config.validation import Validation
from mlcore.data.columns.declared import columns_of
from mlcore.monitoring.inputs import input_anomalies, prediction_drift
from mlcore.records.monitoring import MonitoredDay
from mlcore.validation.drift import GoodDay
from tests.validation.days import ORDERS, date, orders, profiled, replaced

FEATURES = [column for column in columns_of(ORDERS) if column.role == "feature"]


@pytest.fixture(scope="module")
def good():
    return [GoodDay(date(number), profiled(orders(number))[0]) for number in range(14)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, None),
        ({"price": replaced(0.12, 0.0)}, "'price' is 0 in 12% of the rows; usually in 0%."),
        ({"price": replaced(0.12, 20.0)}, "'price' is 20 in 1"),
        ({"shop": replaced(0.1, None)}, "'shop' is missing in 10% of the rows; usually in 0%."),
        ({"price": replaced(0.02, None)}, None),
    ],
)
def test_a_fault_too_small_to_stop_a_run_is_found_unless_its_check_is_off(good, changes, message):
    profile = profiled(orders(14, **changes))[0]
    found = [each.message for each in input_anomalies(date(14), profile, good, FEATURES, Validation())]
    assert [each.startswith(message) for each in found] == [True] * bool(message)
    off = Validation(features={name: {"drift": False} for name in changes})
    assert input_anomalies(date(14), profile, good, FEATURES, off) == []


def test_a_day_with_odd_predictions_does_not_vouch_for_the_next():
    days = []
    for number, shift in enumerate([0, 0.01, 0, 0.01, 0.5, 0.5, 0.5, 0]):
        quantiles = [shift + step / 100 for step in range(51)]
        day = MonitoredDay(date=date(number), version=1, metric="auc", direction="max", rows=500, predictions=quantiles)
        days.append(day.model_copy(update=prediction_drift(day, days)))
    assert [day.drifted for day in days] == [False] * 4 + [True] * 3 + [False]
