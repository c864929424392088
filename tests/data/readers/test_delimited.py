import gzip
import json
import os
import zlib
from pathlib import Path

import pytest

from mlcore.data.readers import delimited, streams
from mlcore.data.readers import rows as limits
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import DataError
from tests.data.readers import forms
from tests.data.readers.reading import read, saved, source_file

FEATURES = {"x": "number", "city": "category"}
CLEAN = "y,x,city\n1,2.5,Köln\n2,3,Oslo\n"
ROWS = [{"y": 1.0, "x": 2.5, "city": "Köln"}, {"y": 2.0, "x": 3.0, "city": "Oslo"}]
LENIENT = {"max_bad_rows": 10}
SPECTRUM = Path(os.environ.get("MLCORE_DATA", Path(__file__).parents[4] / "shared/data"), "csv_spectrum")

FORMS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-32": CLEAN.encode("utf-32"),
    "big-endian UTF-16": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "bare CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": "y;x;city\n1;2,5;Köln\n2;3;Oslo\n",
    "Excel's hint": "sep=;\ny;x;city\n1;2,5;Köln\n2;3;Oslo\n",
    "other case and order": "CITY,X,Y\nKöln,2.5,1\nOslo,3,2\n",
    "spaces": ' y , x , city \n 1 , 2.5 , "Köln" \n2, 3, Oslo\n',
    "title rows": 'city\n"Made by: me, today",,\n\n' + CLEAN,
    "empty rows": "y,x,city\n\n1,2.5,Köln\n,,\n  \n2,3,Oslo\n,,\n",
    "trailing columns": "y,x,city,,\n1,2.5,Köln,,\n2,3,Oslo,,\n",
    "trailing delimiter in rows": "y,x,city\n1,2.5,Köln,\n2,3,Oslo,\n",
    "trailing delimiter in header": "y,x,city,\n1,2.5,Köln\n2,3,Oslo\n",
    "row numbers": ",y,x,city\n0,1,2.5,Köln\n1,2,3,Oslo\n",
    "unused duplicates": "y,x,z,z,city\n1,2.5,,,Köln\n2,3,,,Oslo\n",
    "Hive's Ctrl-A": CLEAN.replace(",", "\x01"),
    "R's write.table": '"y" "x" "city"\n"1" 1 2.5 "Köln"\n"2" 2 3 "Oslo"\n',
    "R's write.csv2": '"";"y";"x";"city"\n"1";1;2,5;"Köln"\n"2";2;3;"Oslo"\n',
    "quoted, with a trailing delimiter": '"y","x","city"\n"1","2.5","Köln",\n"2","3","Oslo",\n',
    "zlib": zlib.compress(CLEAN.encode()),
    "zstd after a skippable frame": b"\x50\x2a\x4d\x18\x02\0\0\0ab" + forms.compressed(CLEAN.encode(), "zstd"),
    "two gzip members": gzip.compress(CLEAN[:12].encode()) + gzip.compress(CLEAN[12:].encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_file_gives_the_table_of_a_clean_one(tmp_path, form):
    found = read(saved(tmp_path, FORMS[form]), FEATURES)
    assert (found.rows, found.dropped) == (ROWS, 0)


def test_what_was_detected_is_logged(tmp_path, caplog):
    with caplog.at_level("INFO", "mlcore"):
        read(saved(tmp_path, f"Title\n{FORMS['decimal commas']}".encode("utf-16")), FEATURES)
    assert "utf-16, delimiter ';', header on line 2" in caplog.text
    assert "decimal commas" in caplog.text


def test_a_clean_file_is_never_split_in_python(tmp_path, monkeypatch):
    monkeypatch.delattr(delimited._Parser, "_row_by_row")
    found = read(saved(tmp_path, 'x,y,city\r\n,1,"a ""b"",\r\nc"\r\nNA,2,\r\n'), FEATURES)
    assert found["city"] == ['a "b",\r\nc', None]


@pytest.mark.parametrize("name", sorted(file.stem for file in SPECTRUM.glob("csvs/*.csv")))
def test_csv_spectrum_reads_as_its_json_says(name):
    piece = FilePiece(source_file(SPECTRUM / f"csvs/{name}.csv"))
    batches = read_piece(piece, ParseSettings(columns=[], keeps_source=True))
    expected = json.loads((SPECTRUM / f"json/{name}.json").read_text("utf-8"))
    assert [row for batch in batches for row in batch.source.to_pylist()] == expected


@pytest.mark.parametrize("block", [7, 16, 50])
def test_quoted_cells_and_line_numbers_survive_block_and_piece_boundaries(tmp_path, monkeypatch, block):
    monkeypatch.setattr(limits, "BLOCK_BYTES", block)
    monkeypatch.setattr(limits, "PIECE_BYTES", 100)
    text = "y,x,city\n" + '1,2,"a,\n""b""\n9,9,c"\n1,2,5" disk\n' * 10 + "1,2\n1,oops,d\n"
    found = read(saved(tmp_path, text), FEATURES, LENIENT)
    assert found.pieces > 2
    assert found["city"] == ['a,\n"b"\n9,9,c', '5" disk'] * 10
    assert [(row.line, row.text) for row in found.bad] == [(42, "1,2"), (43, "1,oops,d")]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("1,2", "expected 3 cells, found 2"),
        ("1,2,a,b", "expected 3 cells, found 4"),
        ('1,2,"a" b', "a quote is out of place"),
        ('1,2,"a', "a quote is out of place"),
        ("1,two,a", "column 'x' holds 'two'"),
        ("y,x,city", "column 'y' holds 'y'"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_or_else_set_aside(tmp_path, row, reason):
    path = saved(tmp_path, f'y,x,city\n1,2,"a\nb"\n\n{row}\n,2,c\n3,4,"d"\n')
    with pytest.raises(DataError, match=rf"rows.csv, line 5: {reason}.*data.max_bad_rows"):
        read(path, FEATURES)
    found = read(path, FEATURES, LENIENT)
    assert (found["y"], found.dropped, [(bad.line, bad.text) for bad in found.bad]) == ([1, 3], 1, [(5, row)])


def test_a_last_row_of_totals_is_bad_unless_total_is_a_value_like_any_other(tmp_path):
    found = read(saved(tmp_path, "city,y,x\nOslo,1,2\nRome,3,4\nTotal,4,6\n,,\n"), FEATURES, LENIENT)
    assert (found["y"], [row.line for row in found.bad]) == ([1, 3], [4])
    assert read(saved(tmp_path, "city,y,x\nTotal,1,2\nShell,3,4\nTotal,4,6\n"), FEATURES)["y"] == [1, 3, 4]


@pytest.mark.parametrize("block", [20, 1 << 20])
@pytest.mark.parametrize(
    "cells",
    [
        {r'"24\" wide, matt"': '24" wide, matt', r"C:\temp": r"C:\temp", r'"\"a\\b\""': r'"a\b"'},
        {r'"24\""': '24"', "plain": "plain"},
        {r'"C:\temp\"': "C:\\temp\\", r'"say \""hi\"""': r"say \"hi\"", r'"a\\b"': r"a\\b"},
    ],
    ids=["Spark", "Spark, at the end", "RFC 4180"],
)
def test_a_quote_may_be_escaped_with_a_backslash(tmp_path, monkeypatch, cells, block):
    monkeypatch.setattr(limits, "BLOCK_BYTES", block)
    path = saved(tmp_path, "y,city,x\n" + "".join(f"1,{cell},2\n" for cell in cells) * 3)
    assert read(path, FEATURES)["city"] == list(cells.values()) * 3


def test_the_escape_can_be_set(tmp_path):
    path = saved(tmp_path, 'y,x,city\n1,2,"a\\\\b"\n')
    assert read(path, FEATURES, {"csv": {"escape": "\\"}})["city"] == ["a\\b"]


def test_a_bare_na_is_missing_only_where_all_text_is_quoted(tmp_path):
    text = '"y","x","city"\n1,NA,"NA"\n2,1e-04,NA\n3,4,"a,NA,b"\n'
    assert read(saved(tmp_path, text), FEATURES)["city"] == ["NA", None, "a,NA,b"]
    assert read(saved(tmp_path, text + "4,5,DE\n"), FEATURES)["city"] == ["NA", "NA", "a,NA,b", "DE"]


def test_a_row_with_far_too_many_cells_is_only_a_bad_row(tmp_path):
    found = read(saved(tmp_path, "x,y\n1,0\n" + "1," * 600_000 + "1\n"), data=LENIENT)
    assert (found["x"], [row.line for row in found.bad]) == ([1], [3])


def test_a_value_under_no_header_is_a_bad_row(tmp_path):
    assert [row.line for row in read(saved(tmp_path, "y,x,\n1,2,\n1,2,5\n"), data=LENIENT).bad] == [3]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN + "3,4",
        CLEAN + '3,4,"Ber',
        gzip.compress(CLEAN.encode())[:-9],
        forms.compressed(CLEAN.encode() * 9, "zstd")[:-4],
        CLEAN.encode("utf-16")[:-1],
    ],
    ids=["row", "quote", "gzip", "zstd", "UTF-16"],
)
def test_a_file_that_is_cut_short_is_an_error_even_if_bad_rows_are_allowed(tmp_path, content):
    with pytest.raises(DataError, match="cut short"):
        read(saved(tmp_path, content), FEATURES, LENIENT)


@pytest.mark.parametrize("plain_rows", [0, 300])
@pytest.mark.parametrize(("encoding", "city"), [("cp1252", "Köln"), ("iso8859_2", "Gdańsk"), ("shift_jis", "東京")])
def test_another_encoding_stops_the_read_until_it_is_named(tmp_path, monkeypatch, encoding, city, plain_rows):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 500)
    monkeypatch.setattr(streams, "HEAD_BYTES", 500)
    path = saved(tmp_path, ("y,x,city\n" + "1,2,Rome\n" * plain_rows + f"1,2,{city}").encode(encoding))
    with pytest.raises(DataError, match=rf"line {plain_rows + 2}, is not utf-8.*`data.csv.encoding`.*`cp1252`"):
        read(path, FEATURES, LENIENT)
    assert read(path, FEATURES, {"csv": {"encoding": encoding}})["city"][-1] == city


def test_utf16_without_a_byte_order_mark_has_to_be_named(tmp_path):
    path = saved(tmp_path, CLEAN.encode("utf-16-le"))
    with pytest.raises(DataError, match=r"data\.csv\.encoding"):
        read(path, FEATURES)
    assert read(path, FEATURES, {"csv": {"encoding": "utf-16-le"}}).rows == ROWS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_overrides_the_setting(tmp_path, encoding):
    assert read(saved(tmp_path, CLEAN.encode(encoding)), FEATURES, {"csv": {"encoding": "cp1252"}}).rows == ROWS


def test_utf8_is_not_garbled_by_a_setting_that_is_meant_for_other_files(tmp_path):
    with pytest.raises(DataError, match=r"is UTF-8, which `data.csv.encoding: cp1252` would garble"):
        read(saved(tmp_path, CLEAN), FEATURES, {"csv": {"encoding": "cp1252"}})


def test_the_dialect_can_be_set(tmp_path):
    path = saved(tmp_path, 'y^x^city\nold\ny^x^city\n1^2^"a\n')
    csv = {"delimiter": "^", "skip_rows": 2, "quoting": False}
    assert read(path, FEATURES, {"csv": csv})["city"] == ['"a']


@pytest.mark.parametrize("text", [CLEAN, CLEAN.partition("\n")[2], "1;2,5;Köln\n2;3;Oslo\n"])
def test_a_file_without_a_header_is_read_through_data_columns(tmp_path, text):
    assert read(saved(tmp_path, text), FEATURES, {"columns": ["y", "x", "city"]}).rows == ROWS


def test_a_file_with_none_of_the_columns_suggests_the_cures(tmp_path):
    with pytest.raises(DataError, match=r"none of the columns 'y', 'x'. Its columns are '1', '2'.*data.columns"):
        read(saved(tmp_path, "1,2\n3,4\n"))


def test_a_wanted_column_that_is_there_twice_is_refused_unless_one_is_exact(tmp_path):
    assert read(saved(tmp_path, "y,X,x\n1,2,3\n"))["x"] == [3]
    with pytest.raises(DataError, match="'x' more than once"):
        read(saved(tmp_path, "y,x,x\n1,2,3\n"))


def test_a_header_alone_gives_no_rows_and_names_what_is_absent(tmp_path):
    found = read(saved(tmp_path, "y,x\n"), FEATURES, split={"test": 0.2})
    assert (found.rows, found.absent) == ([], {"city"})


@pytest.mark.parametrize(
    ("start", "kind"), [(b"PK\x03\x04", "workbook"), (b"Obj\x01", "Avro"), (b"\0\1\2", "no format")]
)
def test_a_binary_file_is_not_taken_for_text(tmp_path, start, kind):
    with pytest.raises(DataError, match=f"not a text file.*{kind}"):
        read(saved(tmp_path, start + b"\x14\x00\x06\x01\x02" * 9, "part-0"))


def test_limits_on_cells_rows_and_columns_are_stated(tmp_path, monkeypatch):
    with pytest.raises(DataError, match=r"line 2.*1 MiB a cell"):
        read(saved(tmp_path, f"y,x,city\n1,2,{'a' * (limits.MAX_CELL_BYTES + 1)}\n"), FEATURES)
    with pytest.raises(DataError, match="the limit is 50,000"):
        read(saved(tmp_path, "y,x" + ",c" * limits.MAX_COLUMNS + "\n"))
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 100)
    with pytest.raises(DataError, match="line 4: the row is longer than the limit"):
        read(saved(tmp_path, CLEAN + '1,2,"a\n' + "1,2,b\n" * 50), FEATURES)
