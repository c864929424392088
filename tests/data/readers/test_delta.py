import datetime as dt
import json
import shutil

import pyarrow.parquet as pq
import pytest
from arro3.core import Array, DataType, Table
from deltalake import DeltaTable, write_deltalake

from mlcore.data.readers.digests import undigested
from mlcore.data.readers.paths import Finder, partition_values
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import parse_settings
from mlcore.data.sources.partitions import find_partitions
from mlcore.errors import DataError
from tests.data.readers.reading import pipeline
from tests.stores import bucket, emulator

__all__ = ["bucket", "emulator"]


def write(table, day, numbers, **options):
    columns = {"x": Array(numbers, DataType.int64()), "day": Array([day] * len(numbers), DataType.string())}
    write_deltalake(table, Table.from_pydict(columns), mode="append", partition_by=["day"], **options)


def numbers_at(pattern):
    return sorted(x for file in Finder().files(str(pattern)) for x in pq.ParquetFile(file.url).read()["x"].to_pylist())


@pytest.fixture
def table(tmp_path):
    table = tmp_path / "sales 5%"
    write(table, "2024-03-01", [1, 2], configuration={"delta.enableDeletionVectors": "true"})
    write(table, "2024-03-02", [3, 4])
    DeltaTable(table).update({"x": "10"}, predicate="x = 1")
    return table


def test_only_the_rows_that_the_log_names_are_read(table):
    write(table, "a b%", [5])
    assert len(list(table.glob("day=2024-03-01/*.parquet"))) == 2
    assert numbers_at(table) == numbers_at(table.parent) == numbers_at(table / "*/*.parquet") == [2, 3, 4, 5, 10]
    assert numbers_at(table / "day=2024-03-01") == [2, 10]

    DeltaTable(table).create_checkpoint()
    DeltaTable(table).delete("x = 3")
    for commit in sorted(table.glob("_delta_log/*.json"))[:3]:
        commit.unlink()
    assert numbers_at(table) == [2, 4, 5, 10]


def test_a_correction_changes_the_version_of_its_day_alone(table, tmp_path):
    config = pipeline(data={"path": f"{table}/day={{date}}", "window_days": 2}, root=str(tmp_path / "store"))
    before, _ = find_partitions(config, dt.date(2024, 3, 2))
    DeltaTable(table).delete("x = 3")
    after, _ = find_partitions(config, dt.date(2024, 3, 2))
    assert [one == other for one, other in zip(before, after, strict=True)] == [True, False]


def test_a_table_in_a_bucket_needs_only_the_stores_credentials(table, bucket):
    for file in filter(lambda path: path.is_file(), table.rglob("*")):
        (bucket / f"t/{file.relative_to(table)}").write_bytes(file.read_bytes())
    assert len(Finder().files(f"{bucket}/t")) == 2


def test_what_would_give_wrong_rows_is_refused(table):
    commit = table / f"_delta_log/{1:020}.json"
    vector = {"storageType": "u", "pathOrInlineDv": "a" * 20, "sizeInBytes": 34, "cardinality": 1}
    with_added_file(table, 1, lambda added: added.update(deletionVector=vector))
    with pytest.raises(DataError, match="has a deletion vector"):
        numbers_at(table / "day=2024-03-02")

    write(table, "2024-03-01", [6])
    max(table.glob("day=2024-03-01/*.parquet"), key=lambda file: file.stat().st_mtime_ns).unlink()
    with pytest.raises(DataError, match="which is gone"):
        numbers_at(table / "day=2024-03-01")

    commit.unlink()
    with pytest.raises(DataError, match=r"log of the Delta table .*sales 5% cannot be read"):
        numbers_at(table)


def with_added_file(table, version, change):
    commit = table / f"_delta_log/{version:020}.json"
    actions = [json.loads(line) for line in commit.read_text().splitlines()]
    change(next(action["add"] for action in actions if "add" in action))
    commit.write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("folder", ["xQ", "day=2024-03-01"])
@pytest.mark.parametrize("pattern", ["sales 5%/day={}", "sales 5%/day={}/*.parquet", "*/day={}"])
def test_the_log_gives_a_file_its_partition_whatever_its_folder_is_called(table, folder, pattern):
    def move(added):
        (table / folder).mkdir(exist_ok=True)
        (table / added["path"]).rename(table / folder / "moved.parquet")
        added["path"] = f"{folder}/moved.parquet"

    with_added_file(table, 1, move)
    (table / "day=2024-03-02").rmdir()
    first, second = (str(table.parent / pattern.format(day)) for day in ("2024-03-01", "2024-03-02"))
    assert (numbers_at(first), numbers_at(second)) == ([2, 10], [3, 4])
    assert list(map(partition_values, Finder().files(second))) == [{"day": "2024-03-02"}]


def test_a_whole_folder_that_is_gone_is_no_absent_day(table):
    shutil.rmtree(table / "day=2024-03-02")
    with pytest.raises(DataError, match="which is gone"):
        numbers_at(table / "day=2024-03-02")


def test_a_timestamp_partition_has_the_time_of_the_log(tmp_path):
    times = Array([1_709_265_600_000_000], DataType.int64()).cast(DataType.timestamp("us", tz="UTC"))
    write_deltalake(tmp_path, Table.from_pydict({"x": Array([1], DataType.int64()), "at": times}), partition_by=["at"])
    (folder,) = tmp_path.glob("at=*")
    assert numbers_at(folder) == [1]
    with_added_file(tmp_path, 0, lambda added: added["partitionValues"].update(at="2024-03-01T12:00:00.000000Z"))
    piece = FilePiece(undigested(*Finder().files(str(tmp_path))))
    (batch,) = read_piece(piece, parse_settings(pipeline({"at": "timestamp"}, label="x"), {}))
    assert batch.table["at"][0].as_py().hour == 12


def test_a_table_with_column_mapping_is_refused(tmp_path):
    write(tmp_path, "2024-03-01", [1], configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(DataError, match="uses column mapping"):
        numbers_at(tmp_path)
