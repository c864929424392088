import numpy as np
import pandas as pd
import pytest

from mlcore.config import load_config
from mlcore.data.columns.declared import prefix_of_version
from mlcore.data.ingest.earlier_inputs import ComparisonRows
from mlcore.data.ingest.pieces import unprefixed
from mlcore.data.run_splits import splits_of
from mlcore.errors import DataError
from mlcore.records.model import InputSpec, ModelSpec
from tests.pipelines import run_to, write_project
from tests.scores import FORECAST


def shops(day):
    units, price = np.random.default_rng(day.toordinal()).integers(1, 50, (2, 3))
    return pd.DataFrame({"shop": list("abc"), "day": day, "units": units, "price": price, "note": "none yet"})


def validated(folder, window, **features):
    forecast = {"input_window": window, "horizon": 1, "series_key": "shop", "min_history": 1}
    features = {"day": "timestamp", **features}
    return run_to(
        write_project(folder, shops, task="forecast", label="units", features=features, forecast=forecast), "validate"
    )


def rows_beside(run, names, config, windowing=None):
    inputs = [InputSpec(name=name, type="number") for name in names]
    spec = ModelSpec(family="network", inputs=inputs, label=FORECAST, windowing=windowing)
    return ComparisonRows(run, splits_of(run), run.plan.partitions).with_inputs_of(7, spec, config)


def test_an_earlier_forecast_gets_the_windows_that_it_was_trained_on(tmp_path):
    earlier, run = validated(tmp_path, 3, price="number"), validated(tmp_path, 2, price="category")
    windowing = splits_of(earlier).rule.windowing
    (piece,) = rows_beside(run, windowing.shapes, earlier.config, windowing).pieces()
    for each, table in ((earlier, unprefixed(piece.read(), prefix_of_version(7))), (run, piece.read())):
        expected = splits_of(each).pieces("test")[0].read().select(list(windowing.shapes))
        assert table.select(expected.column_names).to_pydict() == expected.to_pydict()


@pytest.mark.parametrize(("name", "reason"), [("gone", "needs the column 'gone'"), ("note", "values of 'note'")])
def test_an_input_that_the_files_no_longer_give_is_named(tmp_path, name, reason):
    run = validated(tmp_path, 2)
    with pytest.raises(DataError, match=reason):
        rows_beside(run, [name], load_config(tmp_path / "pipeline.yaml", [f"features.{name}=number"]))
