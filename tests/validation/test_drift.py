import datetime as dt
import functools

import numpy as np
import pyarrow as pa
import pytest

from mlcore.data.ingest.profiles import ProfileSettings
from mlcore.validation.distributions import distributions
from mlcore.validation.drift import GoodDay, judge
from mlcore.validation.limits import share_distance
from mlcore.validation.schema import tfdv
from tests.validation.days import ORDERS, configured, date, orders, profiled, replaced, thousandfold


def history(make, days=10, config=ORDERS):
    return [GoodDay(date(number), profiled(make(number), config=config)[0]) for number in range(days)]


@functools.cache
def usual_days():
    return history(orders)


def verdict(table, earlier=None, config=ORDERS, number=None):
    earlier = usual_days() if earlier is None else earlier
    day = earlier[-1].date + dt.timedelta(days=1) if number is None else date(number)
    columns = ProfileSettings.of(config).columns
    return judge(day, profiled(table, config=config)[0], earlier, columns, config.validation)


def found(*arguments, **keywords):
    return {(anomaly.check, anomaly.column) for anomaly in verdict(*arguments, **keywords)[0]}


def nights(make, days, config=ORDERS, accepted=()):
    """The days that are stopped, when each is judged against the good ones before it."""
    good, stopped = [], []
    for number, day in enumerate(history(make, days, config)):
        if not judge(day.date, day.profile, good, ProfileSettings.of(config).columns, config.validation)[0]:
            good.append(day)
            continue
        stopped.append(number)
        if number in accepted:
            good.append(GoodDay(day.date, day.profile, accepted=True))
    return stopped


FAULTS = {
    "a thousand times larger": ({"price": thousandfold}, ("scale", "price")),
    "all zero": ({"price": np.zeros_like}, ("scale", "price")),
    "half blank": ({"shop": replaced(0.5, None)}, ("missing", "shop")),
    "infinite": ({"price": replaced(0.5, np.inf)}, ("missing", "price")),
    "a marker in a few rows": ({"items": replaced(0.04, -9999)}, ("range", "items")),
    "60% new": ({"shop": replaced(0.6, "online")}, ("new_values", "shop")),
    "60% new, each once": ({"shop": lambda shops: [*map(str, range(240)), *shops[240:]]}, ("new_values", "shop")),
    "one value": ({"shop": replaced(1, "north")}, ("distribution", "shop")),
    "shifted": ({"price": lambda prices: prices + 15}, ("distribution", "price")),
    "flipped label": ({"returned": lambda labels: np.where(labels == "1", "0", "1")}, ("correlation", "returned")),
    "misaligned label": ({"returned": lambda labels: np.roll(labels, 1)}, ("correlation", "returned")),
    "cut to a tenth": ({"rows": 40}, ("rows", None)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_for_what_it_is(fault):
    changes, expected = FAULTS[fault]
    assert found(orders(10, **changes)) == {expected}


def test_the_message_gives_the_column_and_both_figures():
    (anomaly,), _ = verdict(orders(10, shop=replaced(0.5, None)))
    assert anomaly.message == "'shop' is missing in 50.0% of the rows; usually in 0.0%."
    assert (anomaly.found, anomaly.usual) == (0.5, 0)


def test_usual_days_with_a_weekday_column_are_never_stopped():
    assert nights(orders, 16) == []


def test_ten_rows_from_the_usual_distribution_are_not_called_drift():
    assert {check for seed in range(20) for check, _ in found(orders(seed, rows=10))} == {"rows"}
    assert nights(lambda number: orders(number, rows=10), 40) == []


def test_one_new_category_in_a_thousand_rows_is_a_note():
    anomalies, notes = verdict(orders(10, rows=1000, shop=replaced(0.001, "online")))
    assert not anomalies
    assert notes == ["'shop' has a new value ('online') in 1 of 1,000 rows (0.1%)."]


def test_one_outlier_and_another_spelling_of_the_label_pass():
    spelled = orders(10, price=replaced(0.001, 1e9), returned=lambda labels: np.where(labels == "1", "TRUE", "FALSE"))
    assert verdict(spelled) == ([], [])


def test_limits_follow_how_much_the_good_days_differ():
    def shifted(number, by):
        return orders(number, price=lambda prices: prices + by)

    restless = history(lambda number: shifted(number, 8 * (number % 2)))
    assert found(shifted(10, 20), restless) == set()
    assert found(shifted(10, 12)) == {("distribution", "price")}


def test_later_days_play_no_part():
    later = [GoodDay(date(11), profiled(orders(11, price=thousandfold))[0])]
    assert found(orders(10, price=thousandfold), usual_days() + later, number=10) == {("scale", "price")}


def test_quiet_weekends_are_learned():
    assert nights(lambda number: orders(number, rows=100 if number % 7 > 4 else 400), 15) == []


def test_nearly_empty_weekends_need_one_acceptance():
    assert nights(lambda number: orders(number, rows=30 if number % 7 > 4 else 600), 15, accepted=[5]) == [5]


def test_an_accepted_lasting_change_stops_one_night():
    def make(number):
        changes = {"price": thousandfold, "shop": replaced(0.6, "online")} if number >= 6 else {}
        return orders(number, **changes)

    assert nights(make, 12) == list(range(6, 12))
    assert nights(make, 12, accepted=[6]) == [6]


def test_an_accepted_holiday_does_not_excuse_a_cut_file():
    assert nights(lambda number: orders(number, rows=40 if number in (7, 10) else 400), 12, accepted=[7]) == [7, 10]


def test_a_broken_first_day_does_not_become_the_norm():
    assert nights(lambda number: orders(number, **({} if number else {"price": thousandfold})), 6) == []


def test_a_dry_day_after_wet_ones_is_not_a_zeroed_column():
    dry_shares = [0.6, 0.8, 0.7, 1, 1]
    assert nights(lambda number: orders(number, items=replaced(dry_shares[number], 0)), 5) == []


def test_a_rare_label_may_vary_but_not_vanish():
    def make(number, rows, rate):
        return orders(number, rows, returned=np.where(np.random.default_rng(number).random(rows) < rate, "1", "0"))

    assert nights(lambda number: make(number, 200, 0.005), 20) == []
    assert found(make(8, 3000, 0), history(lambda number: make(number, 3000, 0.01), 8)) == {
        ("distribution", "returned")
    }


EVERY_TYPE = configured(
    task="regression",
    label="price",
    features={
        "id": "number",
        "token": "category",
        "day_of_month": "number",
        "placed": "timestamp",
        "comment": "text",
        "embedding": {"type": "number", "shape": [3]},
        "blank": "number",
    },
)


def every_type(number, **changes):
    random = np.random.default_rng(number)
    ids = np.arange(400 * number, 400 * (number + 1))
    columns = {
        "id": ids.astype(float),
        "token": [f"t{each}" for each in ids],
        "day_of_month": np.full(400, float(date(number + 24).day)),
        "placed": pa.array(ids * 216_000_000, pa.timestamp("us")),
        "comment": ["word " * count for count in random.integers(5, 30, 400)],
        "embedding": pa.FixedSizeListArray.from_arrays(pa.array(random.normal(size=1200)), 3),
        "blank": pa.nulls(400, pa.float64()),
    }
    return orders(number, **columns | changes)


def test_ids_times_and_the_calendar_are_no_drift_even_after_a_gap():
    assert nights(every_type, 10, EVERY_TYPE) == []
    assert found(every_type(60), history(every_type, 4, EVERY_TYPE), EVERY_TYPE, number=60) == set()


def test_texts_times_and_arrays_are_judged():
    broken = every_type(
        4,
        comment=["ok"] * 400,
        placed=pa.nulls(400, pa.timestamp("us")),
        embedding=pa.FixedSizeListArray.from_arrays(pa.array(np.zeros(1200)), 3),
    )
    earlier = history(every_type, 4, EVERY_TYPE)
    assert found(broken, earlier, EVERY_TYPE) == {("scale", "comment"), ("missing", "placed"), ("scale", "embedding")}
    columns, newest = ProfileSettings.of(EVERY_TYPE).columns, profiled(broken, config=EVERY_TYPE)[0]
    shown = {each.column: each for each in distributions(columns, newest, [earlier[0].profile], {"placed"})}
    assert (shown["placed"].measure, shown["placed"].newest_missing, shown["placed"].anomalous) == (
        "hour of day",
        1,
        True,
    )
    assert sum(shown["comment"].newest) == pytest.approx(1)


@pytest.mark.parametrize(
    ("settings", "changes", "expected"),
    [
        ({"drift": False}, {"price": thousandfold}, set()),
        ({"features": {"price": {"drift": False}}}, {"price": thousandfold, "items": np.zeros_like}, {"items"}),
        ({"features": {"price": {"tolerance": 6}}}, {"price": lambda prices: prices + 15}, set()),
        ({"features": {"shop": {"max_missing": 0.6}}}, {"shop": replaced(0.5, None)}, set()),
        ({"drift": False, "features": {"shop": {"max_missing": 0}}}, {"shop": replaced(0.01, None)}, {"shop"}),
        ({"features": {"shop": {"max_new_values": 0}}}, {"shop": replaced(0.01, "online")}, {"shop"}),
        ({"features": {"price": {"max_distance": 0.1}}}, {"price": lambda prices: prices + 4}, {"price"}),
        ({"min_rows": 20}, {"rows": 40}, set()),
        ({"min_rows": 500}, {}, {None}),
    ],
)
def test_limits_can_be_overridden(settings, changes, expected):
    assert {column for _, column in found(orders(10, **changes), config=configured(validate=settings))} == expected


def test_merged_tallies_describe_the_whole():
    tables = [orders(0, rows=9000), orders(1, rows=3000, price=thousandfold)]
    profile, statistics = profiled(*tables)
    whole = pa.concat_tables(tables)
    prices, price = whole["price"].to_numpy(), profile.columns["price"]
    assert profile.columns["shop"].values["north"] == whole["shop"].to_pylist().count("north")
    assert (price.quantiles[0], price.quantiles[-1]) == (prices.min(), prices.max())
    assert price.median == pytest.approx(np.median(prices), rel=0.05)
    assert price.log_size == pytest.approx(np.log(prices).mean(), abs=0.05)
    view = tfdv.DatasetListView(statistics).get_default_slice().get_feature("price")
    assert view.proto().num_stats.mean == pytest.approx(prices.mean())


def test_the_distance_between_categories_is_tfdvs():
    (first, before), (second, after) = profiled(orders(0)), profiled(orders(1, shop=replaced(0.3, "online")))
    schema = tfdv.infer_schema(before)
    tfdv.get_feature(schema, "shop").drift_comparator.infinity_norm.threshold = 0.01
    (measured,) = tfdv.validate_statistics(after, schema, previous_statistics=before).drift_skew_info
    distance = share_distance(first.columns["shop"], second.columns["shop"])
    assert distance == pytest.approx(measured.drift_measurements[0].value)


BOOKINGS = configured(
    features={"price": "number", "items": "number", "nights": "number", "shop": "category", "agent": "category"}
)


def bookings(number, groups=(30,), **changes):
    """Each group is one booking, by an agent never seen before, that fills that many rows."""
    random = np.random.default_rng([number, 1])
    agents, nights = [f"a{each}" for each in random.integers(0, 20, 400)], random.integers(1, 15, 400).astype(float)
    table = orders(number, agent=agents, nights=nights)
    for place, rows in enumerate(groups):
        group = {"price": [90.0], "items": [5.0], "shop": ["west"], "returned": ["0"], "agent": [f"g{number}-{place}"]}
        clump = pa.table(table.slice(place, 1).to_pydict() | group).take([0] * rows)
        table = pa.concat_tables([table, clump])
    return pa.table(table.to_pydict() | {name: change(table[name].to_numpy()) for name, change in changes.items()})


def test_a_large_group_booking_passes_in_a_feed_that_has_clumps_and_hides_no_fault():
    earlier = history(lambda number: bookings(number, [30 + 20 * (number % 3)]), config=BOOKINGS)
    assert found(bookings(10, [300]), earlier, BOOKINGS) == set()
    assert found(bookings(10, [300], items=thousandfold), earlier, BOOKINGS) == {("scale", "items")}
    renamed = bookings(10, agent=lambda agents: [name.upper() for name in agents])
    assert found(renamed, earlier, BOOKINGS) == {("new_values", "agent")}


def test_the_same_clump_is_a_fault_in_a_feed_that_has_none():
    earlier = history(lambda number: bookings(number, []), config=BOOKINGS)
    assert ("new_values", "agent") in found(bookings(10, [300]), earlier, BOOKINGS)


def test_counts_that_turn_into_fractions_have_changed_their_unit():
    earlier = history(lambda number: orders(number, rows=40))
    assert found(orders(10, rows=40, items=lambda items: items * 1.1), earlier) == {("scale", "items")}


def test_a_cut_file_is_caught_among_days_whose_size_swings():
    earlier = history(lambda number: orders(number, rows=[16, 30, 45, 34, 50, 36, 24][number % 7]), 14)
    assert found(orders(14, rows=6), earlier) == {("rows", None)}
    assert found(orders(14, rows=10), earlier) == set()


@pytest.mark.parametrize("fault", FAULTS)
def test_each_check_has_a_switch(fault):
    changes, (check, _) = FAULTS[fault]
    config = configured(validate={"checks": {check: False}})
    assert check not in {check for check, _ in found(orders(10, **changes), config=config)}


def test_a_columns_switch_overrides_the_general_one():
    config = configured(validate={"checks": {"missing": False}, "features": {"shop": {"checks": {"missing": True}}}})
    assert found(orders(10, shop=replaced(0.5, None), items=replaced(0.5, None)), config=config) == {
        ("missing", "shop")
    }


def test_a_stuck_export_is_known_in_any_order_and_with_new_dates():
    earlier = history(every_type, 3, EVERY_TYPE)
    today = every_type(3)
    stuck = every_type(1, placed=today["placed"], day_of_month=today["day_of_month"]).take(np.arange(400)[::-1])
    profile = profiled(stuck.slice(0, 150), stuck.slice(150), config=EVERY_TYPE)[0]
    (anomaly,), _ = judge(date(3), profile, earlier, ProfileSettings.of(EVERY_TYPE).columns, EVERY_TYPE.validation)
    assert (anomaly.check, str(date(1)) in anomaly.message) == ("repeated", True)
    assert found(orders(3), config=configured(validate={"checks": {"repeated": False}})) == set()


def test_a_stuck_export_is_known_by_its_features_where_the_label_is_rare():
    def make(number):
        return orders(number, returned=["1"] + ["0"] * 399)

    assert found(make(2), history(make, 4)) == {("repeated", None)}


def test_a_fixed_panel_whose_rare_label_falls_alike_is_no_stuck_export():
    assert nights(lambda number: orders(0, returned=np.where(np.arange(400) == number % 3, "1", "0")), 8) == []
