"""Business days, local days, holidays and absent rows: in the windows, in the graph, and in what `predict` writes."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from mlcore.data.columns.declared import NAIVE, TARGET
from mlcore.data.columns.timestamp.clock import to_clock
from mlcore.data.ingest.holidays import check_place, holiday_dates
from mlcore.data.ingest.steps import Steps
from mlcore.errors import ConfigError
from tests.series import Parsed, at, counting, day, last_value_forecast, lists

BUSINESS = pd.bdate_range("2024-01-01", "2024-04-05", tz="UTC")
EASTER = pd.to_datetime(["2024-03-29", "2024-04-01"], utc=True)


def in_graph(times, windowing):
    import tensorflow as tf

    from mlcore.data.columns.timestamp.tensors import window_clock

    return window_clock(tf.constant([[int(each.timestamp()) for each in times]], tf.int64), windowing)


def test_business_days_are_consecutive_steps_with_a_season_of_five(tmp_path):
    stray = at(pd.to_datetime(["2024-01-06"], utc=True)).assign(sales=-1.0)
    parsed = Parsed(tmp_path, at(BUSINESS), stray)
    table = parsed.windows("train")
    assert (parsed.rule.windowing.weekdays, parsed.rule.windowing.season) == ([0, 1, 2, 3, 4], 5)
    assert (np.diff(np.hstack([lists(table, "sales"), lists(table, TARGET)])[3:]) == 1).all()
    assert (lists(table, TARGET) - lists(table, NAIVE))[5:].tolist() == [[5, 5]] * (len(table) - 5)


def test_one_series_that_works_weekends_keeps_them_for_all(tmp_path):
    assert Parsed(tmp_path, counting(range(90), "always"), at(BUSINESS)).rule.windowing.weekdays == []


def test_business_days_are_forecast_and_a_long_weekend_keeps_the_history(tmp_path, caplog):
    rows = at(BUSINESS.drop(EASTER))
    written = last_value_forecast(tmp_path, rows, forecast={"input_window": 14, "horizon": 3})
    assert written.time.tolist() == ["2024-04-08", "2024-04-09", "2024-04-10"]
    assert "poor forecast" not in caplog.text


@pytest.mark.parametrize(
    ("times", "zone"),
    [
        (pd.date_range(end="2024-03-29", periods=60, tz="Europe/London"), "Europe/London"),
        (pd.date_range(end="2024-11-01", periods=60, tz="America/Chicago"), "America/Chicago"),
        (pd.bdate_range(end="2024-03-07", periods=60, tz="America/New_York"), "America/New_York"),
        (pd.date_range(end="2024-02-01", periods=60, freq="MS", tz="Europe/Berlin"), "Europe/Berlin"),
        (pd.date_range(end="2024-03-29", periods=60, tz="UTC"), "America/Chicago"),
    ],
    ids=["London", "Chicago", "business", "months", "dates in UTC"],
)
def test_days_follow_the_local_calendar_across_a_clock_change(tmp_path, times, zone):
    written = last_value_forecast(tmp_path, at(times), zoned=True, schedule={"timezone": zone}, forecast={"horizon": 4})
    assert written.time.tolist() == [
        str(each.date()) for each in pd.date_range(times[-1], periods=5, freq=times.freq)[1:]
    ]


def test_a_time_without_a_zone_keeps_its_clock(tmp_path):
    rows = at(pd.date_range(end="2024-03-30 09:00", periods=60))
    written = last_value_forecast(tmp_path, rows, schedule={"timezone": "Europe/Berlin"})
    assert pd.to_datetime(written.time).dt.hour.tolist() == [9, 9]


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range(end="2024-03-30", periods=40, tz="Europe/Berlin"),
        pd.bdate_range(end="2024-03-28", periods=40, tz="Europe/Berlin"),
        pd.date_range(end="2024-10-27 01:00", periods=900, freq="60min", tz="Europe/Berlin"),
    ],
    ids=["days", "business days", "hours"],
)
def test_the_graph_takes_the_same_steps_as_the_windows(tmp_path, times):
    settings = {"schedule": {"timezone": "Europe/Berlin"}, "forecast": {"horizon": 7}}
    windowing = Parsed(tmp_path, at(times), zoned=True, **settings).rule.windowing
    moments = Steps(windowing).after(np.array([times[-1].value // 1000]), np.arange(-3, 8))
    assert_array_equal(in_graph(times[-4:], windowing)[0], to_clock(moments, "Europe/Berlin") // 10**6)


def test_the_graph_knows_holidays_years_ahead(tmp_path):
    from mlcore.data.columns.timestamp.tensors import holiday_counts

    windowing = Parsed(tmp_path, counting(range(30))).rule.windowing
    clock = in_graph(pd.date_range("2041-06-30", periods=4, tz="UTC"), windowing)
    own, eve, after = holiday_counts(clock, holiday_dates("US", day(0), day(29)), windowing)[0].numpy().T
    assert [each.nonzero()[0].tolist() for each in (eve, own, after)] == [[3], [4], [5]]


def test_a_region_has_holidays_of_its_own_and_an_unknown_place_is_refused():
    assert dt.date(2024, 1, 6) in {*holiday_dates("de-by", day(0), day(0))} - {*holiday_dates("DE", day(0), day(0))}
    with pytest.raises(ConfigError, match=r"forecast.holidays: .*ATLANTIS.*ISO code"):
        check_place("Atlantis")


def test_absent_rows_are_zeros_from_a_series_first_row_to_the_last_day(tmp_path):
    rows = pd.concat([counting(range(30), base=100), counting([3, 12, 26], "slow")])
    parsed = Parsed(tmp_path, rows, forecast={"absent": "zero"}, split={"eval_days": 5, "test_days": 5})
    slow = [row for row in lists(parsed.windows("test"), TARGET).tolist() if row[0] < 100]
    assert slow == [[0, 26], [26, 0], [0, 0], [0, 0]]
    assert_array_equal(lists(parsed.windows("train"), "sales")[17], [np.nan, np.nan, 3, 0])
    written = last_value_forecast(tmp_path, rows, forecast={"absent": "zero"})
    assert written[["time", "prediction"]].to_numpy().tolist()[::2] == [["2024-01-31", 129], ["2024-01-31", 0]]


def test_a_day_without_a_partition_is_unknown_and_no_zero(tmp_path):
    days = [number for number in range(30) if number != 10]
    parsed = Parsed(
        tmp_path, *(counting([n], base=1) for n in days), data={"path": "{date}.csv"}, forecast={"absent": "zero"}
    )
    parsed.partitions = [
        each.model_copy(update={"date": day(n)}) for each, n in zip(parsed.partitions, days, strict=True)
    ]
    assert not (lists(parsed.windows("train"), TARGET) == 0).any()
