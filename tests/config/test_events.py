"""Settings of events, histories and outcomes: what they give, and what is refused before any work."""

import pytest

from mlcore.config.events import last_labelled_day, outcome_gap_days
from mlcore.config.loading import with_overrides
from mlcore.errors import ConfigError
from tests.data.events.shop import CHURN, ORDERS, SAME, day, pipeline

SPEND = CHURN["features"]["spend"]
TABLE = {"data": ORDERS, "outcome": None}
OWN = {"type": "history", "by": "customer", "of": "returns", "take": "mean", "over": "7d"}


def test_a_history_is_held_as_number_columns_and_written_as_declared(tmp_path):
    config = pipeline(tmp_path)
    assert {name: each.type for name, each in config.features.items()} == {
        "spend_count_4d": "number",
        "spend_sum_4d": "number",
    }
    assert config.model_dump(mode="json", exclude_none=True)["features"] == {"spend": SPEND | {"by": ["customer"]}}
    assert list(with_overrides(config, {"features.spend.over": "2w"}).features) == ["spend_count_2w", "spend_sum_2w"]


@pytest.mark.parametrize(
    ("within", "timed", "zone", "last", "gap"),
    [
        ("14d", False, "UTC", 7, 13),
        ("14d", True, "UTC", 6, 14),
        ("2h", False, "UTC", 20, 0),
        ("2h", True, "UTC", 19, 1),
        # The clocks go back within these hours, and might have gone forward.
        ("169h", False, "America/Chicago", 14, 7),
        ("168h", False, "America/Chicago", 14, 7),
    ],
)
def test_the_window_ends_with_the_last_closed_outcome_and_has_room_for_the_gap(
    tmp_path, within, timed, zone, last, gap
):
    data = ORDERS if timed else {"each": CHURN["data"]["each"]}
    config = pipeline(tmp_path, data=data, outcome={**SAME, "within": within}, schedule={"timezone": zone})
    assert (last_labelled_day(config, day(20)), outcome_gap_days(config)) == (day(last), gap)
    assert config.data.window_days - gap >= 28


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": {"spend": SPEND | {"over": ["7 days"]}}}, r"features.spend.over.0: '7 days' is not a duration"),
        ({"features": {"spend": SPEND | {"over": "3m"}}}, "units s, min, h, d and w"),
        ({"features": {"spend": SPEND | {"over": "0d"}}}, "holds no event"),
        ({"features": {"spend": SPEND | {"take": "avg"}}}, "Choose from: count, sum, mean"),
        ({"features": {"spend": SPEND | {"of": None}}}, "`take: sum` needs `of`"),
        ({"features": {"spend": SPEND | {"ovr": "1d"}}}, "features.spend.ovr: unknown key. Did you mean 'over'"),
        ({"features": {"spend": SPEND | {"events": "order"}}}, "no log 'order'. Did you mean 'orders'"),
        ({"features": {"spend": SPEND | {"delay": "1h"}}}, "set data.time_column"),
        ({"features": {"spend": SPEND, "spend_sum_4d": "number"}}, "gives a column 'spend_sum_4d'"),
        ({"features": {"spend": SPEND, "age": "number"}}, "make 'age' a history"),
        ({"features": {"spend": SPEND, "customer": "number"}}, "a key is matched as a category"),
        ({"features": {"rate": OWN | {"over": "3d"}}}, "labels of the last 3d are not known yet"),
        ({**TABLE, "features": {"rate": OWN}, "schedule": {"lag_days": 15}}, "labels of the last 14d"),
        ({**TABLE, "features": {"rate": OWN | {"by": "returns", "of": "amount"}}}, "'returns' is the label"),
        (
            {**TABLE, "features": {"rate": OWN | {"events": "orders"}}},
            "read the label 'returns' from the pipeline's own",
        ),
        ({**TABLE, "features": {"rate": OWN}, "split": {"test": 0.2}}, "held-out labels in the history"),
        ({**TABLE, "data": {"path": "rows.csv"}}, "needs each row's day"),
        ({"outcome": None}, "outcome: missing"),
        ({"outcome": {**SAME, "within": "7d"}}, "none is left to train on"),
        ({"outcome": {**SAME, "within": "3d", "take": "count"}}, "`count` and `sum` for a regression"),
        ({"split": {"test": 0.2}}, "shares would flatter the test score"),
        ({"data": CHURN["data"] | {"path": "rows.csv"}}, "remove path"),
        ({"events": {"orders": {"path": "orders.csv"}}}, "events.orders.time_column: required"),
        ({"events": {"orders": ORDERS | {"quiet_days": ["sundae"]}}}, "'sundae' is not a date"),
        ({"events": {"orders": ORDERS, "a/b": ORDERS}}, "only letters, digits"),
        ({**TABLE, "data": {"query_file": "rows.sql", "connection": "db"}}, "rows.sql: No such file"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=message):
        pipeline(tmp_path, **settings)


def test_a_query_file_is_read_with_the_settings(tmp_path):
    (tmp_path / "rows.sql").write_text("\ufeffselect * from rows where day = :date")
    config = pipeline(tmp_path, data={"query_file": "rows.sql", "connection": "db"})
    (tmp_path / "rows.sql").unlink()
    assert config.data.dated
    assert with_overrides(config, {}).data.query == "select * from rows where day = :date"
