import datetime as dt

import pyarrow.csv
import pytest

from mlcore.errors import MissingDataError
from mlcore.validation.freshness import require_fresh
from tests.validation.days import Project, date, orders

RHYTHMS = {
    "daily": ([date(number) for number in range(10)], 1),
    "daily, after an outage": ([date(number) for number in [*range(20), 40, 41]], 1),
    "business days": ([date(number) for number in range(40) if number % 7 < 5], 3),
    "business days, from a Monday": ([date(number) for number in range(36) if number % 7 < 5], 1),
    "weekly, on the last day of the next week": ([date(7 * number) for number in range(8)], 13),
    "monthly, on the last day of the next month": ([dt.date(2023, month, 1) for month in range(1, 13)], 61),
}


@pytest.mark.parametrize(("days", "due"), RHYTHMS.values(), ids=RHYTHMS)
def test_a_run_stops_from_the_day_that_a_row_is_due_whatever_comes_later(days, due):
    last, future = days[-1], [date(900)]
    require_fresh(days + future, last + dt.timedelta(due - 1))
    with pytest.raises(MissingDataError, match=f"is dated {last}"):
        require_fresh(days + future, last + dt.timedelta(due))


def test_one_file_whose_rows_end_early_stops_the_run(tmp_path):
    project = Project(tmp_path, data={"path": "all.csv", "time_column": "at"})
    pyarrow.csv.write_csv(orders(0, at=[str(date(row % 5)) for row in range(400)]), tmp_path / "all.csv")
    assert project.validate(4).value.notes == []
    with pytest.raises(MissingDataError, match=f"feed seems to have stopped.*--date {date(4)}.*lag_days"):
        project.validate(5)


def test_rows_that_a_forecast_has_in_advance_do_not_hide_that_its_labels_have_stopped(tmp_path):
    settings = {"task": "forecast", "label": "sold", "features": {"price": "number"}}
    forecast = {"input_window": 2, "horizon": 1, "known_future": ["price"]}
    project = Project(tmp_path, data={"path": "all.csv", "time_column": "at"}, forecast=forecast, **settings)
    rows = [f"{date(number)},{number},{number if number < 10 else ''}" for number in range(20)]
    (tmp_path / "all.csv").write_text("\n".join(["at,price,sold", *rows, ""]))
    assert project.validate(9).value.partitions
    with pytest.raises(MissingDataError, match=f"is dated {date(9)}"):
        project.validate(10)
