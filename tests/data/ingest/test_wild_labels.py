import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mlcore.data.columns.declared import NAIVE, TARGET
from mlcore.data.ingest import wild_labels
from mlcore.data.ingest.pieces import flat_values
from mlcore.data.ingest.wild_labels import find_wild
from mlcore.data.run_splits import splits_of
from mlcore.records.data import SPLITS
from tests.pipelines import days_ago, run_to, write_project
from tests.series import counting, last_value_forecast

ROWS = 4000
USUAL = np.random.default_rng(0).normal(100, 10, ROWS)
NOISE = pa.array(np.random.default_rng(1).random(ROWS))


def wild_rows(labels, *features):
    found = find_wild("y", labels, lambda: features or [NOISE])
    return np.flatnonzero(found.covers(labels)).tolist() if found else []


@pytest.mark.parametrize(
    "wild", [[-9_999_999], [5000], [3e4, -1e6, 1e300], [-999] * 40, [999_999] * 800, [123_456_789] * 100]
)
def test_labels_far_beyond_all_others_are_wild(wild):
    labels = np.concatenate([wild, USUAL[len(wild) : -1], [np.nan]])
    assert wild_rows(labels) == list(range(len(wild)))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.lognormal(0, 2.5, ROWS),
        lambda rng: rng.pareto(0.8, ROWS),
        lambda rng: rng.standard_cauchy(ROWS),
        lambda rng: rng.lognormal(7, 1.5, ROWS) * (rng.random(ROWS) < 0.03),
        lambda rng: rng.lognormal(7, 1.5, ROWS) * (rng.random(ROWS) < 0.002),
        lambda rng: rng.poisson(0.1, ROWS).astype(float),
    ],
)
def test_a_long_tail_stays(draw):
    assert sum(bool(wild_rows(draw(np.random.default_rng(seed)))) for seed in range(200)) <= 1


def test_a_placeholder_is_found_beside_a_long_tail():
    assert wild_rows(np.append(-9_999_999, np.random.default_rng(0).pareto(1, ROWS - 1))) == [0]


def test_large_labels_stay_if_they_are_many_or_a_feature_explains_them():
    def with_large(count):
        return USUAL * np.where(np.arange(ROWS) < count, 200, 1)

    kind = pa.array(np.where(np.arange(ROWS) < 12, "yacht", "boat"))
    assert wild_rows(with_large(100)) == wild_rows(with_large(12), NOISE, kind) == []
    assert wild_rows(with_large(12), NOISE, pa.array(["boat"] * ROWS)) == list(range(12))
    assert wild_rows(np.append(with_large(12)[:-1], 9_999_999), kind) == [ROWS - 1]


def shops(day):
    rng = np.random.default_rng(day.toordinal())
    units = rng.normal(100, 10, 10)
    units[3] = -9_999_999 if day in (days_ago(0), days_ago(3)) else units[3]
    return pd.DataFrame({"shop": list("abcdefghij"), "day": day, "units": units})


@pytest.mark.parametrize(
    ("settings", "columns"),
    [
        ({"task": "regression"}, [TARGET]),
        (
            {"task": "forecast", "forecast": {"input_window": 3, "horizon": 1, "series_key": "shop"}},
            [TARGET, NAIVE, "units"],
        ),
    ],
)
def test_no_split_holds_a_wild_label_unless_they_are_kept(tmp_path, monkeypatch, settings, columns):
    file = write_project(tmp_path, shops, 14, label="units", features={"day": "timestamp"}, **settings)

    def lowest(*overrides):
        splits = splits_of(run_to(file, "validate", *overrides))
        tables = [piece.read() for split in SPLITS for piece in splits.pieces(split)]
        values = [flat_values(table[name]).to_numpy(zero_copy_only=False) for table in tables for name in columns]
        return np.nanmin(np.concatenate(values)), [each.count for each in splits.rule.wild_labels]

    least, counts = lowest()
    assert least > 0 and counts == [2]
    assert lowest("split.keep_wild_labels=true") == (-9_999_999, [])
    monkeypatch.setattr(wild_labels, "_BLOCK_ROWS", 70)
    assert lowest() == (least, [2])


@pytest.mark.parametrize(("last", "repeated"), [(9_999_999, 58), (123_456_789, 58), (900, 900)])
def test_a_forecast_is_not_made_from_a_wild_value_but_is_from_a_spike(tmp_path, last, repeated):
    rows = pd.concat([counting(range(60), shop) for shop in "abcdefgh"], ignore_index=True)
    rows.loc[59, "sales"] = last
    found = last_value_forecast(tmp_path, rows).groupby("shop").prediction.first()
    assert (found["a"], found["b"]) == (repeated, 59)
