import csv
import datetime as dt
import gzip
import io
import json

import pyarrow as pa
import pytest

from mlcore.data.writers import write_tables
from mlcore.errors import ConfigError, StorageError
from mlcore.storage import locate

TABLE = pa.table(
    {
        'na,"me': ['a,"b"\n\\', "Köln", None],
        "code": ["007", "", "1"],
        "number": [0.1, float("nan"), 3e30],
        "flag": [True, None, False],
        "pair": [[1, 2], None, []],
        "when": [dt.datetime(2024, 3, 14, 15, 30, tzinfo=dt.UTC), None, None],
    }
)


def written(path):
    write_tables(locate(path), TABLE.schema, [TABLE[:1], TABLE[:0], TABLE[1:]])
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("new/out.TSV.gz", "\t")])
def test_delimited_text_is_quoted_only_where_it_must_be(tmp_path, name, delimiter):
    text = written(tmp_path / name)
    assert list(csv.reader(io.StringIO(text), delimiter=delimiter)) == [
        TABLE.column_names,
        ['a,"b"\n\\', "007", "0.1", "true", "[1, 2]", "2024-03-14T15:30:00Z"],
        ["Köln", "", "", "", "", ""],
        ["", "1", "3e+30", "false", "[]", ""],
    ]
    assert "\nKöln" in text


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_cells_that_a_spreadsheet_would_run_are_neutralised_and_counted(tmp_path, caplog, name):
    formulas = ["=SUM(1;2)", "+cmd|' /c x'!A0", "-2+3", "@SUM(A1)", "\t=1", "=A1", "\u00a0=1", "\uff1d1", '=T("a,b")']
    plain = ["-5", "", "+1.5e-3", "-1,234.5", "-$5", "-5%", "@name", "@first-last", "-", "-inf", "a=b", "+49 30 1234"]
    table = pa.table({"=head": formulas + plain, "n": [-1.5] * len(formulas + plain)})

    def cells(**options):
        count = write_tables(locate(tmp_path / name), table.schema, [table], **options)
        rows = csv.reader(io.StringIO((tmp_path / name).read_text()), delimiter="," if "csv" in name else "\t")
        return count, [row[0] for row in rows]

    assert cells(keep_formulas=True) == (0, ["=head", *formulas, *plain])
    assert cells() == (10, [f"'{cell}" for cell in ["=head", *formulas]] + plain)
    assert "10 cells" in caplog.text


def test_json_lines_keep_types_and_are_strict_json(tmp_path):
    rows = [json.loads(line) for line in written(tmp_path / "out.jsonl").splitlines()]
    expected = TABLE.to_pylist()
    expected[0]["when"], expected[1]["number"] = "2024-03-14T15:30:00Z", None
    assert rows == expected


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    def failing():
        yield TABLE
        raise OSError(28, "full")

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(StorageError, match="No space left"):
        write_tables(locate(tmp_path / "out.csv"), TABLE.schema, failing())
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.csv", "old")]


def test_a_name_without_a_known_format_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"\.parquet"):
        written(tmp_path / "out.xlsx")
