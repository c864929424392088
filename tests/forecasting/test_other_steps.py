"""Series that do not keep to the pipeline's step."""

import numpy as np
import pandas as pd
import pytest

from mlcore.errors import DataError
from mlcore.features.transform.precision import lost_steps
from mlcore.features.transform.window_counts import take_census
from mlcore.records.data import SPLITS
from tests.series import Parsed, counting, last_value_forecast, lists

DAILY = pd.concat([counting(range(120), shop) for shop in "abcdef"])
SETTINGS = {"forecast": {"input_window": 28, "horizon": 7, "min_history": 2}}
OTHERS = {
    "weekly": counting(range(0, 120, 7), "other", 1e4),
    "weekly with one week absent": counting([*range(0, 100, 7), 112, 119], "other", 1e4),
    "monthly": counting([0, 31, 60, 91], "other", 1e4),
    "hourly": counting(range(120 * 24), "other", 1e4, step="60min"),
}


@pytest.mark.parametrize("other", OTHERS.values(), ids=OTHERS)
def test_a_series_at_another_step_is_named_and_neither_trained_on_nor_forecast(tmp_path, caplog, other):
    rows = pd.concat([DAILY, other], ignore_index=True)
    parsed = Parsed(tmp_path, rows, **SETTINGS)
    notes, _ = take_census(parsed.config, parsed.rule, {each: parsed.pieces(each) for each in SPLITS}, parsed.home)
    assert "1 series ('other') come at another step than 1d" in " ".join(notes)
    assert np.nanmax(lists(parsed.windows("train"), "sales")) < 1e4
    with caplog.at_level("WARNING", "mlcore"):
        assert set(last_value_forecast(tmp_path, rows, **SETTINGS).shop) == set("abcdef")
    assert "('other') come at another step" in caplog.text


@pytest.mark.parametrize(
    ("days", "more"),
    [
        ([day for day in range(120) if day % 7 < 5], {}),
        ([3, 10, 50, 52, 61, 80, 85, 97, 119], {}),
        ([*range(0, 90, 7), *range(100, 120)], {}),
        (range(0, 120, 7), {"absent": "zero"}),
    ],
    ids=["closed at weekends", "now and then", "no longer weekly", "zero on the other days"],
)
def test_absent_rows_alone_make_no_other_step(tmp_path, days, more):
    rows = pd.concat([DAILY, counting(days, "other")], ignore_index=True)
    assert "other" in set(last_value_forecast(tmp_path, rows, forecast=SETTINGS["forecast"] | more).shop)


def test_input_that_is_all_at_another_step_is_refused(tmp_path):
    with pytest.raises(DataError, match="another step than 1d"):
        last_value_forecast(tmp_path, counting(range(0, 120, 3)), forecast={"step": "1d"})


def test_a_meter_whose_steps_float32_loses_is_refused(tmp_path):
    def with_meter(level):
        meter = counting(range(120), "meter").assign(
            sales=level + np.random.default_rng(0).integers(5, 20, 120).cumsum()
        )
        return Parsed(tmp_path, pd.concat([DAILY, meter], ignore_index=True), **SETTINGS)

    parsed = with_meter(9e8)
    with pytest.raises(DataError, match=r"\('meter'\), the label 'sales' moves by about 1\d .* steps of 64.*subtract"):
        take_census(parsed.config, parsed.rule, {each: parsed.pieces(each) for each in SPLITS}, parsed.home)
    assert lost_steps(with_meter(9e5).pieces("test")[0].load()[0]) is None
