import json
import random

import pytest

from mlcore.data.columns.declared import BUCKET
from mlcore.data.readers import json_lines
from mlcore.data.readers.json_lines import read as read_raw
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import parse_settings
from tests.data.readers.reading import pipeline, read, saved, source_file

PLAIN = [0, 7, -2.5, 0.1, 2**40, True, False, None, "", "NA", "12", " text", "a, b", "é"]
OTHERS = ["1,5", "2024-01-31", 2**60, [1, 2], {"a": 1}]


@pytest.mark.parametrize("version", [1, 2])
def test_many_different_keys_take_few_columns_and_change_no_rows_split(tmp_path, monkeypatch, version):
    draw = random.Random(0)
    records = [
        {"x": row, "y": 1} | {f"Key {draw.randrange(90)}": draw.choice(PLAIN) for _ in "abc"} for row in range(200)
    ]
    records += [{"x": 1, "y": 1, f"other{index}": value} for index, value in enumerate(OTHERS)]
    path = saved(tmp_path, "".join(f"{json.dumps(each)}\n" for each in records), "rows.jsonl")
    settings = {"data": {"path": "/rows.jsonl"}, "split": {"hash_version": version}}
    (raw,) = read_raw(FilePiece(source_file(path)), parse_settings(pipeline(**settings), {}))
    assert raw.table.num_columns == 4 + len(OTHERS)
    found = read(path, **settings)
    monkeypatch.setattr(json_lines, "_MOST_COLUMNS", 1000)
    assert found[BUCKET] == read(path, **settings)[BUCKET]
    assert found["x"] == [each["x"] for each in records]
