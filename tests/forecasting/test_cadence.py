import numpy as np
import pandas as pd
import pytest

from mlcore.config import Pipeline
from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.cadence import parse_step
from mlcore.data.ingest.steps import later
from mlcore.errors import DataError
from mlcore.records.data import SPLITS
from tests.series import Parsed, at, counting, day, lists, settings_of


def every(offset, periods=120, zone=None):
    return pd.date_range("2020-01-01", periods=periods, freq=offset, tz=zone)


JITTER = pd.to_timedelta(np.random.default_rng(0).integers(-40, 40, 900), "s")


@pytest.mark.parametrize(
    ("times", "step", "season"),
    [
        (every(pd.offsets.Hour(), 300), "1h", 24),
        (every(pd.offsets.Minute(10), 900) + JITTER, "10min", 144),
        (every(pd.offsets.Minute(55), 300), "55min", 1),
        (every(pd.offsets.Day(), zone="Europe/London"), "1d", 7),
        (every(pd.offsets.Week()), "1w", 52),
        (every(pd.offsets.Week(4)), "4w", 1),
        (every(pd.offsets.MonthBegin(), zone="Europe/London"), "1mo", 12),
        (every(pd.offsets.MonthEnd()), "1mo", 12),
        (every(pd.offsets.QuarterEnd()), "3mo", 4),
        (every(pd.offsets.YearBegin(), 40), "1y", 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_step_and_season_are_found_and_default_splits_hold_the_horizon(tmp_path, times, step, season):
    parsed = Parsed(tmp_path, at(times), data={"window_days": 36_000}, forecast={"horizon": 9})
    assert (str(parsed.rule.windowing.step), parsed.rule.windowing.season) == (step, season)
    for split in SPLITS:
        targets = lists(parsed.windows(split), TARGET)
        assert len(targets)
        assert (np.diff(targets) == 1).all()


def test_weekends_and_many_absent_rows_do_not_lengthen_the_step(tmp_path):
    sparse = np.flatnonzero(np.random.default_rng(0).random(300) < 0.45)
    for rows in (at(every(pd.offsets.BusinessDay())), counting(sparse)):
        assert str(Parsed(tmp_path, rows).rule.windowing.step) == "1d"


def test_the_step_is_found_across_daily_partitions_and_can_be_set(tmp_path):
    days = [counting([number]) for number in range(20)]
    assert str(Parsed(tmp_path, *days).rule.windowing.step) == "1d"
    assert Parsed(tmp_path, *days, forecast={"step": "12h"}).rule.windowing.season == 2


def test_series_of_one_row_have_no_step(tmp_path):
    with pytest.raises(DataError, match="No series has rows at two different times"):
        Parsed(tmp_path, counting(range(9)).assign(shop=list("abcdefghi")))


def test_too_few_days_for_the_horizon_ask_for_a_wider_window(tmp_path):
    with pytest.raises(DataError, match=r"holds out 14 eval and 14 test days.*widen data.window_days"):
        Parsed(tmp_path, counting(range(28)), date=day(27), forecast={"horizon": 14})


@pytest.mark.parametrize(
    ("start", "moved"),
    [
        ("2024-01-01T00:00", ["2024-02-01T00:00", "2025-01-01T00:00"]),
        ("2024-01-30T08:30", ["2024-02-29T08:30", "2025-01-30T08:30"]),
        ("2024-04-30T00:00", ["2024-05-31T00:00", "2025-04-30T00:00"]),
    ],
)
def test_months_follow_the_calendar(start, moved):
    micros = np.array([start], "datetime64[us]").astype(np.int64)
    assert (
        later(micros, np.array([1, 12]), parse_step("1mo")).astype("M8[us]").astype("M8[m]").astype(str).tolist()
        == moved
    )


def test_the_only_timestamp_feature_orders_the_rows():
    settings = settings_of(features={"time": "timestamp"}, data={"time_column": None})
    assert Pipeline.model_validate(settings).data.time_column == "time"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": {"time_column": None}}, "data.time_column: missing"),
        ({"forecast": {"known_future": ["sales"]}}, "'sales' is a label"),
        ({"forecast": {"static": ["prize"]}}, "'prize' is not a feature"),
        ({"forecast": {"static": ["price"], "known_future": ["price"]}}, "is in known_future too"),
        ({"forecast": {"series_key": "time"}}, "name a different column for each"),
        ({"forecast": {"step": "hourly"}}, "one of s, min, h"),
        ({"forecast": {"min_history": 5}}, "cannot exceed input_window"),
        ({"features": {"sales": "category"}}, "this column is a number"),
        ({"features": {"note": "text"}}, "only if it is in forecast.static"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        Pipeline.model_validate(settings_of(**changes))
