"""The window engine and the clock, against a naive reference."""

import datetime as dt
import math
import zoneinfo

import numpy as np
import pytest

from mlcore.config.durations import Duration
from mlcore.data.columns.timestamp import clock
from mlcore.data.events.windows import Slices, SortedEvents
from tests.data.events.shop import TAKES, summary

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
MICROSECOND = dt.timedelta(microseconds=1)


def summaries(timeline, keys, starts, ends, take):
    numbers = timeline.numbers_of(keys)
    slices = Slices(timeline.position(numbers, starts), timeline.position(numbers, ends))
    return timeline.summary(take, "x", slices, ends)


def random_case(seed):
    random = np.random.default_rng(seed)
    count = int(random.choice([0, 1, 7, 300]))
    keys = random.choice(np.array([5, 5, 5, 2**63 + 1, 2**64 - 1, 77], np.uint64), count)
    values = random.choice([np.nan, 0, -0.1, 0.1, 3, 1e-9, 1e18, -1e18, 12.34], count)
    wanted = random.choice(np.array([5, 2**63 + 1, 2**64 - 1, 77, 6], np.uint64), 60)
    starts = random.integers(-25, 25, 60)
    return (keys, random.integers(-20, 20, count), values), (wanted, starts, starts + random.integers(0, 40, 60))


@pytest.mark.parametrize("seed", range(20))
def test_every_summary_equals_the_naive_one(seed):
    (keys, times, values), windows = random_case(seed)
    events = [
        {"key": key, "at": EPOCH + int(time) * MICROSECOND, "x": None if math.isnan(value) else value}
        for key, time, value in zip(keys, times, values, strict=True)
    ]
    for take in TAKES:
        expected = []
        for key, start, end in zip(*windows, strict=True):
            first, cutoff = (EPOCH + int(time) * MICROSECOND for time in (start, end))
            window = [each for each in events if each["key"] == key and first <= each["at"] < cutoff]
            expected.append(summary(take, window, "x", cutoff))
        found = summaries(SortedEvents(keys, times, {"x": values}), *windows, take)
        np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-14, err_msg=take)


@pytest.mark.parametrize("seed", range(10))
def test_no_digit_depends_on_the_order_of_events_or_on_those_outside_the_window(seed):
    (keys, times, values), (wanted, starts, ends) = random_case(seed)
    ends = np.minimum(ends, 10)
    starts = np.minimum(starts, ends)
    kept = np.random.default_rng(seed).permutation(np.flatnonzero(times < 10))
    whole, cut = SortedEvents(keys, times, {"x": values}), SortedEvents(keys[kept], times[kept], {"x": values[kept]})
    for take in TAKES:
        expected = summaries(whole, wanted, starts, ends, take)
        np.testing.assert_array_equal(summaries(cut, wanted, starts, ends, take), expected)
        few = slice(0, 2)
        np.testing.assert_array_equal(
            summaries(whole.only(wanted[few]), wanted[few], starts[few], ends[few], take), expected[few]
        )


@pytest.mark.parametrize(
    ("zone", "date"),
    [
        ("America/Chicago", "2024-03-10"),
        ("America/Chicago", "2024-11-03"),
        ("Europe/Berlin", "2024-10-27"),
        ("America/Sao_Paulo", "2018-11-04"),
        ("America/Havana", "2023-11-05"),
        ("Australia/Lord_Howe", "2024-10-06"),
    ],
)
def test_the_clock_agrees_with_zoneinfo_around_a_change(zone, date):
    def micros(moments):
        return np.array([(each - EPOCH) // MICROSECOND for each in moments])

    info, around = zoneinfo.ZoneInfo(zone), dt.datetime.fromisoformat(date).replace(tzinfo=dt.UTC)
    local = [(around + dt.timedelta(minutes=15 * step)).astimezone(info) for step in range(-200, 300)]
    for sign in (-1, 1):
        expected = micros(each + sign * dt.timedelta(days=1) for each in local)
        np.testing.assert_array_equal(clock.moved(micros(local), Duration("1d"), zone, sign), expected)
    starts = micros(dt.datetime.combine(each.date(), dt.time(), info) for each in local)
    np.testing.assert_array_equal(clock.day_starts(clock.local_days(micros(local), zone), zone), starts)
