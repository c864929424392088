"""Rows that are built from files of events equal the naive reference, and nothing later changes them."""

import datetime as dt
import math
import zoneinfo

import pyarrow as pa
import pytest

from mlcore.data.columns.declared import MOMENT
from mlcore.data.events import building
from mlcore.data.events.index import keys_of
from mlcore.data.events.lookup import HistoryLookup
from mlcore.data.events.needs import Span
from mlcore.data.events.rows import EventRows, Look, rows_on
from mlcore.data.sources.partitions import find_partitions
from mlcore.errors import DataError, MissingDataError
from tests.data.events.shop import (
    DAY,
    ORDERS,
    SAME,
    TAKES,
    day,
    events_of,
    history,
    made_up,
    moved,
    pipeline,
    rows_of,
    start_of,
    table_of,
    write_csv,
    write_days,
)

CHICAGO = "America/Chicago"
SPEND = {"type": "history", **SAME, "of": "amount", "take": TAKES, "over": ["5h", "1d", "4d"]}
STORES = {"type": "history", **SAME, "of": "store", "take": ["distinct"], "over": ["2d"]}
HERE = {"type": "history", "events": "orders", "by": ["customer", "store"], "take": ["count"], "over": ["3d"]}


def assert_holds(row, expected):
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-10)


def window(config, date):
    """What a run for `date` would learn from, by day."""
    rows = EventRows.of_run(config, find_partitions(config, date)[0], date, {})
    return {each.source.date: each.reading.parsed for each in rows.build(rows.labelled_days).partitions}


@pytest.mark.parametrize(("seed", "zone", "one_file"), [(0, "UTC", False), (1, CHICAGO, False), (2, CHICAGO, True)])
def test_the_rows_of_each_day_equal_the_reference(tmp_path, monkeypatch, seed, zone, one_file):
    monkeypatch.setattr(building, "TASK_EVENTS", 250)
    events = made_up(seed, zone=zone)
    write_csv(tmp_path / "orders.csv", events) if one_file else write_days(tmp_path / "orders", events, zone)
    config = pipeline(
        tmp_path,
        events={"orders": ORDERS | ({"path": "orders.csv"} if one_file else {})},
        features={"spend": SPEND, "stores": STORES},
        schedule={"timezone": zone},
    )
    days = window(config, day(19))
    assert list(days) == [day(number) for number in range(10, 18)]
    for date, parsed in days.items():
        start, rows = start_of(date, zone), table_of(config, parsed).to_pylist()
        active = {each["customer"] for each in events if moved(start, "5d", zone) <= each["at"] < start}
        assert sorted(row["customer"] for row in rows) == sorted(active - {None})
        for row in rows:
            own = events_of(events, row)
            returns = any(start <= each["at"] < moved(start, "3d", zone, 1) for each in own)
            assert (row["date"].date(), row["returns"]) == (date, str(int(returns)))
            assert_holds(row, history(own, "spend", SPEND, start, zone) | history(own, "stores", STORES, start, zone))


@pytest.mark.parametrize(("seed", "zone"), [(3, "UTC"), (4, CHICAGO)])
def test_rows_with_a_time_equal_the_reference_in_training_and_in_a_lookup(tmp_path, monkeypatch, seed, zone):
    monkeypatch.setattr(building, "TASK_EVENTS", 400)
    events, recent = made_up(seed, zone=zone), SPEND | {"delay": "1h"}
    write_days(tmp_path / "orders", events, zone)
    config = pipeline(
        tmp_path,
        task="regression",
        data={**ORDERS, "window_days": 7},
        outcome={**SAME, "within": "2d", "take": "sum", "of": "amount"},
        features={"spend": recent, "here": HERE, "store": "category"},
        schedule={"timezone": zone},
    )
    days = window(config, day(19))
    assert list(days) == [day(number) for number in range(11, 18)]
    lookup = HistoryLookup.open(config, Span(day(11), day(17)), Look())
    for date, parsed in days.items():
        table = table_of(config, parsed)
        of_day = [each for each in events if start_of(date, zone) <= each["at"] < start_of(date + DAY, zone)]
        assert parsed.dropped == sum(each["customer"] is None for each in of_day) == len(of_day) - parsed.rows
        for row in table.to_pylist():
            own, here, at = events_of(events, row), events_of(events, row, HERE["by"]), row["at"]
            later = [each["amount"] or 0 for each in own if at < each["at"] <= moved(at, "2d", zone, 1)]
            assert_holds(row, history(own, "spend", recent, moved(at, "1h", zone), zone))
            assert_holds(row, history(here, "here", HERE, start_of(date, zone), zone) | {"returns": math.fsum(later)})
        columns = [name for name in config.features if name != "store"]
        assert lookup.filled(table.select(["customer", "store", MOMENT]), columns).select(columns) == table.select(
            columns
        )


def test_a_time_without_a_zone_is_the_pipelines_own(tmp_path):
    events = made_up(5, days=8, zone=CHICAGO)
    local = [each | {"at": each["at"].astimezone(zoneinfo.ZoneInfo(CHICAGO)).replace(tzinfo=None)} for each in events]
    settings = {"events": {"orders": ORDERS | {"path": "orders.csv"}}, "schedule": {"timezone": CHICAGO}}
    mixed = [pair[number % 2] for number, pair in enumerate(zip(events, local, strict=True))]
    found = []
    for name, rows in {"zoned": events, "local": local, "mixed": mixed}.items():
        write_csv(tmp_path / name / "orders.csv", rows)
        found.append(rows_of(pipeline(tmp_path / name, features={"spend": SPEND}, **settings), day(5)))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(("seed", "one_file"), [(6, False), (7, True)])
def test_changing_or_adding_later_events_changes_no_row(tmp_path, seed, one_file):
    end = start_of(day(14))
    before = [each for each in made_up(seed) if each["at"] < end]
    found = []
    for name, later in {"none": [], "some": made_up(seed), "others": made_up(seed + 50, days=25)}.items():
        later = [each | {"amount": 1e30} for each in later if each["at"] >= end]
        if one_file:
            write_csv(tmp_path / name / "orders.csv", later + before)
        else:
            write_days(tmp_path / name / "orders", before + later)
            # The run's own files may reach past its midnight.
            write_csv(tmp_path / name / f"orders/{day(13)}.csv", [*before[-40:], *later[:5]])
        log = ORDERS | ({"path": "orders.csv"} if one_file else {})
        config = pipeline(tmp_path / name, events={"orders": log}, features={"spend": SPEND})
        found.append([(parsed.key, table_of(config, parsed)) for parsed in window(config, day(13)).values()])
    assert len(found[0]) == 8
    assert found[0] == found[1] == found[2]


def test_a_night_builds_its_new_day_and_a_late_event_the_days_that_depend_on_it(tmp_path):
    events = made_up(8)
    write_days(tmp_path / "orders", events)
    config = pipeline(tmp_path)
    first, second = window(config, day(18)), window(config, day(19))
    assert [date for date in second if second[date] != first.get(date)] == [day(17)]

    late = {"at": start_of(day(9)) + dt.timedelta(hours=1), "customer": "new", "store": "s0", "amount": 5}
    write_csv(tmp_path / f"orders/{day(19)}.csv", [*events[-40:], late])
    third = window(config, day(19))
    assert [date for date in third if third[date] != second[date]] == [day(number) for number in range(10, 15)]
    assert {"spend_sum_4d": 5, "customer": "new"} in table_of(config, third[day(10)]).select(
        ["spend_sum_4d", "customer"]
    ).to_pylist()


def test_a_label_is_given_only_once_its_window_has_closed(tmp_path):
    write_days(tmp_path / "orders", made_up(9, days=10))
    config = pipeline(tmp_path)
    assert {row["returns"] for row in rows_of(config, day(7))} == {"0", "1"}
    assert {row["returns"] for number in (8, 10) for row in rows_of(config, day(number))} == {None}
    with pytest.raises(MissingDataError, match=f"Events are missing from the log 'orders' on {day(10)}"):
        rows_of(config, day(11))


OWN = {"type": "history", "by": "customer", "of": "big", "take": ["count", "mean"], "over": ["6d"]}


@pytest.mark.parametrize(("lag", "delay"), [(1, "1h"), (3, None)])
def test_the_pipelines_own_label_counts_from_the_day_that_it_was_known(tmp_path, lag, delay):
    rows = [each | {"big": int((each["amount"] or 0) > 6)} for each in made_up(10, days=12)]
    write_days(tmp_path / "orders", [row | {"big": ["no", "yes"][row["big"]]} for row in rows])
    features = {"rate": OWN | {"delay": delay}, "seen": {**OWN, "of": None, "take": ["count"], "delay": delay}}
    config = pipeline(
        tmp_path, label="big", events=None, outcome=None, data=ORDERS, features=features, schedule={"lag_days": lag}
    )
    for row in rows_of(config, day(10)):
        own, cutoff = events_of(rows, row), moved(row["at"], delay, "UTC") if delay else start_of(day(10))
        known = [each for each in own if start_of(each["at"].date() + lag * DAY) <= cutoff]
        assert_holds(row, history(known, "rate", OWN, cutoff) | history(own, "seen", features["seen"], cutoff))


@pytest.mark.parametrize("timed", [False, True])
def test_an_earlier_rows_outcome_counts_once_it_has_closed(tmp_path, timed):
    events, rate = made_up(11, days=16), OWN | {"of": "returns"}
    write_days(tmp_path / "orders", events)
    config = pipeline(tmp_path, features={"rate": rate}, **({"data": {**ORDERS, "window_days": 8}} if timed else {}))
    cutoff = start_of(day(13))
    for row in rows_of(config, day(13)):
        own = [each["at"] for each in events_of(events, row)]
        if timed:
            labels = [(at, any(at < other <= at + 3 * DAY for other in own)) for at in own if at + 3 * DAY < cutoff]
        else:
            starts = [
                at for at in map(start_of, map(day, range(11))) if any(at - 5 * DAY <= other < at for other in own)
            ]
            labels = [(at, any(at <= other < at + 3 * DAY for other in own)) for at in starts]
        assert_holds(row, history([{"at": at, "returns": label} for at, label in labels], "rate", rate, cutoff))


def test_keys_of_any_length_are_told_apart():
    keys = ["a", "a\0", "ab", "é", *("x" * size + end for size in (7, 8, 15, 16, 40) for end in "yz")]
    hashes = keys_of(pa.table({"key": ["skipped", *keys, *keys[::-1]]}).slice(1), ["key"]).tolist()
    assert len(set(hashes)) == len(keys)
    assert hashes == hashes[::-1]


def test_keys_that_are_written_differently_are_refused(tmp_path):
    events = made_up(12, days=8)
    write_days(tmp_path / "orders", events)
    write_days(tmp_path / "visits", [each | {"customer": (each["customer"] or "").upper()} for each in events])
    config = pipeline(tmp_path, data={"path": "visits/{date}.csv"})
    with pytest.raises(DataError, match=r"Only 0 of \d+ rows find their 'customer' in the log 'orders'.*'HOT'|'C\d"):
        rows_on(config, day(5), Look())


def test_rows_that_are_far_from_their_files_day_are_refused(tmp_path):
    events = made_up(13, days=8)
    write_days(tmp_path / "orders", events)
    write_csv(tmp_path / f"visits/{day(6)}.csv", events[:40])
    with pytest.raises(DataError, match="dated more than a day from it"):
        rows_on(pipeline(tmp_path, data={"path": "visits/{date}.csv", "time_column": "at"}), day(6), Look())
