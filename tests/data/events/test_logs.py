"""A log is waited for, checked day by day, and never read as if a missing day were a quiet one."""

import datetime as dt
import sqlite3

import pytest

from mlcore.data.events.logs import days_late, empty_days
from mlcore.data.events.needs import Span
from mlcore.data.sources.connections import connection_variables
from mlcore.data.sources.partitions import awaited, refresh_window
from mlcore.errors import ConfigError, DataError, MissingDataError
from mlcore.pipeline.commands.check import dry_run
from mlcore.pipeline.commands.intervene import accept_day
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.validate import validate
from mlcore.runs.run import Run
from tests.data.events.shop import DAY, ORDERS, day, made_up, pipeline, rows_of, start_of, write_csv, write_days

LAST = day(15)
EVENTS = made_up(20, days=16)


def validated(config, date=LAST):
    return validate(plan(config, date)).value


def written(folder, events, one_file, **log):
    write_csv(folder / "orders.csv", events) if one_file else write_days(folder / "orders", events)
    return pipeline(folder, events={"orders": ORDERS | ({"path": "orders.csv"} if one_file else {}) | log})


def without(date):
    return [each for each in EVENTS if each["at"].date() != date]


def test_a_run_waits_for_its_own_day_of_events_unless_that_may_be_quiet(tmp_path):
    config = written(tmp_path, without(LAST), False)
    assert awaited(config, LAST - DAY) is None
    assert f"{LAST} of the log 'orders' is missing" in str(awaited(config, LAST))
    assert "`events.orders.path`" in str(awaited(config, LAST))
    assert awaited(pipeline(tmp_path, events={"orders": ORDERS | {"quiet_days": "monday"}}), LAST) is None


@pytest.mark.parametrize(("one_file", "missing"), [(False, day(8)), (True, day(8)), (True, LAST)])
def test_a_missing_day_stops_the_run_until_it_is_declared_quiet(tmp_path, one_file, missing):
    with pytest.raises(MissingDataError, match=f"missing from the log 'orders' on {missing},.*orders.quiet_days"):
        validated(written(tmp_path, without(missing), one_file))
    assert validated(written(tmp_path, without(missing), one_file, quiet_days=[str(missing)])).partitions


def test_a_gap_at_the_start_of_the_window_is_not_taken_for_the_start_of_the_log(tmp_path):
    config = written(tmp_path, [each for each in made_up(20) if not day(3) <= each["at"].date() <= day(5)], False)
    with pytest.raises(MissingDataError, match=str(day(5))):
        validated(config, day(19))


def test_a_log_that_begins_inside_a_window_is_said_to(tmp_path):
    [warning] = validated(written(tmp_path, EVENTS, False), day(12)).warnings
    assert f"The first day of the log 'orders' is {day(0)}, and the rows' windows reach back to {day(-2)}" in warning


def test_rows_from_before_a_log_began_are_not_trained_on_as_if_nothing_had_happened(tmp_path):
    write_days(tmp_path / "visits", [each | {"returns": int(each["store"] == "s0")} for each in EVENTS])
    write_days(tmp_path / "orders", [each for each in EVENTS if each["at"].date() >= day(11)])
    config = pipeline(tmp_path, outcome=None, data={"path": "visits/{date}.csv"})
    assert [each.date for each in validated(config).partitions] == [day(number) for number in range(11, 16)]


@pytest.mark.parametrize("one_file", [False, True])
def test_a_broken_day_of_events_stops_every_run_that_spans_it_until_it_is_accepted(tmp_path, one_file):
    in_cents = [
        each | {"amount": 100 * (each["amount"] or 1)} if each["at"].date() == day(14) else each for each in EVENTS
    ]
    config = written(tmp_path, in_cents, one_file)
    with pytest.raises(DataError, match=f"(?s){day(14)}: 'amount' is .* times larger.*--date {day(14)}"):
        validated(config)
    accept_day(config, day(14))
    assert validated(config).partitions[-1].date == day(13)


def test_exports_that_repeat_the_day_before_stop_the_run(tmp_path):
    for date in map(day, range(16)):
        write_csv(tmp_path / f"orders/{date}.csv", [each for each in EVENTS if date - DAY <= each["at"].date() <= date])
    with pytest.raises(DataError, match=f"files of {day(1)} and of {day(2)} both hold the events of {day(1)}"):
        validated(pipeline(tmp_path))


@pytest.mark.parametrize("keeps", [False, True])
def test_a_wild_label_is_left_out_of_the_history_of_the_label(tmp_path, keeps):
    rows = [each | {"customer": "c1", "amount": 1 + place % 37} for place, each in enumerate(EVENTS[:120])]
    rows[50]["amount"] = -9999999
    write_days(tmp_path / "orders", rows)
    features = {"least": {"type": "history", "by": "customer", "of": "amount", "take": "min", "over": "2d"}}
    settings = {"task": "regression", "label": "amount", "data": ORDERS, "split": {"keep_wild_labels": keeps}}
    config = pipeline(tmp_path, events=None, outcome=None, features=features, **settings)
    assert {row["least_min_2d"] for row in rows_of(config, day(2))} == {-9999999 if keeps else 1}


def test_an_unreadable_event_names_the_logs_own_setting(tmp_path):
    config = written(tmp_path, [*EVENTS, EVENTS[200] | {"amount": "lots"}], False)
    with pytest.raises(DataError, match=r"'lots'.*`events.orders.max_bad_rows`"):
        validated(config)


def test_check_finds_a_column_that_the_log_lacks(tmp_path):
    with pytest.raises(DataError, match="has no rows with 'when'"):
        dry_run(written(tmp_path, EVENTS, False, time_column="when"), LAST)


def test_outcomes_are_not_taken_from_a_day_that_is_not_over(tmp_path):
    today = dt.datetime.now(dt.UTC).date()
    write_csv(tmp_path / f"orders/{today}.csv", [EVENTS[0] | {"at": start_of(today)}])
    with pytest.raises(ConfigError, match="is not over"):
        validated(pipeline(tmp_path), today)


def test_files_named_for_the_day_of_their_export_end_the_window_a_day_earlier(tmp_path):
    for date in map(day, range(1, 16)):
        write_csv(tmp_path / f"orders/{date}.csv", [each for each in EVENTS if each["at"].date() == date - DAY])
    found = validated(pipeline(tmp_path))
    assert found.partitions[-1].date == day(12)
    assert "come in the files of a later day" in found.warnings[-1]


def test_events_from_a_query_give_the_rows_of_files_and_keep_their_url_secret(tmp_path, monkeypatch):
    with sqlite3.connect(tmp_path / "shop.db") as database:
        database.execute("create table orders (at, customer, store, amount)")
        rows = [(f"{each['at']:%F %T}", each["customer"], each["store"], each["amount"]) for each in EVENTS]
        database.executemany("insert into orders values (?, ?, ?, ?)", rows)
    (tmp_path / "orders.sql").write_text("select * from orders where at >= :date and at < :next_date")
    log = {"query_file": "orders.sql", "connection": "sqlite:///shop.db", "time_column": "at"}
    config = pipeline(tmp_path, events={"orders": log})
    assert rows_of(config, day(10)) == rows_of(written(tmp_path / "files", EVENTS, False), day(10))

    stored = Run.open(plan(config, LAST).folder.url)
    assert "shop.db" not in (stored.folder / "plan.json").read_bytes().decode()
    with pytest.raises(ConfigError, match=r"events\.orders\.connection"):
        refresh_window(stored.config, LAST)
    for name, value in connection_variables(config).items():
        monkeypatch.setenv(name, value)
    refresh_window(stored.config, LAST)
    assert validate(stored).value.partitions[-1].date == day(13)


@pytest.mark.parametrize(
    ("a_day", "empty", "missing"),
    [(50, [20], [20]), (50, [6, 13, 20, 27], []), (2, [20], []), (2, range(20, 28), range(20, 28))],
    ids=["busy", "closed once a week", "sparse", "sparse and stopped"],
)
def test_an_empty_day_is_missing_only_beyond_chance(a_day, empty, missing):
    counts = {day(number): a_day for number in range(28) if number not in empty}
    assert empty_days(counts, Span(day(10), day(27)), lambda _: False) == list(map(day, missing))


@pytest.mark.parametrize(("late", "days"), [(5, 0), (30, 1)])
def test_a_few_late_events_do_not_hold_the_window_back(late, days):
    assert days_late((day(n), {day(n): 100 - late, day(n - 1): late}) for n in range(7)) == days
