import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mlcore.data.columns.declared import DAY
from mlcore.data.readers import rows as limits
from mlcore.errors import DataError
from tests.data.readers import forms
from tests.data.readers.reading import column, read, saved

MOMENT = dt.datetime(2024, 3, 14, 15, 30, tzinfo=dt.UTC)
MIDNIGHT = MOMENT.replace(hour=0, minute=0)


def stored(folder, kind, values):
    table = pa.table({"y": [1] * len(values), "x": values})
    return read(saved(folder, forms.parquet(table), "rows.parquet"), {"x": kind})["x"]


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1", "?", "3", "NA", "null", " 4 ", "inf", "NaN"], ",", [1, None, 3, None, None, 4, None, None]),
        (["1.234", "+5", ".5", "1e-3"], ",", [1.234, 5, 0.5, 0.001]),
        (["TRUE", "no", "\u22122.5"], ",", [1, 0, -2.5]),
        (["1,234.5", "1,234", "12,34,567"], ",", [1234.5, 1234, 1234567]),
        (["227", "1,400", "1,416"], ",", [227, 1400, 1416]),
        (["858", "1.300", "2.528"], "\t", [858, 1300, 2528]),
        (["858", "1.300", "2.5"], "\t", [858, 1.3, 2.5]),
        (["1.300", "2.528"], "\t", [1.3, 2.528]),
        (["1,5", "1,234"], ",", [1.5, 1.234]),
        (["1.234,5", "1.234"], ";", [1234.5, 1234]),
        (["0.5", "1.234"], ";", [0.5, 1.234]),
        (["1 234,5", "1\u00a0234", "1'234"], ";", [1234.5, 1234, 1234]),
    ],
)
def test_numbers_are_read_as_they_are_written(tmp_path, cells, delimiter, expected):
    assert column(tmp_path, "number", cells, delimiter) == expected


@pytest.mark.parametrize(("cell", "delimiter", "with_comma"), [("1,234", ",", 1.234), ("1.234", ";", 1234)])
def test_a_number_with_two_readings_is_not_guessed(tmp_path, cell, delimiter, with_comma):
    with pytest.raises(DataError, match=rf"line 3: column 'x' holds '{cell}'.*data.csv.decimal"):
        column(tmp_path, "number", ["5", cell], delimiter)
    assert column(tmp_path, "number", [cell], delimiter, decimal=",") == [with_comma]


def test_a_decimal_comma_in_one_column_settles_the_points_in_another(tmp_path):
    assert read(saved(tmp_path, "x\ty\n1.234\t0,5\n")).rows == [{"x": 1234, "y": 0.5}]


@pytest.mark.parametrize("cell", ["12%", "$5", "1,2,3", "1 2", "0x10", "1_000", "١٢"])
def test_what_is_no_number_is_refused(tmp_path, cell):
    with pytest.raises(DataError, match="line 3: column 'x' holds"):
        column(tmp_path, "number", ["1.5", cell])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,173.90", "-$5.00", "($2.50)", "$-1", "", "0"], [1173.9, -5, -2.5, -1, None, 0]),
        (["1.234,50\u00a0€", "-3 €"], [1234.5, -3]),
        (["R$ 2,5"], [2.5]),
        (["0%", "12.5%", "NA", "-5 %"], [0, 0.125, None, -0.05]),
        (["0%"], [0]),
    ],
)
def test_money_and_percentages_are_numbers(tmp_path, cells, expected):
    assert column(tmp_path, "number", cells) == expected


@pytest.mark.parametrize("cells", [["$5", "€5"], ["5%", "5"], ["$5", "5$5"]])
def test_a_column_has_one_unit_throughout(tmp_path, cells):
    with pytest.raises(DataError, match=r"line 3: .* is not a number in [$%]"):
        column(tmp_path, "number", cells)


@pytest.mark.parametrize("kind", ["number", "category", "text", "timestamp"])
def test_the_null_of_database_dumps_is_missing_in_every_type(tmp_path, kind):
    assert column(tmp_path, kind, ["\\N"]) == [None]


def test_a_month_is_its_first_day(tmp_path):
    assert column(tmp_path, "timestamp", ["2024-03"]) == [MIDNIGHT.replace(day=1)]


@pytest.mark.parametrize("last", [2.5, "2.5"])
def test_a_dotted_name_reads_a_field_of_a_struct(tmp_path, last):
    carts = [{"Sum": 1.5, "shop": {"id": 2**60 + 1}}, None, {"Sum": last, "shop": None}]
    rows = [{"y": 1, "cart": cart} for cart in carts]
    for write in [forms.json_lines] + [forms.parquet] * (last == 2.5):
        found = read(saved(tmp_path, write(rows), "rows"), {"cart.sum": "number", "cart.shop.id": "category"})
        assert (found["cart.sum"], found["cart.shop.id"]) == ([1.5, None, 2.5], [str(2**60 + 1), None, None])


def test_markers_can_be_added(tmp_path):
    assert column(tmp_path, "number", ["-999", "-999.0", "1"], missing=["-999"]) == [None, None, 1]
    assert column(tmp_path, "number", ["unknown", "NA", "1"], missing=["unknown"]) == [None, None, 1]
    assert column(tmp_path, "category", ["NA", "DE"], missing=["NA"]) == [None, "DE"]


def test_categories_stay_exact(tmp_path):
    cells = ["NA", "02116", "2116", "12345678901234567890123", "7.50", "1e3"]
    assert column(tmp_path, "category", cells) == cells
    assert stored(tmp_path, "category", [2**63 - 1]) == [str(2**63 - 1)]


def test_seven_is_one_category_however_it_is_stored(tmp_path):
    assert column(tmp_path, "category", ["7", "7.0", " 7.00 ", ""]) == ["7", "7", "7", None]
    for values in ([7], [7.0], [Decimal("7.00")], pa.array(["7"]).dictionary_encode(), [b"7"], [[7]]):
        assert stored(tmp_path, "category", values) == ["7"]
    assert stored(tmp_path, "category", [1e15, 0.5, float("nan")]) == ["1000000000000000", "0.5", None]


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("number", [Decimal("1.234")], [1.234]),
        ("number", [True, None], [1, None]),
        ("number", pa.array(["1.5", "NA"], pa.large_string()), [1.5, None]),
        ("number", pa.nulls(1), [None]),
        ("category", [True], ["true"]),
        ("category", ["True", "FALSE", "Trueman"], ["true", "false", "Trueman"]),
        ("category", [dt.date(2024, 3, 14)], ["2024-03-14"]),
        ("timestamp", [dt.date(2024, 3, 14)], [MIDNIGHT]),
        ("timestamp", pa.array([MOMENT], pa.timestamp("ns", "Asia/Tokyo")), [MOMENT]),
        ("timestamp", [MOMENT.replace(tzinfo=None)], [MOMENT]),
        ("timestamp", [int(MOMENT.timestamp())], [MOMENT]),
        ("timestamp", pa.nulls(1), [None]),
    ],
)
def test_a_stored_type_is_cast_to_the_declared_one(tmp_path, kind, values, expected):
    assert stored(tmp_path, kind, values) == expected


@pytest.mark.parametrize("values", [["1", "many"], [None, MOMENT], [[1], [1, 2]], [b"1", b"\xff"], [None, {"a": 1}]])
def test_what_cannot_be_cast_names_file_column_and_value(tmp_path, values):
    with pytest.raises(DataError, match=r"rows.parquet, line 2: column 'x' holds ."):
        stored(tmp_path, "number", values)


def test_a_column_that_is_not_used_never_blocks_a_file(tmp_path):
    odd = {"s": [{"a": [1]}], "b": [b"\xff"], "t": [dt.time(1)], "l": [[[1], []]], "d": [dt.timedelta(1)]}
    path = saved(tmp_path, forms.parquet(pa.table({"y": [1], "x": [2], **odd})), "rows.parquet")
    assert read(path, split={"test": 0.2}).rows == [{"y": 1, "x": 2}]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-14T15:30:00Z",
        "2024-03-14 15:30",
        "2024-03-14T16:30:00.000000000+01:00",
        "2024-03-14 10:30:00 -0500",
        "2024-03-14 15:30:00 UTC",
        "2024/3/14 15:30",
        "20240314153000",
        "20240314T153000Z",
        "3/14/2024 3:30 PM",
        "14.03.24 15:30",
        "14-Mar-2024 15:30",
        "March 14th, 2024 at 3:30pm",
        "Thu, 14 Mar 2024 15:30:00 GMT",
        "1710430200",
        "1710430200.0",
        "1710430200000",
        "1710430200000000000",
    ],
)
def test_spellings_of_one_instant(tmp_path, cell):
    assert column(tmp_path, "timestamp", [cell, "NA"]) == [MOMENT, None]


@pytest.mark.parametrize("cell", ["45365", "2024", "2024-02-30", "15:30", "2024-03-14 15:30 EST", "soon"])
def test_what_is_no_instant_is_refused(tmp_path, cell):
    with pytest.raises(DataError, match=r"line 2.*data.csv.date_format"):
        column(tmp_path, "timestamp", [cell])


@pytest.mark.parametrize(("layout", "cell"), [("spreadsheet", "45365"), ("%j of %Y", "074 of 2024")])
def test_a_date_format_can_be_set(tmp_path, layout, cell):
    assert column(tmp_path, "timestamp", [cell, "2024-03-14"], date_format=layout) == [MIDNIGHT] * 2


def test_day_and_month_are_never_guessed(tmp_path):
    with pytest.raises(DataError, match=r"line 3: column 'x' holds '01/02/2024'.*data.csv.day_first"):
        column(tmp_path, "timestamp", ["01/01/2024", "01/02/2024"])
    assert column(tmp_path, "timestamp", ["01/02/2024"], day_first=True)[0].month == 2
    assert column(tmp_path, "timestamp", ["01/02/2024"], day_first=False)[0].month == 1


def test_a_date_far_down_the_file_settles_the_order_and_a_contrary_one_is_bad(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 40)
    monkeypatch.setattr(limits, "PIECE_BYTES", 80)
    assert {moment.month for moment in column(tmp_path, "timestamp", ["01/02/2024"] * 9 + ["13/02/2024"])} == {2}
    with pytest.raises(DataError, match="'02/13/2024'"):
        column(tmp_path, "timestamp", ["13/02/2024", "02/13/2024"])


def test_a_row_belongs_to_the_day_of_its_partition_or_else_of_its_time(tmp_path):
    path = saved(tmp_path, "y,x,t\n1,1,2024-03-14 23:00\n1,1,2024-03-14T23:00Z\n1,1,1969-12-31 23:00\n")
    undated = {"path": "/data", "time_column": "t"}
    days = read(path, data=undated, schedule={"timezone": "Asia/Tokyo"})[DAY]
    assert days == [dt.date(2024, 3, 14), dt.date(2024, 3, 15), dt.date(1969, 12, 31)]
    assert read(path, data={"time_column": "t"}, day=dt.date(2020, 1, 1))[DAY] == [dt.date(2020, 1, 1)] * 3
    with pytest.raises(DataError, match=r"line 3.*no place in time"):
        read(saved(tmp_path, "y,x,t\n1,1,2024-03-14\n1,1,\n"), data=undated)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"task": "binary"}, ["TRUE"]),
        ({"task": "binary", "positive_label": "fraud"}, ["TRUE", "None"]),
        ({"task": "binary", "positive_label": "NA"}, ["TRUE", "NA", "None"]),
        ({"task": "multiclass"}, ["TRUE", "NA", "None"]),
    ],
)
def test_a_blank_label_is_dropped_and_counted_but_a_likely_class_is_kept(tmp_path, settings, kept):
    found = read(saved(tmp_path, "y,x\nTRUE,1\n,1\nNA,1\nNone,1\nNULL,1\nNaN,1\n"), **settings)
    assert (found["y"], found.dropped) == (kept, 6 - len(kept))


def test_a_forecast_keeps_rows_without_a_label(tmp_path):
    path = saved(tmp_path, "y,x,t\nNA,1,2024-03-14\n")
    found = read(path, data={"time_column": "t"}, task="forecast", forecast={"input_window": 2, "horizon": 1})
    assert (found["y"], found.dropped) == ([None], 0)


def test_a_negative_or_missing_weight_is_a_bad_row(tmp_path):
    path = saved(tmp_path, "y,x,w\n1,1,0\n1,1,-2\n1,1,NA\n,1,\n")
    found = read(path, data={"max_bad_rows": 9}, weight="w")
    assert (found["w"], found.dropped, [row.line for row in found.bad]) == ([0], 1, [3, 4])


def test_arrays_come_from_lists_or_text_and_can_be_stored(tmp_path):
    pair = {"type": "number", "shape": [2]}
    expected = [[1, 2.5], [None, None], [None, 3]]
    assert column(tmp_path, pair, ["[1, 2.5]", "", "[ nan 3. ]"]) == expected
    assert stored(tmp_path, pair, [[1, 2.5], None, [None, 3]]) == expected
    table = read(tmp_path / "rows.parquet", {"x": pair}).table
    pq.write_table(table, tmp_path / "again.parquet")
    assert pq.read_table(tmp_path / "again.parquet")["x"].to_pylist() == expected
    for cell in ("1 2 3", "1 b"):
        with pytest.raises(DataError, match=r"line 2.*not an array of 2 numbers"):
            column(tmp_path, pair, [cell])
