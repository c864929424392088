"""The history that the server fills in is the newest day's, or an error."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pytest

from mlcore.config.schedule import Schedule
from mlcore.errors import DataError, MissingDataError
from mlcore.serving.server.history import NightlyHistory
from tests.data.events import shop

ZONE = "America/Chicago"
EVENTS = shop.made_up(0, days=7, zone=ZONE)
SPEND = shop.CHURN["features"]["spend"]
ROWS = pa.table({"customer": ["hot"]})


@pytest.fixture
def opened(tmp_path, monkeypatch):
    def histories(today, days, **sections):
        monkeypatch.setattr(Schedule, "local_day", lambda *_: shop.day(today))
        arrived = [each for each in EVENTS if each["at"] < shop.start_of(shop.day(days), ZONE)]
        shop.write_days(tmp_path / "orders", arrived, ZONE)
        found = NightlyHistory.all_of(shop.pipeline(tmp_path, schedule={"timezone": ZONE}, **sections), max_days=1)
        for each in found:
            each.refresh(last_run=shop.day(4))
        return found

    return histories


def filled(history, day):
    noon = shop.start_of(shop.day(day), ZONE) + dt.timedelta(hours=12)
    (row,) = history.filled(ROWS, history.columns, np.array([int(noon.timestamp()) * 10**6])).to_pylist()
    return {name: row[name] for name in history.columns}


def true_history(day):
    own = shop.events_of(EVENTS, {"customer": "hot"})
    return pytest.approx(shop.history(own, "spend", SPEND, shop.start_of(shop.day(day), ZONE), ZONE))


def test_yesterdays_state_serves_until_todays_has_come_and_an_older_one_does_not(opened, tmp_path):
    (history,) = opened(today=7, days=5)
    assert history.day == shop.day(5) and "only up to" in history.problem
    with pytest.raises(MissingDataError, match=f"'spend_count_4d' has the events only up to {shop.day(4)}"):
        filled(history, 7)
    assert filled(history, 6) == true_history(5)

    shop.write_days(tmp_path / "orders", EVENTS, ZONE)
    history.refresh(last_run=shop.day(4))
    assert (filled(history, 7), filled(history, 6), history.problem) == (true_history(7), true_history(6), None)
    with pytest.raises(DataError, match="not loaded for rows before"):
        filled(history, 5)


def test_a_history_with_a_short_delay_has_to_be_sent_and_the_others_are_still_filled_in(opened):
    features = {"spend": SPEND, "recent": SPEND | {"take": ["count"], "delay": "1h"}}
    nightly, recent = opened(today=7, days=7, features=features, data=shop.ORDERS | {"time_column": "at"})
    assert filled(nightly, 7) == true_history(7)
    with pytest.raises(DataError, match=r"up to 1h before .* Send the inputs recent_count_4d"):
        filled(recent, 7)
