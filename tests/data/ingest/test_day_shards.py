"""One undated file that grows by a day each night."""

import datetime as dt

import pytest

from mlcore.data.ingest import day_shards
from mlcore.learners.labelled import labelled
from mlcore.pipeline.commands.gc import collect
from tests.pipelines import days_ago, run_to, sales, write_project

DATA = {"path": "all.csv", "time_column": "day", "window_days": 3}


@pytest.fixture
def nights(tmp_path, monkeypatch):
    """The pipeline file after five nights, and the last one's run."""
    monkeypatch.setattr(day_shards, "_FEWEST_ROWS", 150)
    file = write_project(tmp_path, days=0, data=DATA)
    for age in range(7, -1, -1):
        day = days_ago(age)
        sales(day).assign(day=day).to_csv(tmp_path / "all.csv", mode="a", header=age == 7, index=False)
        run = run_to(file, "validate", date=day) if age < 5 else None
    return file, run


def stored(run):
    return sum(entry.url.endswith(".parquet") for entry in run.workspace.home.files())


def sizes(run, split):
    return [size for table in labelled(run, split) for size in table["size"].to_pylist()]


def test_each_day_is_stored_once_and_gc_frees_those_that_no_window_reaches(nights):
    file, run = nights
    assert stored(run) == 7
    later = dt.datetime.now(dt.UTC) + dt.timedelta(days=45)
    run.plan.model_copy(update={"created": later}).write(run.folder / "plan.json")
    collect(run.config, now=later)
    assert stored(run) == 3
    assert sizes(run, "train") == sales(days_ago(2))["size"].tolist()

    earlier, wider = run_to(file, "validate", date=days_ago(5)), run_to(file, "validate", "data.window_days=4")
    assert sizes(earlier, "train") == sales(days_ago(7))["size"].tolist()
    assert sizes(wider, "train") == [*sales(days_ago(3))["size"], *sales(days_ago(2))["size"]]
