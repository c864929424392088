import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mlcore.data.columns.declared import BUCKET, DAY, TARGET
from mlcore.evaluation.seen_rows import RowDigests, SeenRows
from mlcore.records.data import SplitRule, TrainedRows

RULE = SplitRule(kind="hash", test_share=0.1)


def rows(seed, count=400, values=10**9, positives=0.5):
    rng = np.random.default_rng(seed)
    x = rng.integers(values, size=count)
    labels = x % 2 == 0 if positives is None else rng.random(count) < positives
    return pd.DataFrame({"x": x.astype(float), "shop": (x % 7).astype(str), TARGET: labels.astype(str)})


def tables(days):
    dated = (each.assign(**{DAY: dt.date(2024, 1, 1 + day), BUCKET: 0.95}) for day, each in enumerate(days))
    return [pa.Table.from_pandas(each, preserve_index=False) for each in dated]


def seen(training, test, trained_rows=()):
    stored = RowDigests.of(tables(training), ["x", "shop"]).to_bytes()
    return SeenRows(RULE, trained_rows, RowDigests.from_bytes(stored)).mask(tables(test))


def test_every_row_of_a_stuck_export_is_seen():
    assert seen([rows(0)] * 6, [rows(0)] * 2).all()


def test_only_the_repeated_day_is_seen_even_if_its_rows_come_in_clumps():
    days = [pd.concat([rows(seed), rows(seed)[:40]]) for seed in range(20)]
    assert seen(days[:19], [days[19], days[18]]).tolist() == [False] * 440 + [True] * 440


def test_rows_that_were_dealt_again_are_seen():
    everything = rows(0, 5000, positives=0.03)
    test = everything.sample(500, random_state=0)
    assert seen([everything[:4000]], [test]).tolist() == (test.index < 4000).tolist()


@pytest.mark.parametrize("positives", [None, 0.5, 0.02])
@pytest.mark.parametrize("values", [5, 300, 3000, 30_000, 300_000])
def test_rows_that_are_equal_by_chance_are_new(values, positives):
    days = [rows(seed, values=values, positives=positives) for seed in range(22)]
    assert not seen(days[:20], days[20:]).any()


@pytest.mark.parametrize("positives", [0.5, 0.02])
def test_the_same_shops_with_new_labels_are_new(positives):
    days = [rows(0).assign(**{TARGET: rows(seed, positives=positives)[TARGET]}) for seed in range(1, 23)]
    assert not seen(days[:20], days[20:]).any()


def test_under_another_hash_the_digests_say_which_rows_are_new():
    mask = seen([rows(0)], [rows(0)[:3], rows(1)[:2]], [TrainedRows(days=None, key="id", below=0.8)])
    assert mask.tolist() == [True, True, True, False, False]


def test_a_sample_of_a_large_split_never_calls_a_copy_new(monkeypatch):
    monkeypatch.setattr("mlcore.evaluation.seen_rows._MOST_KEPT", 500)
    training = [rows(seed) for seed in range(4)]
    mask = seen(training, [training[0], rows(9)])
    assert mask[:400].all() and not mask[400:].all()
    assert not seen(training, [rows(9)]).any()
