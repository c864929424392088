"""Which rows the validate stage decides to keep in one split, and what the splits then hold."""

import numpy as np
import pandas as pd
import pytest
import yaml

from mlcore.config import load_config
from mlcore.data.columns.declared import TARGET
from mlcore.data.run_splits import splits_of
from mlcore.errors import DataError
from mlcore.evaluation.seen_rows import RowDigests, SeenRows, seen_entities, splits_entities_anew
from mlcore.records.data import SPLITS
from tests.pipelines import run_to


def statements(jitter=0.0):
    rng = np.random.default_rng(0)
    who = rng.permutation(np.repeat(np.arange(300), 5))
    attributes = rng.normal(size=(300, 3)).round(3)[who] + jitter * rng.normal(size=(1500, 3))
    return pd.DataFrame(attributes, columns=list("abc")).assign(
        customer=who, spent=rng.permutation(1500) / 4, left=rng.integers(2, size=300)[who]
    )


def split(folder, rows, *overrides, features=("a", "b", "c", "spent")):
    rows.to_csv(folder / "rows.csv", index=False)
    settings = {"name": "p", "task": "binary", "label": "left", "data": {"path": "rows.csv"}}
    (folder / "p.yaml").write_text(yaml.safe_dump(settings | {"features": dict.fromkeys(features, "number")}))
    return splits_of(run_to(folder / "p.yaml", "validate", *overrides))


def tables(splits, name):
    return [piece.read() for piece in splits.pieces(name)]


def on_two_sides(splits, columns):
    parts = [table.select(columns).to_pandas().assign(split=name) for name in SPLITS for table in tables(splits, name)]
    return int((pd.concat(parts).groupby(columns).split.nunique() > 1).sum())


def test_a_customers_rows_stay_in_one_split(tmp_path):
    splits = split(tmp_path, statements())
    assert splits.rule.grouping.kind == "entities"
    assert on_two_sides(splits, ["a", "b", "c"]) == 0


def test_the_run_stops_and_names_the_key_where_only_an_unused_column_tells_the_customer(tmp_path):
    with pytest.raises(DataError, match=r"Set `split.key: customer`"):
        split(tmp_path, statements(jitter=0.01))
    assert split(tmp_path, statements(jitter=0.01), "split.key=customer").rule.key == "customer"


def test_copies_stay_in_one_split_whatever_unused_columns_say(tmp_path):
    rows = statements().drop_duplicates("customer").drop(columns="customer")
    splits = split(tmp_path, pd.concat([rows, rows[:10]]).assign(loaded_as=range(310)))
    assert splits.rule.grouping.kind == "copies"
    assert on_two_sides(splits, ["a", "b", "c"]) == 0


def test_rows_that_are_equal_by_chance_are_spread_over_the_splits(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).integers(2, size=(2000, 3)), columns=["a", "b", "left"])
    splits = split(tmp_path, rows, features="ab")
    (test,) = tables(splits, "test")
    assert test.num_rows == pytest.approx(200, abs=40)
    assert len(test.select(["a", "b", TARGET]).to_pandas().drop_duplicates()) == 8
    assert split(tmp_path, rows.assign(id=range(2000)), features="ab").rule.grouping is None


def test_a_baseline_that_was_split_by_row_is_scored_only_on_customers_that_are_new_to_it(tmp_path):
    rows = statements()
    by_row = split(tmp_path, rows[rows.customer < 200], "split.find_entities=false")
    assert by_row.rule.grouping is None
    digests = RowDigests.of(tables(by_row, "train"), list(load_config(tmp_path / "p.yaml").features))
    by_key = split(tmp_path, rows, "split.key=customer")
    (test,), trained_rows = tables(by_key, "test"), [by_row.trained_rows]
    assert splits_entities_anew(by_key.rule, trained_rows)
    assert not splits_entities_anew(by_key.rule, [by_key.trained_rows])
    seen = SeenRows(by_key.rule, trained_rows, None, seen_entities([test], by_key.rule, trained_rows, digests))
    customers = rows.set_index("spent").customer[test["spent"].to_numpy()]
    assert seen.mask([test]).tolist() == (customers < 200).tolist()
