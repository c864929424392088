import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from mlcore.data.columns.declared import BLOCK, NAIVE, SLICE, TARGET
from mlcore.data.ingest import windows
from mlcore.data.ingest.split_rules import trained_rows_of, was_trained_on
from mlcore.errors import DataError
from mlcore.features.transform.window_counts import take_census
from mlcore.records.data import SPLITS, TrainedRows
from tests.series import Parsed, counting, day, lists

NAN = np.nan
SPLIT = {"eval_days": 5, "test_days": 5}


def window_before(table, first_target):
    (row,) = np.flatnonzero(lists(table, TARGET)[:, 0] == first_target)
    return table.slice(row, 1)


def census(parsed):
    return take_census(parsed.config, parsed.rule, {split: parsed.pieces(split) for split in SPLITS}, parsed.home)


def test_windows_cross_partitions_but_not_series_in_whatever_order_rows_come(tmp_path):
    rows = pd.concat([counting(range(30)), counting(range(30), "b", base=1000)]).sample(frac=1, random_state=0)
    table = Parsed(tmp_path, rows[:25], rows[25:], split=SPLIT, forecast={"min_history": 4}).windows("train")
    whole = np.hstack([lists(table, "sales"), lists(table, TARGET)])
    assert sorted(whole[:, 0]) == [*range(15), *range(1000, 1015)]
    assert (np.diff(whole) == 1).all()


def test_targets_stay_in_their_split_and_history_reaches_back(tmp_path):
    parsed = Parsed(tmp_path, counting(range(30)), split=SPLIT)
    targets = {split: lists(parsed.windows(split), TARGET) for split in SPLITS}
    assert [(each.min(), each.max()) for each in targets.values()] == [(2, 19), (20, 24), (25, 29)]
    assert lists(parsed.windows("test"), "sales")[0].tolist() == [21, 22, 23, 24]


def test_partial_horizons_have_no_target_after_their_split_or_a_long_gap(tmp_path):
    rows = counting([*range(8), *range(10, 30)])
    parsed = Parsed(tmp_path, rows, split=SPLIT, forecast={"horizon": 4, "max_gap": 1, "known_future": ["price"]})
    parsed.rule = parsed.rule.model_copy(update={"partial_horizons": "train"})
    table = parsed.windows("train")
    assert_array_equal(lists(window_before(table, 7), TARGET), [[7, NAN, NAN, NAN]])
    assert_array_equal(lists(window_before(table, 18), TARGET), [[18, 19, NAN, NAN]])
    assert lists(window_before(table, 18), "price")[0, -4:].tolist() == [-18, -19, -20, -21]
    assert np.isfinite(lists(parsed.windows("eval"), TARGET)).all()


def test_rows_after_the_runs_date_and_before_its_window_are_not_read(tmp_path):
    parsed = Parsed(tmp_path, counting(range(60)), date=day(39), data={"window_days": 30}, split=SPLIT)
    assert np.nanmin(lists(parsed.windows("train"), "sales")) == 10
    assert lists(parsed.windows("test"), TARGET).max() == 39


def test_a_short_gap_is_missing_values_and_a_long_one_ends_the_windows(tmp_path):
    steps = [*range(6), *range(7, 12), *range(15, 40)]
    table = Parsed(tmp_path, counting(steps), split=SPLIT, forecast={"max_gap": 2, "input_window": 8, "min_history": 2})
    table = table.windows("train")
    assert_array_equal(lists(window_before(table, 5), TARGET), [[5, NAN]])
    assert_array_equal(lists(window_before(table, 9), "sales"), [[1, 2, 3, 4, 5, NAN, 7, 8]])
    assert_array_equal(lists(window_before(table, 17), "sales"), [[NAN] * 6 + [15, 16]])
    assert not np.isin([11, 15, 16], lists(table, TARGET)[:, 0]).any()


def test_the_last_labelled_row_of_a_step_wins(tmp_path):
    corrected, blank = counting([5], base=0.5), counting([5, 6]).assign(sales=NAN)
    table = Parsed(tmp_path, counting(range(30)), corrected, blank, split=SPLIT).windows("train")
    assert lists(window_before(table, 8), "sales").tolist() == [[4, 5.5, 6, 7]]


def test_a_value_that_is_delivered_again_is_not_tested_on(tmp_path):
    first, again = counting(range(30)), counting(range(15, 30)).assign(delivered=day(29))
    assert lists(Parsed(tmp_path, first, again, split=SPLIT).windows("test"), TARGET).min() == 25


def test_known_inputs_cover_the_horizon_and_static_ones_are_one_value(tmp_path):
    features = {"price": "number", "shop": "category", "time": "timestamp"}
    forecast = {"known_future": ["price"], "static": ["shop"]}
    rows = counting([*range(8), *range(9, 30)])
    window = window_before(Parsed(tmp_path, rows, features=features, forecast=forecast).windows("train"), 10)
    assert_array_equal(lists(window, "price"), [[-6, -7, NAN, -9, -10, -11]])
    assert window["shop"].to_pylist() == ["a"]
    assert [time.date() for time in window["time"][0].as_py()] == [day(6), day(7), day(8), day(9)]


def test_several_labels_are_laid_out_step_by_step(tmp_path):
    table = Parsed(tmp_path, counting(range(30)), label=["sales", "price"], split=SPLIT).windows("test")
    assert lists(table, TARGET)[0].tolist() == [25, -25, 26, -26]


def test_the_naive_forecast_repeats_the_last_season_and_looks_past_gaps(tmp_path):
    rows = counting([*range(19), *range(20, 40)])
    table = Parsed(tmp_path, rows, split=SPLIT, forecast={"horizon": 5, "season": 3}).windows("train")
    assert lists(window_before(table, 10), NAIVE).tolist() == [[7, 8, 9, 7, 8]]
    assert lists(window_before(table, 21), NAIVE).tolist() == [[18, 16, 20, 18, 16]]
    assert lists(window_before(table, 2), NAIVE).tolist() == [[1, 0, 1, 1, 0]]


def test_a_window_takes_its_weight_and_its_slice_from_its_targets(tmp_path):
    rows = counting(range(30)).assign(worth=np.arange(30.0))
    table = Parsed(tmp_path, rows, weight="worth", gate={"slices": ["price"]}, split=SPLIT).windows("test")
    assert table["worth"].to_pylist() == [25.5, 26.5, 27.5, 28.5]
    assert table[SLICE + "price"].to_pylist() == [-25, -26, -27, -28]


def test_a_window_is_exposed_if_any_of_its_targets_was_trained_on(tmp_path):
    parsed = Parsed(tmp_path, counting(range(30)), split=SPLIT)
    table = parsed.windows("test")
    assert not was_trained_on(table, [trained_rows_of(parsed.rule, parsed.partitions)], parsed.rule).any()
    assert was_trained_on(table, [TrainedRows(days=[(day(27), day(27))])], parsed.rule).tolist() == [
        False,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(("test_days", "blocks"), [(40, 10), (8, 4)])
def test_series_share_blocks_unless_there_are_too_few_periods(tmp_path, test_days, blocks):
    rows = pd.concat([counting(range(80)), counting(range(80), "b")])
    table = Parsed(tmp_path, rows, split={"test_days": test_days}).windows("test")
    assert len(table[BLOCK].unique()) == blocks
    assert table[BLOCK][0] == table[BLOCK][3] != table[BLOCK][4]


def test_a_ready_made_test_split_continues_the_history_of_the_data(tmp_path):
    parsed = Parsed(tmp_path, counting(range(30)), test=counting(range(30, 34)), data={"test_path": "test.csv"})
    assert lists(parsed.windows("test"), TARGET).tolist() == [[30, 31], [31, 32], [32, 33]]
    assert lists(parsed.windows("test"), "sales")[0].tolist() == [26, 27, 28, 29]
    assert lists(parsed.windows("eval"), TARGET).max() == 29


def test_small_pieces_hold_the_same_windows_as_one_large_piece(tmp_path, monkeypatch):
    parsed = Parsed(tmp_path, pd.concat(counting(range(30), f"s{n}", base=100 * n) for n in range(5)), split=SPLIT)
    whole = parsed.windows("train")
    monkeypatch.setattr(windows, "_GROUP_ROWS", 15)
    monkeypatch.setattr(windows, "_PIECE_CELLS", 100)
    parts = [piece.read() for piece in parsed.pieces("train")]
    assert max(map(len, parts)) < len(whole) / 3
    assert sorted(lists(pa.concat_tables(parts), TARGET).tolist()) == sorted(lists(whole, TARGET).tolist())


def test_too_many_windows_are_sampled_over_the_whole_season(tmp_path):
    parsed = Parsed(tmp_path, counting(range(710)), split=SPLIT, forecast={"max_windows": 100})
    firsts = lists(parsed.windows("train"), TARGET)[:, 0]
    assert len(firsts) == 100
    assert set(firsts % 7) == set(range(7))
    assert "100 of the 697 train windows were sampled" in census(parsed)[0][-1]


def test_what_was_bridged_or_left_out_is_counted(tmp_path):
    gaps = counting([*range(5), *range(6, 10), *range(16, 30)])
    blank = counting(range(30), "b").assign(sales=lambda rows: rows.sales.where(rows.sales != 9))
    notes, dropped = census(Parsed(tmp_path, gaps, counting([1, 2]), blank, counting(range(3), "new"), split=SPLIT))
    assert notes == [
        "The rows are 3 series with a step of 1d and a season of 7 steps.",
        "Rows that repeat a step of their series, and gave way to a later row: 2.",
        "Rows without a label: 1.",
        "Gaps of up to 3 steps, which windows cross as missing values: 2.",
        "Longer gaps, which no window crosses: 1.",
        "Series with too little history for a window, which were left out: 1.",
    ]
    assert dropped == 2 + 1 + 3


def test_a_split_shorter_than_the_horizon_is_explained(tmp_path):
    with pytest.raises(DataError, match=r"test split \(2024-01-30 to 2024-01-30\) has no window.*split.test_days"):
        census(Parsed(tmp_path, counting(range(30)), split={"test_days": 1}))
