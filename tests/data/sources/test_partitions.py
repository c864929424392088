import datetime as dt
import hashlib

import pytest

from mlcore.data.sources.partitions import find_partitions, has_arrived
from mlcore.errors import ConfigError, MissingDataError
from mlcore.storage.local import LocalLocation
from tests.data.readers.reading import pipeline, saved


def day(number):
    return dt.date(2024, 3, number)


@pytest.fixture
def project(tmp_path):
    def make(path, names, **data):
        for name in names:
            saved(tmp_path, "" if name.endswith(("_SUCCESS", "empty.csv")) else name, name)
        data = {key: f"{tmp_path}/{value}" if "path" in key else value for key, value in {"path": path, **data}.items()}
        return pipeline(data={"window_days": 4, **data}, root=str(tmp_path / "store"))

    return make


@pytest.fixture
def found(tmp_path):
    def names(config, date):
        partitions, _ = find_partitions(config, date)
        return [file.url.removeprefix(f"{tmp_path}/") for partition in partitions for file in partition.files]

    return names


@pytest.mark.parametrize(
    ("pattern", "wanted", "others"),
    [
        ("{date}", ["2024-03-01/a.csv", "2024-03-01/k=v/b"], ["2024-03-02/a.csv"]),
        ("{date:%Y/%m/%d}/*.csv", ["2024/03/01/a.csv"], ["2024/03/01/a.json", "2024/03/01/old/a.csv"]),
        ("*/{date:%Y%m%d}-?.csv", ["a/20240301-1.csv", "b/20240301-2.csv"], ["a/20240301-10.csv"]),
        ("{date}/**/*.csv", ["2024-03-01/a.csv", "2024-03-01/b/c/d.csv"], ["2024-03-01/b/d.json"]),
        ("da[t]a é/{date}/*", ["da[t]a é/2024-03-01/[a].csv"], ["data é/2024-03-01/a.csv"]),
        ("m={date:%-m}/day={date:%-d}", ["m=3/day=1/a.csv"], ["m=3/day=10/a.csv"]),
        ("day={date:%-d}*", ["day=1/a.csv", "day=1_late/a.csv"], ["day=10/a.csv"]),
        ("**/*.csv", ["a.csv"], ["store/p/outputs/rows.csv"]),
    ],
)
def test_a_pattern_finds_that_days_files_only(project, found, pattern, wanted, others):
    assert found(project(pattern, wanted + others, window_days=1), day(1)) == wanted


@pytest.mark.parametrize("pattern", ["{date}", "{date}/*", "{date}/**"])
def test_markers_hidden_files_and_leftovers_are_skipped(project, found, pattern, caplog):
    clutter = "_SUCCESS .a.csv.crc ~$a.csv a.csv.lock b.csv.tmp _temporary/0/a.csv x_$folder$ empty.csv README.md"
    config = project(pattern, [f"2024-03-01/{name}" for name in ["a.csv", *clutter.split()]])
    assert found(config, day(1)) == ["2024-03-01/a.csv"]
    assert "empty.csv is empty" in caplog.text


def test_a_run_sees_no_later_day_and_needs_its_own(project):
    config = project("{date}", [f"2024-03-0{number}/a.csv" for number in (1, 2, 4)])
    assert [partition.date for partition in find_partitions(config, day(2))[0]] == [day(1), day(2)]
    assert find_partitions(config, day(4))[1] == [day(3)]
    assert [has_arrived(config, day(number)) for number in (2, 3)] == [True, False]
    with pytest.raises(MissingDataError, match="partition for 2024-03-03 is missing"):
        find_partitions(config, day(3))


def test_too_many_missing_days_are_named(project):
    config = project("{date}", ["2024-03-01/a.csv", "2024-03-04/a.csv"], max_missing_days=1)
    with pytest.raises(MissingDataError, match=r"2024-03-02, 2024-03-03.*max_missing_days"):
        find_partitions(config, day(4))


@pytest.mark.parametrize("pattern", ["{date}", "{date}/*/*.csv"])
def test_a_day_counts_only_with_its_own_success_marker(project, found, pattern):
    names = ["_SUCCESS", "2024-03-01/h=1/a.csv", "2024-03-02/h=1/a.csv", "2024-03-02/_SUCCESS"]
    config = project(pattern, names, success_marker=True)
    assert found(config, day(2)) == ["2024-03-02/h=1/a.csv"]
    assert not has_arrived(config, day(1))
    with pytest.raises(MissingDataError, match="has no _SUCCESS"):
        find_partitions(config, day(1))


def test_ready_made_splits_get_their_roles_and_are_kept_out_of_training(project):
    config = project("*.csv", ["a.csv", "dev.csv", "test.csv"], eval_path="dev.csv", test_path="test.csv")
    partitions, missing = find_partitions(config, day(1))
    roles = [(partition.role, partition.date, len(partition.files)) for partition in partitions]
    assert (roles, missing) == ([("data", None, 1), ("eval", None, 1), ("test", None, 1)], [])
    with pytest.raises(MissingDataError, match=r"data\.test_path"):
        find_partitions(project("a.csv", [], test_path="gone.csv"), day(1))


def test_one_file_cannot_be_several_days(project):
    with pytest.raises(ConfigError, match="to both 2024-03-01 and 2024-03-02"):
        find_partitions(project("{date:%Y-%m}.csv", ["2024-03.csv"]), day(2))


def test_a_file_is_hashed_once_and_again_when_corrected(project, tmp_path, monkeypatch):
    config = project("a.csv", ["a.csv"])
    assert has_arrived(config, day(1))
    assert not (tmp_path / "store").exists()
    first = find_partitions(config, day(1))
    opened, original = [], LocalLocation.open
    monkeypatch.setattr(LocalLocation, "open", lambda self: opened.append(self.name) or original(self))
    assert find_partitions(config, day(1)) == first
    assert "a.csv" not in opened
    saved(tmp_path, "corrected", "a.csv")
    assert find_partitions(config, day(1))[0][0].files[0].digest == hashlib.sha256(b"corrected").hexdigest()
