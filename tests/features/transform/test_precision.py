import numpy as np
import pandas as pd
import pytest

import mlcore
from mlcore.features.transform.precision import lost_changes
from tests.pipelines import LAST_DAY, write_project

RANDOM = np.random.default_rng(0)
CENTRED = RANDOM.normal(size=500)
YEAR = 1.7e9 + RANDOM.integers(0, 3e7, 500)


@pytest.mark.parametrize(
    "values",
    [
        1.7e9 + RANDOM.integers(0, 600, 500),
        np.append(1.7e9 + RANDOM.integers(0, 600, 500), [0] * 400 + [np.nan, 1e39]),
        202401010000001.0 + np.arange(500),
        20240101.0 + RANDOM.integers(0, 30, 500),
        -1 - RANDOM.random(500) * 1e-7,
    ],
)
def test_changes_that_float32_loses_are_named(values):
    (note,) = lost_changes({"x": values, "fine": RANDOM.normal(size=len(values))}, [])
    assert "feature 'x'" in note and "Subtract a constant" in note


def test_a_difference_that_float32_loses_is_named():
    (note,) = lost_changes({"end": YEAR + RANDOM.integers(0, 60, 500), "start": YEAR}, [])
    assert "'start'" in note and "'end'" in note and "by that difference" in note


def test_ordinary_numbers_are_not_named():
    columns = {
        "times": YEAR,
        "an hour later": YEAR + 3600,
        "centred": CENTRED,
        "shifted": CENTRED + 0.1,
        "stored in float32": (CENTRED + 0.1).astype(np.float32).astype(float),
        "latitude": RANDOM.normal(40.7, 0.01, 500),
        "revenue": RANDOM.lognormal(20, 3, 500),
        "constant": np.full(500, 1.7e9 + 1),
        "sums": RANDOM.choice([0.3, 0.1 + 0.2], 500),
        "blank": np.full(500, np.nan),
        "small whole numbers": 2.0**23 + RANDOM.integers(0, 3, 500),
    }
    assert lost_changes(columns, []) == []


def test_a_label_whose_changes_are_lost_stops_the_run_before_training(tmp_path):
    def rows(day):
        random = np.random.default_rng(day.toordinal())
        a = random.integers(0, 5, 200)
        return pd.DataFrame({"a": a, "y": 1_700_000_000 + 128 * a + random.integers(-55, 56, 200)})

    file = write_project(tmp_path, rows, task="regression", label="y", features={"a": "number"})
    with pytest.raises(mlcore.DataError, match=r"The label 'y' .* float32 has steps of 128.* Subtract a constant"):
        mlcore.run(file, LAST_DAY)
