import pytest

from mlcore.errors import ConfigError
from mlcore.pipeline.stages.plan import plan
from mlcore.storage.durable_root import require_durable_root
from tests.registry.nights import Nights, day

COMMIT = "0123456789abcdef" * 2 + "01234567"


@pytest.mark.parametrize(
    "checkout", [f"bundle/versions/{COMMIT}", "bundle/tracking_repo", f".worktrees/{COMMIT}", f"rev-{COMMIT}", COMMIT]
)
def test_a_root_in_a_checkout_that_is_replaced_is_refused_before_anything_is_stored(tmp_path, checkout):
    (tmp_path / checkout / ".git").mkdir(parents=True)
    (tmp_path / "repo").symlink_to(checkout)
    nights = Nights(tmp_path / "repo", None)
    nights.write_day(1)
    with pytest.raises(ConfigError, match=r"next deployment.*Set `root`"):
        plan(nights.config(), day(1))
    assert not (tmp_path / "repo/.mlcore").exists()

    (tmp_path / "volume").mkdir()
    (tmp_path / "repo/.mlcore").symlink_to(tmp_path / "volume")
    assert plan(nights.config(), day(1)).plan.date == day(1)


def test_of_composers_folders_only_data_lasts():
    require_durable_root("/home/airflow/gcs/data/store")
    with pytest.raises(ConfigError, match="Composer"):
        require_durable_root("/home/airflow/gcs/dags/.mlcore")
