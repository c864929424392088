"""Which version served a day."""

import datetime as dt

import pytest

from mlcore.config.schedule import Schedule
from mlcore.monitoring.serving import ServedVersions
from mlcore.records.data import SplitRule
from mlcore.records.registry import LogEntry, Version
from mlcore.registry.state import State

LATER = dt.datetime(2025, 6, 1, tzinfo=dt.UTC)


def day(number):
    return dt.date(2024, 1, number)


def at(number, hour=1):
    return dt.datetime(2024, 1, number, hour, tzinfo=dt.UTC)


def night(number, time=LATER, live=True):
    texts = dict.fromkeys(("run", "model", "identity", "reason"), str(number))
    fields = {"outputs": {}, "passed": live, "metric": "auc", "metrics": {}, "trained_rows": []}
    version = Version(number=number, date=day(number), created=time, split=SplitRule(kind="days"), **texts, **fields)
    return LogEntry(time=time, recorded=version, live=number if live else None)


def rollback(number, time=LATER):
    return LogEntry(time=time, withdrawn=[number])


LOGS = {
    "every night": ([night(1, at(2)), night(2, at(3)), night(3, at(4))], {}, [None, 1, 2, 3, 3, 3]),
    "approved in the evening": ([night(1, at(2)), night(2, at(3, 18))], {}, [None, 1, 1, 2, 2, 2]),
    "the evening is morning there": (
        [night(1, at(2)), night(2, at(3, 18))],
        {"timezone": "America/Los_Angeles"},
        [None, 1, 2, 2, 2, 2],
    ),
    "caught up after an outage": ([night(1, at(2)), *(night(n, at(5)) for n in (2, 3, 4))], {}, [None, 1, 1, 1, 4, 4]),
    "a promoting backfill much later": ([night(1, at(2)), night(2), night(3)], {}, [None, 1, 1, 1, 1, 1]),
    "rolled back in the morning": (
        [night(1, at(2)), night(2, at(3)), rollback(2, at(5, 9))],
        {},
        [None, 1, 2, 2, 1, 1],
    ),
    "live on the day that it trained on": ([night(1, at(1)), night(2, at(2))], {"lag_days": 0}, [None, 1, 2, 2, 2, 2]),
    "replayed": ([night(1), night(2), night(4)], {}, [None, 1, 2, 2, 4, 4]),
    "replayed with late labels": ([night(1), night(2)], {"lag_days": 3}, [None, None, None, 1, 2, 2]),
    "replayed with a rollback": ([night(1), night(2), rollback(2), night(4)], {}, [None, 1, 1, 1, 4, 4]),
    "a rollback after a rejection": (
        [night(1), night(2), night(3, live=False), rollback(2)],
        {},
        [None, 1, 2, 1, 1, 1],
    ),
    "a later date was tried first": ([night(6, live=False), night(1), night(2)], {}, [None, 1, 2, 2, 2, 2]),
}


@pytest.mark.parametrize(("log", "schedule", "expected"), LOGS.values(), ids=LOGS)
def test_each_day_goes_to_the_version_that_served_it(log, schedule, expected):
    served = ServedVersions(State.of(log), Schedule(**schedule))
    assert [served.on(day(number)) for number in range(1, 7)] == expected
