import pytest

from mlcore.data.readers.paths import Finder
from mlcore.errors import DataError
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
