import datetime as dt

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcore.config import Pipeline
from mlcore.data.columns.declared import BUCKET, DAY
from mlcore.data.ingest.split_rules import in_split, joined_rows, split_rule, trained_rows_of, was_trained_on
from mlcore.errors import DataError
from mlcore.records.data import SPLITS, ParsedPartition, TrainedRows
from tests.pipelines import LAST_DAY, SETTINGS, days_ago


def resolved(ages, date=LAST_DAY, window=28, **split):
    config = Pipeline(**{**SETTINGS, "data": {"path": "{date}.csv", "window_days": window}, "split": split})
    partitions = [
        ParsedPartition(key="", date=day, role="data", shards=[], rows=1, days={day: 1}) for day in map(days_ago, ages)
    ]
    return split_rule(config, date, partitions), partitions


def table_of(rows):
    return pa.table({DAY: [days_ago(age) for age, _ in rows], BUCKET: [bucket for _, bucket in rows]})


ROWS = st.lists(st.tuples(st.integers(-3, 35), st.floats(0, 1, exclude_max=True)), min_size=1, max_size=80)
SPLIT_SETTINGS = st.one_of(
    st.fixed_dictionaries({"eval_days": st.integers(0, 3), "test_days": st.integers(1, 3)}),
    st.fixed_dictionaries({"eval": st.floats(0, 0.4), "test": st.floats(0.01, 0.4)}),
)


@settings(derandomize=True, deadline=None, database=None)
@given(ROWS, SPLIT_SETTINGS)
def test_each_row_of_the_window_is_in_one_split_and_no_test_row_was_trained_on(rows, split):
    rows = [*rows, *((age, 0.5) for age in range(1, 28, 4))]
    ages = {age for age, _ in rows}
    rule, partitions = resolved(ages, **split)
    table = table_of(rows)
    masks = {name: in_split(table, rule, name) for name in SPLITS}
    assert np.sum(list(masks.values()), axis=0).tolist() == [int(0 <= age < 28) for age, _ in rows]
    seen = was_trained_on(table, [trained_rows_of(rule, partitions)], rule)
    assert seen.tolist() == masks["train"].tolist()


def test_the_newest_days_that_have_rows_are_held_out():
    rule, _ = resolved([0, 2, 3, 5, *range(6, 20)])
    assert (rule.test_from, rule.eval_from) == (days_ago(2), days_ago(5))


def test_a_gap_of_calendar_days_is_in_no_split():
    ages = [0, 1, 2, 3, 4, 8, 9, 10, 11, 12]
    rule, partitions = resolved(ages, gap_days=5)
    table = table_of([(age, 0.5) for age in ages])
    assert [np.compress(in_split(table, rule, name), ages).tolist() for name in SPLITS] == [
        [9, 10, 11, 12],
        [2, 3],
        [0, 1],
    ]
    assert trained_rows_of(rule, partitions).days == [(days_ago(12), days_ago(9))]
    with pytest.raises(DataError, match="none is left to train on"):
        resolved(ages, gap_days=9)


def test_too_few_days_for_the_split_is_explained():
    with pytest.raises(DataError, match="only 2 days"):
        resolved([0, 1])


def test_a_window_of_one_day_is_split_by_hash():
    assert resolved([0], window=1)[0].kind == "hash"


def test_rows_of_a_model_with_another_split_rule_count_as_seen():
    rule, _ = resolved(range(10), test=0.1, key="id")
    table = table_of([(0, 0.95), (5, 0.95)])
    earlier = [(days_ago(9), days_ago(4))]
    assert was_trained_on(table, [TrainedRows(days=earlier, key="id", below=0.8)], rule).tolist() == [False, False]
    assert was_trained_on(table, [TrainedRows(days=earlier, key="other", below=0.8)], rule).tolist() == [False, True]
    assert was_trained_on(table, [TrainedRows(days=earlier)], rule).tolist() == [False, True]


def test_a_line_of_warm_starts_keeps_one_range():
    nights = [TrainedRows(days=[(days_ago(age + 20), days_ago(age))]) for age in range(300)]
    assert joined_rows(nights) == [TrainedRows(days=[(LAST_DAY - dt.timedelta(319), LAST_DAY)])]
