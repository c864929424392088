import os

import pytest

from mlcore.data.readers.paths import Finder
from mlcore.errors import DataError, StorageError
from tests.data.readers.reading import saved


def test_the_sidecars_of_warehouses_are_skipped(tmp_path):
    query = "0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f"
    for name in (f"{query}.csv", f"{query}.csv.metadata", f"{query}-manifest.csv", "v_manifest", "ship-manifest.csv"):
        saved(tmp_path, "1", name)
    names = [entry.url.rpartition("/")[2] for entry in Finder().files(str(tmp_path))]
    assert names == [f"{query}.csv", "ship-manifest.csv"]


@pytest.mark.parametrize("pattern", ["", "t", "t/data/dt=1", "t/data/*/*.parquet"])
@pytest.mark.parametrize(("log", "kind"), [(".hoodie/a", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")])
def test_a_table_with_a_log_is_not_read_as_a_folder(tmp_path, pattern, log, kind):
    saved(tmp_path, "1", "t/data/dt=1/a.parquet")
    assert Finder().files(str(tmp_path / pattern))
    saved(tmp_path, "1", f"t/{log}")
    with pytest.raises(DataError, match=f"/t is an? {kind} table"):
        Finder().files(str(tmp_path / pattern))


def found(folder, pattern):
    return [entry.url.removeprefix(f"{folder}/") for entry in Finder().files(f"{folder}/{pattern}")]


@pytest.mark.parametrize("pattern", ["day", "day/**/*.csv", "day/*/*.csv"])
def test_linked_subfolders_are_read_and_no_file_twice(tmp_path, pattern):
    saved(tmp_path, "1", "day/eu/a.csv")
    saved(tmp_path, "1", "disk/a.csv")
    for link, target in {"day/us": "disk", "day/also_eu": "day/eu", "day/eu/up": "."}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert found(tmp_path, pattern) == ["day/eu/a.csv", "day/us/a.csv"]

    (tmp_path / "disk").rename(tmp_path / "unmounted")
    with pytest.raises(StorageError, match=r"day/us is a link to .*disk, which is not there"):
        found(tmp_path, pattern)


@pytest.mark.parametrize("pattern", ["day", "day/**/*.csv", "day/*/*.csv"])
def test_a_subfolder_that_cannot_be_listed_is_an_error_unless_it_is_skipped_anyway(tmp_path, monkeypatch, pattern):
    def listdir(folder, listed=os.listdir):
        """A folder's mode would not stop root."""
        if folder.endswith(("/us", "/.Trash", "/lost+found")):
            raise PermissionError(13, "Permission denied")
        return listed(folder)

    monkeypatch.setattr(os, "listdir", listdir)
    for folder in ("eu", ".Trash", "lost+found"):
        saved(tmp_path, "1", f"day/{folder}/a.csv")
    assert found(tmp_path, pattern) == ["day/eu/a.csv"]
    saved(tmp_path, "1", "day/us/a.csv")
    with pytest.raises(StorageError, match=r"Cannot list .*day/us: Permission denied"):
        found(tmp_path, pattern)


@pytest.mark.parametrize("pattern", ["day", "day/*"])
def test_data_is_not_skipped_for_being_named_like_a_companion(tmp_path, pattern):
    for name in ("LICENSE", "README.txt", "done", "license.csv", "success/a.csv"):
        saved(tmp_path, "1", f"day/{name}")
    assert found(tmp_path, pattern) == ["day/license.csv", "day/success/a.csv"]
