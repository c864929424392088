import pandas as pd
import pytest

from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest import windows
from mlcore.data.ingest.series_keys import likely_key
from mlcore.errors import DataError
from mlcore.serving.batch import history
from tests.forecasting.test_windows import census
from tests.series import Parsed, counting, day, last_value_forecast, lists

BOTH = {"series_key": ["shop", "item"]}


def items():
    rows = (counting(range(30), f"s{s}", 1000 * s + 100 * i).assign(item=f"i{i}") for s in range(3) for i in range(4))
    return pd.concat(rows, ignore_index=True)


def test_several_columns_tell_series_apart_in_groups_too(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "_GROUP_ROWS", 100)
    parsed = Parsed(tmp_path, items(), forecast=BOTH)
    assert census(parsed) == (["The rows are 12 series with a step of 1d and a season of 7 steps."], 0)
    assert len(set(lists(parsed.windows("test"), TARGET)[:, 0] // 100)) == 12


def test_series_that_share_a_key_stop_the_run_and_later_corrections_do_not(tmp_path):
    with pytest.raises(DataError, match="270 of 360 rows have the same 'shop' and the same step"):
        census(Parsed(tmp_path, items()))
    corrected = counting(range(30), base=0.5).assign(delivered=day(29))
    assert census(Parsed(tmp_path, counting(range(29)), corrected))[1] == 29


def test_one_key_that_hides_two_series_stops_however_many_are_sound(tmp_path):
    rows = pd.concat([*(counting(range(30), f"s{s}") for s in range(20)), counting(range(30), "s0", 500)])
    with pytest.raises(DataError, match="30 of 630 rows have the same 'shop'"):
        census(Parsed(tmp_path, rows.reset_index(drop=True)))


def test_predict_names_the_column_that_the_key_lacks(tmp_path):
    with pytest.raises(DataError, match=r'Set `forecast.series_key: \["shop", "item"\]`'):
        last_value_forecast(tmp_path, items())


def test_an_id_or_a_measurement_is_not_taken_for_the_key():
    rows = items().assign(id=lambda rows: rows.index, visits=lambda rows: rows.index % 97, region="north")
    assert sorted(likely_key(rows.drop(columns="sales"), "time")) == ["item", "shop"]
    assert likely_key(rows[["time", "id"]], "time") is None


def test_predict_gives_the_same_rows_while_holding_few(tmp_path, monkeypatch):
    rows = items().sample(frac=1, random_state=0)
    whole = last_value_forecast(tmp_path, rows, forecast=BOTH)
    assert list(whole) == ["shop", "item", "time", "step", "prediction"]
    assert sorted(whole.prediction[::2]) == [1000 * s + 100 * i + 29 for s in range(3) for i in range(4)]
    monkeypatch.setattr(history, "_ROWS_HELD", 30)
    parts = [last_value_forecast(tmp_path, rows, files=9, shard=f"{index}/5", forecast=BOTH) for index in range(5)]
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), whole)
