"""A task, a column type and a source are each one module and one line. One run with the default model has all three."""

import shelve
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from scipy.special import expit

import mlcore
from mlcore.cli.drafting.sample import guess_column
from mlcore.config.features import COLUMN_TYPES, ColumnType
from mlcore.config.tasks import TASKS
from mlcore.data import sources
from mlcore.registry.lineage import find_stale
from tests.data.sources.shelves import ShelfSource
from tests.pipelines import LAST_DAY, NEXT_DAY, days_ago, write_project

pytestmark = pytest.mark.usefixtures("models_loaded_once")

COLOUR = ColumnType("tests.data.columns.colours:ColourValues", "tests.data.columns.colours:ColourTensors")
SETTINGS = {
    "task": "share",
    "label": "share",
    "features": {"paint": "colour", "size": "number"},
    "data": {"path": "sales.shelf#{date}", "window_days": 5},
    "train": {"epochs": 8},
}


def paints(day):
    """The redder the paint, the higher its share."""
    channels = np.random.default_rng(day.toordinal()).integers(0, 256, (200, 3))
    colours = ["#{:02X}{:02X}{:02X}".format(*each) for each in channels]
    return pd.DataFrame({"paint": colours, "size": channels[:, 1], "share": expit((channels[:, 0] - 128) / 30)})


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    file = write_project(tmp_path_factory.mktemp("extended"), days=0, **SETTINGS)
    with shelve.open(str(file.with_name("sales.shelf"))) as shelf:
        shelf.update({str(day): paints(day).to_dict("records") for day in map(days_ago, range(5))})
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(TASKS, "share", "tests.tasks.shares:Share")
        patch.setitem(COLUMN_TYPES, "colour", COLOUR)
        patch.setattr(sources, "SOURCES", [ShelfSource, *sources.SOURCES])
        yield file, mlcore.run(file, LAST_DAY)


@pytest.mark.parametrize(("table", "name"), [(TASKS, "share"), (COLUMN_TYPES, "colour")])
def test_without_its_line_a_name_is_refused(night, monkeypatch, table, name):
    monkeypatch.delitem(table, name)
    with pytest.raises(mlcore.ConfigError, match=f"'{name}' is not valid"):
        mlcore.load_config(night[0])


def test_the_task_goes_live_with_its_own_metric_and_outputs(night):
    file, result = night
    assert (result.status, list(result.metrics)) == ("live", ["brier"])
    rows = mlcore.predict(file, paints(NEXT_DAY))
    assert rows["prediction"].between(0, 1).all()
    assert ((rows["prediction"] - rows["share"]) ** 2).mean() < rows["share"].var() / 10
    assert rows["percent"].to_numpy() == pytest.approx(100 * rows["prediction"].to_numpy())


def test_the_column_type_is_served_reported_and_drafted(night):
    model = tf.saved_model.load(night[1].model_path)
    served = model.signatures["serving_default"](paint=tf.constant([" #F00080", "#100080"]), size=tf.zeros(2))
    assert served["prediction"].numpy().round().tolist() == [1, 0]
    assert "redness" in Path(night[1].report_path).read_text()
    assert guess_column("paint", pa.array(paints(LAST_DAY).paint), np.zeros(200)).type == "colour"


def test_the_source_gives_its_days_and_tells_of_a_missing_and_a_corrected_one(night):
    file, result = night
    assert len(result.partitions) == 5
    with pytest.raises(mlcore.DataError, match="2024-03-07 is not on the shelf"):
        mlcore.run(file, NEXT_DAY)
    with shelve.open(str(file.with_name("sales.shelf"))) as shelf:
        shelf[str(days_ago(2))] = shelf[str(days_ago(2))][1:]
    assert [each.changed for each in find_stale(mlcore.load_config(file)).stale] == [[days_ago(2)]]
