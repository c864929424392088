import shelve

import pytest

import mlcore
from mlcore.data import sources
from mlcore.registry.lineage import find_stale
from tests.data.sources.shelves import ShelfSource
from tests.pipelines import BRIEF_TRAINING, LAST_DAY, days_ago, sales, write_project


def test_one_module_and_one_registration_add_a_source(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "SOURCES", [ShelfSource, *sources.SOURCES])
    config = mlcore.load_config(
        write_project(tmp_path, days=0, data={"path": "sales.shelf#{date}", "window_days": 5}, train=BRIEF_TRAINING)
    )
    with shelve.open(str(tmp_path / "sales.shelf")) as shelf:
        shelf.update({str(day): sales(day).to_dict("records") for day in map(days_ago, range(4))})

    result = mlcore.run(config, LAST_DAY)
    assert (result.status, len(result.partitions), result.metrics["auc"] > 0.9) == ("live", 4, True)
    with pytest.raises(mlcore.DataError, match="2024-03-07 is not on the shelf"):
        mlcore.run(config, days_ago(-1))
    with shelve.open(str(tmp_path / "sales.shelf")) as shelf:
        shelf[str(days_ago(2))] = shelf[str(days_ago(2))][1:]
    assert [each.changed for each in find_stale(config).stale] == [[days_ago(2)]]
