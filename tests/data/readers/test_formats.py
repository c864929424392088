import datetime as dt
import errno
import gzip
import io
import os
import pickle
import zlib

import pandas as pd
import pytest

from mlcore.data.columns.declared import BUCKET
from mlcore.data.readers import names
from mlcore.data.readers import rows as limits
from mlcore.data.readers.digests import digested
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import ParseSettings, parse_settings
from mlcore.errors import DataError, MlcoreError, UserCodeError
from mlcore.storage import locate
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.local import LocalLocation
from tests.data.readers import forms
from tests.data.readers.reading import pipeline, read, saved, source_file

ROWS = [{"y": float(n), "x": n / 2} for n in range(40)]
LENIENT = {"max_bad_rows": 10}


@pytest.mark.parametrize("name", ["rows.parquet", "rows.jsonl"])
def test_a_large_file_is_read_in_pieces_that_keep_its_row_numbers(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "PIECE_BYTES", 300)
    monkeypatch.setattr(limits, "BLOCK_BYTES", 100)
    rows = [{"y": row["y"], "x": str(row["x"])} for row in ROWS] + [{"y": 1.0, "x": "bad"}]
    content = forms.parquet(rows, row_group_size=5) if "parquet" in name else forms.json_lines(rows)
    found = read(saved(tmp_path, content, name), data=LENIENT)
    assert (found.pieces > 2, found.rows, [row.line for row in found.bad]) == (True, ROWS, [41])


@pytest.mark.parametrize(
    ("write", "name"), [(forms.parquet, "a.parquet"), (forms.json_lines, "a.jsonl"), (forms.tfrecords, "a.tfrecord")]
)
def test_a_file_that_is_cut_short_is_an_error(tmp_path, write, name):
    with pytest.raises(DataError, match="cut short"):
        read(saved(tmp_path, write(ROWS)[:-5], name), data=LENIENT)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.gz"])
def test_an_error_of_the_disk_is_not_called_damage(tmp_path, monkeypatch, name):
    class Failing(io.BytesIO):
        has_failed = False

        def read(self, size=-1):
            if self.has_failed:
                raise OSError(errno.EIO, "Input/output error")
            self.has_failed = True
            return super().read(size)

    content = forms.parquet(ROWS) if "parquet" in name else gzip.compress(forms.json_lines(ROWS))
    monkeypatch.setattr(LocalLocation, "open", lambda _: Failing(content))
    with pytest.raises(MlcoreError, match="Input/output error") as raised:
        read(saved(tmp_path, content, name))
    assert raised.value.retryable


def test_parquet_columns_of_unequal_length_are_an_error_and_no_crash(tmp_path):
    whole = forms.parquet([{"y": 1, "x": [1.0, 2.0]}] * 64, compression="none")
    # These bits say where each list starts.
    damaged = whole.replace(b"\xaa" * 16, b"\xaa" * 15 + b"\xff", 1)
    with pytest.raises(DataError, match="damaged"):
        read(saved(tmp_path, damaged, "rows.parquet"), {"x": {"type": "number", "shape": [2]}})


def test_damaged_text_in_parquet_is_an_error(tmp_path):
    content = forms.parquet([{"y": 1, "x": "Oslo"}], compression="none").replace(b"Oslo", b"O\xff\xffo")
    with pytest.raises(DataError, match="damaged"):
        read(saved(tmp_path, content, "rows.parquet"), {"x": "category"})


def batches_of(path):
    settings = ParseSettings(columns=[], keeps_source=True)
    return [batch.source for batch in read_piece(FilePiece(source_file(path)), settings)]


@pytest.mark.parametrize("wrap", [lambda text: text, lambda text: [text], lambda text: {"a": 1, "b": text}])
@pytest.mark.parametrize("blank", [0, 1])
def test_text_that_parquet_stores_once_is_batched_by_its_decoded_size(tmp_path, monkeypatch, wrap, blank):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 20_000)
    rows = [{"x": None}] * blank + [{"x": wrap("short")}] * 500 + [{"x": wrap("x" * 2_000)}] * 500
    batches = batches_of(saved(tmp_path, forms.parquet(rows), "rows.parquet"))
    assert [row for batch in batches for row in batch.to_pylist()] == rows
    assert max(batch.nbytes for batch in batches) < 70_000
    assert len(batches) < 60


def test_records_with_few_fields_in_common_do_not_make_one_huge_table(tmp_path, monkeypatch):
    monkeypatch.setattr(names, "_MOST_CELLS", 1_000)
    batches = batches_of(saved(tmp_path, forms.json_lines([{f"k{n}": n} for n in range(100)]), "rows.jsonl"))
    assert sum(batch.num_rows for batch in batches) == 100
    assert max(batch.num_rows * batch.num_columns for batch in batches) <= 1_000


def test_int96_times_may_lie_far_from_today(tmp_path):
    ends = [dt.datetime(9999, 12, 31, tzinfo=dt.UTC), dt.datetime(1, 1, 2, tzinfo=dt.UTC)]
    content = forms.parquet([{"y": 1, "x": end} for end in ends], use_deprecated_int96_timestamps=True)
    assert read(saved(tmp_path, content, "rows.parquet"), {"x": "timestamp"})["x"] == ends


def test_tfrecords_may_be_zlib_compressed_or_merely_start_like_that(tmp_path):
    assert read(saved(tmp_path, zlib.compress(forms.tfrecords(ROWS)), "part-0")).rows == ROWS
    contents = (forms.tfrecords([{"y": 1, "note": "n" * length}]) for length in range(300, 376))
    assert read(saved(tmp_path, next(each for each in contents if each[:2] == b"x\x01"), "part-0"))["y"] == [1]


def test_json_values_of_mixed_types_stay_exact(tmp_path):
    values = ["12345678901234567890123", "9007199254740993", "7.0", '"07"', "true", "null"]
    path = saved(tmp_path, "".join(f'{{"y": 1, "x": {value}}}\n' for value in values), "rows.jsonl")
    assert read(path, {"x": "category"})["x"] == [*values[:2], "7", "07", "true", None]


def test_a_line_that_is_no_json_object_is_a_bad_row(tmp_path):
    found = read(saved(tmp_path, '{"y": 1}\n\n{"y": \n5\n{"y": 2, "x": 3}', "rows.jsonl"), data=LENIENT)
    assert (found["x"], [row.line for row in found.bad]) == ([None, 3], [3, 4])


@pytest.mark.parametrize("document", ['[\n {"y": 1}\n]\n', '{\n "y": 1\n}', '{"y":{"0":1,"1":2},"x":{"0":3,"1":4}}'])
def test_a_json_document_is_told_from_json_lines(tmp_path, document):
    with pytest.raises(DataError, match="one object on each line"):
        read(saved(tmp_path, document, "rows.json"))


def test_tfrecords_that_tensorflow_wrote_are_read(tmp_path):
    import tensorflow as tf

    path = tmp_path / "rows.tfrecord.gz"
    example = tf.train.Example()
    features = example.features.feature
    features["y"].int64_list.value.append(-3)
    features["x"].float_list.value.extend([0.5, 2])
    features["size"].float_list.value.append(0.1)
    features["city"].bytes_list.value.append("Köln".encode())
    features["none"].float_list.SetInParent()
    with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
        writer.write(example.SerializeToString())
        writer.write(b"\xff\xff")
    declared = {"x": {"type": "number", "shape": [2]}, "size": "category", "city": "category", "none": "number"}
    found = read(path, declared, LENIENT)
    assert found.rows == [{"y": -3, "x": [0.5, 2], "size": "0.1", "city": "Köln", "none": None}]
    assert [row.line for row in found.bad] == [2]


def test_key_value_folders_become_columns_unless_the_file_has_them(tmp_path):
    path = saved(tmp_path, "y,x\n1,2\n", "city=New%20York/x=9/size=__HIVE_DEFAULT_PARTITION__/rows.csv")
    found = read(path, {"x": "number", "city": "category", "size": "number", "other": "number"})
    assert found.rows == [{"y": 1, "x": 2, "city": "New York", "size": None, "other": None}]
    assert found.absent == {"other"}


def test_a_file_that_changes_while_it_is_read_is_an_error_but_a_touched_one_is_not(tmp_path):
    path = saved(tmp_path, "y,x\n1,2\n")
    (file,) = digested([locate(path).stat()], locate(tmp_path / "memory.json"))
    piece, settings = pickle.loads(pickle.dumps((FilePiece(file), parse_settings(pipeline(), {}))))
    os.utime(path, (1, 1))
    batches = read_piece(piece, settings)
    assert next(batches).table.num_rows == 1
    path.write_text("y,x\n1,3\n")
    with pytest.raises(DataError, match="changed"):
        next(batches)


@pytest.mark.parametrize(
    "body",
    [
        "return {'y': [1, 2], 'X': ['0.5', None]}",
        "import pandas; return pandas.DataFrame({'y': [1, 2], 'x': [0.5, None]})",
        "import pyarrow; yield pyarrow.table({'y': [1], 'x': [0.5]}); yield {'y': 2}",
        "return [{'y': int(n), 'x': 0.5 if n == '1' else None} for n in open(path).read().split()]",
    ],
)
def test_the_users_own_reader_may_return_tables_or_rows(tmp_path, body):
    module = saved(tmp_path, f"def load(path):\n    {body}\n", "reader.py")
    found = read(saved(tmp_path, "1 2", "rows.own"), data={"reader": f"{module}:load"})
    assert found.rows == [{"y": 1, "x": 0.5}, {"y": 2, "x": None}]


def test_an_error_in_the_users_reader_shows_their_traceback(tmp_path):
    module = saved(tmp_path, "def load(path):\n    yield {'y': 1 / 0}\n", "reader.py")
    with pytest.raises(UserCodeError, match=r'(?s)"reader.py", line 2.*rows.csv.*ZeroDivisionError'):
        read(saved(tmp_path, "1"), data={"reader": f"{module}:load"})


def test_only_what_affects_parsing_changes_the_settings(tmp_path):
    def key(reader, text, **settings):
        data = {"reader": f"{saved(tmp_path, text, reader)}:load", **settings.pop("data", {})}
        return fingerprint(parse_settings(pipeline(data=data, **settings), {}))

    first = key("a/reader.py", "load = 1")
    assert first == key("b/reader.py", "load = 1", module_file="m.py", train={"epochs": 2}, data={"window_days": 3})
    assert first != key("a/reader.py", "load = 2")
    assert first != key("a/reader.py", "load = 1", data={"csv": {"decimal": ","}})


def test_the_hash_is_frozen(tmp_path):
    path = saved(tmp_path, "y,x,user,t\n1,2.5,ann,2024-03-14\n0,,7.0,\n1,3,,2024-03-15\n")
    assert read(path, split={"test": 0.2})[BUCKET] == [0.7385120043913674, 0.245052222550877, 0.9725252962234455]
    assert read(path, split={"key": "user"})[BUCKET] == [0.9184020953749875, 0.9165316761121394, 0.0]


@pytest.mark.parametrize("first", [1_710_000_000, 202_401_010_000_001, 1_790_000_000_000_000_001])
def test_the_second_hash_tells_long_ids_apart_in_any_format(tmp_path, first):
    rows = pd.DataFrame({"y": 1, "x": 2, "id": [first + row for row in range(500)]})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    rows.to_parquet(tmp_path / "rows.parquet")
    buckets = read(tmp_path / "rows.csv", split={"test": 0.2, "hash_version": 2})[BUCKET]
    assert len(set(buckets)) == 500
    assert buckets == read(tmp_path / "rows.parquet", split={"test": 0.2, "hash_version": 2})[BUCKET]
    assert len(set(read(tmp_path / "rows.csv", split={"test": 0.2, "hash_version": 1})[BUCKET])) < 10


def test_the_hash_of_a_row_ignores_the_features_and_heeds_unused_columns(tmp_path):
    path = saved(tmp_path, "y,x,user\n" + "".join(f"1,2,u{n}\n" for n in range(4000)))
    buckets = read(path, split={"test": 0.2})[BUCKET]
    assert buckets == read(path, {"x": "category", "user": "text"}, split={"test": 0.2})[BUCKET]
    assert len(set(buckets)) == 4000
    assert sum(bucket >= 0.8 for bucket in buckets) == pytest.approx(800, abs=80)


def test_a_split_key_that_the_file_lacks_is_an_error(tmp_path):
    with pytest.raises(DataError, match=r"no column 'user'.*split.key"):
        read(saved(tmp_path, "y,x\n1,2\n"), split={"key": "user"})
