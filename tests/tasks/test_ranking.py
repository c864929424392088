"""Putting the rows of each group in order."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import ndcg_score

from mlcore.config import Pipeline
from mlcore.data.columns.declared import BLOCK, BUCKET, DAY, TARGET
from mlcore.data.ingest import pieces
from mlcore.data.ingest.split_rules import split_rule
from mlcore.data.ingest.splits import Splits
from mlcore.errors import DataError
from mlcore.evaluation.metrics import compute_metrics
from mlcore.features.transform.files import WEIGHT, write_examples
from mlcore.learners.base import Work
from mlcore.learners.dataset import Dataset
from mlcore.learners.network.feed import ListFeed
from mlcore.records.data import SPLITS, ParsedPartition, Shard
from mlcore.records.model import LabelSpec
from mlcore.records.training import ExampleFile
from mlcore.storage import locate
from mlcore.tasks.ranking import Ranking
from mlcore.tasks.scored import Scored
from tests.learners.datasets import SPEC, learner
from tests.pipelines import LAST_DAY, SETTINGS, days_ago, sales
from tests.tasks.nights import Night

pytestmark = pytest.mark.usefixtures("models_loaded_once")

LABEL = LabelSpec(task="ranking", names=["sold"], shape=[2], mean=[0.5])
RANKING = SETTINGS | {"task": "ranking", "group": "search"}


def ranked(grades, groups, scores, weights=None):
    return Scored(LABEL, np.stack([grades, groups], axis=1).astype(float), np.asarray(scores, float), weights)


@pytest.mark.parametrize("seed", range(10))
def test_ndcg_is_scikit_learns_over_the_groups_that_have_a_relevant_row(seed):
    random = np.random.default_rng(seed)
    groups = random.permutation(np.repeat(np.arange(12), random.integers(2, 30, 12)))
    grades, weights = random.choice([0, 0, 0, 0.5, 1, 3], len(groups)) * (groups > 0), random.random(12)
    scores = random.normal(grades).round(seed % 3)
    relevant = np.unique(groups[grades > 0])
    each = [ndcg_score([grades[groups == group]], [scores[groups == group]], k=10) for group in relevant]
    found = compute_metrics(ranked(grades, groups, scores, weights[groups]))
    assert found["ndcg"] == pytest.approx(np.average(each, weights=weights[relevant]))


def test_mrr_and_recall_count_a_lone_row_and_leave_out_a_group_without_a_relevant_one():
    found = compute_metrics(ranked([0, 2, 0, 1, 1, 0, 0], [7, 7, 7, 7, 8, 9, 9], [4, 3, 2, 1, 0, 5, 6]))
    assert (found["mrr"], found["recall_at_1"], found["recall_at_5"]) == pytest.approx((0.75, 0.5, 1))


def test_the_trivial_predictor_scores_the_mean_of_all_orders():
    scored = ranked([0, 2, 0, 1, 0], [1] * 5, range(5))
    orders = [compute_metrics(replace(scored, outputs=np.array(each))) for each in itertools.permutations(range(5))]
    assert compute_metrics(scored.task.trivial(scored)[1]) == pytest.approx(pd.DataFrame(orders).mean().to_dict())


def splits_of(folder, rows, **settings):
    """The rows in random order in three shards."""
    rows = rows.sample(frac=1, random_state=0).assign(sold=1.0, **{BUCKET: np.random.default_rng(0).random(len(rows))})
    shards = [Shard(path=f"{number}.parquet", rows=len(rows[number::3])) for number in range(3)]
    for number, shard in enumerate(shards):
        pq.write_table(pa.Table.from_pandas(rows[number::3], preserve_index=False), folder / shard.path)
    days = rows[DAY].value_counts().to_dict()
    parsed = [ParsedPartition(key="", date=None, role="data", shards=shards, rows=len(rows), days=days)]
    config = Pipeline(**RANKING | settings)
    splits = Splits(config, locate(folder), parsed, split_rule(config, LAST_DAY, parsed))
    return {split: [piece.read().to_pandas() for piece in splits.pieces(split)] for split in SPLITS}


def test_a_split_by_hash_puts_each_group_in_one_piece_and_one_block(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE_ROWS", 100)
    searches = [f"s{number}" for number in range(150) for _ in range(1 + number % 7)] + ["large"] * 300
    found = splits_of(tmp_path, pd.DataFrame({"search": searches, DAY: LAST_DAY}), split={"test": 0.2})
    tables = [table for split in SPLITS for table in found[split]]
    assert all(found.values())
    assert len(tables) > 5
    assert sorted(name for table in tables for name in table["search"]) == sorted(searches)
    assert sum(table["search"].nunique() for table in tables) == sum(table[BLOCK].nunique() for table in tables) == 151


def test_a_search_across_midnight_stays_whole_and_a_returning_customer_is_split_by_time(tmp_path):
    ages = {"customer": [3, 2, 1, 0], "late": [2, 1], "later": [1, 0], "new": [0, 0]}
    rows = pd.DataFrame([(name, days_ago(age)) for name, each in ages.items() for age in each], columns=["search", DAY])
    assert {split: sorted(table["search"]) for split, (table,) in splits_of(tmp_path, rows).items()} == {
        "train": ["customer", "customer", "late", "late"],
        "eval": ["customer", "later", "later"],
        "test": ["customer", "new", "new"],
    }


@pytest.mark.parametrize(
    ("grades", "groups", "message"), [([1, -1], [1, 1], "holds -1"), ([1, 0], [1, 2], "no order to learn")]
)
def test_labels_that_give_no_order_are_refused(grades, groups, message):
    config = Pipeline(**RANKING)
    with pytest.raises(DataError, match=message):
        column = Ranking.target_column(config, pa.table({"sold": np.array(grades, float), "search": groups}))
        Ranking.label_spec(config, [Ranking.tally(config, column, np.ones(2))])


def lists(folder, name, sizes):
    """The first number decides the grade within a list. The second is the list's own level."""
    random, groups = np.random.default_rng(len(sizes)), np.repeat(np.arange(1, len(sizes) + 1), sizes)
    x = np.stack([random.normal(size=len(groups)), groups % 3], axis=1).astype(np.float32)
    targets = np.stack([(x[:, 0] > 0.5) * 1.5 * x[:, 1], groups], axis=1)
    columns = {"numbers": pieces.as_lists(x), TARGET: pieces.as_lists(targets), WEIGHT: np.ones(len(x), np.float32)}
    write_examples(pa.table(columns), locate(folder) / name)
    return Dataset(locate(folder), SPEC.model_copy(update={"label": LABEL}), [ExampleFile(name=name, rows=len(x))])


def test_workers_share_batches_of_whole_lists_and_resume_them(tmp_path):
    data = lists(tmp_path, "rows", [5] * 40)

    def taken(step, worker=0, workers=1):
        feed = ListFeed(
            data, batch_size=20, seed=0, shuffle_buffer=999, step=step, worker=worker, workers=workers, devices=1
        )
        chunk = feed.take(10 - step)
        return np.where(chunk[WEIGHT] > 0, chunk[TARGET][..., 1], -1)

    assert all(set(np.unique(batch, return_counts=True)[1]) == {5} for batch in taken(0))
    assert len(np.unique(taken(0))) == 40
    shared = np.hstack([taken(4, worker, 3) for worker in range(3)])
    assert np.array_equal(shared, np.pad(taken(0)[4:], [(0, 0), (0, 1)], constant_values=-1))
    assert all(len(batch[WEIGHT]) % 5 == 0 for batch in data.batches(32))


def test_trees_learn_from_lone_rows_and_a_group_beyond_lightgbms_limit(tmp_path):
    train, valid = lists(tmp_path, "train", [10_100, 1, 1, *[6] * 30]), lists(tmp_path, "eval", [1, *[8] * 20])
    trees = learner(task="ranking", group="search", model={"type": "trees"})
    assert trees.fit(train, valid, None, Work(locate(tmp_path / "work"))).checkpoint.scores["ndcg"] > 0.98


def test_the_default_model_ranks_and_every_user_of_it_agrees(tmp_path):
    def searches(day):
        numbers = np.random.default_rng(day.day).integers(60, size=300)
        return sales(day, 300).assign(search=[f"{day}-{number}" for number in numbers])

    night = Night.of(tmp_path, searches, task="ranking", group="search", gate={"slices": "colour"})
    rows = night.predicted
    expected = compute_metrics(ranked(rows["sold"], rows["search"].factorize()[0], rows["prediction"]))
    assert night.monitored() == pytest.approx(expected, abs=0.002)
    assert expected["ndcg"] > 0.97
    assert all(text in night.report for text in ("Grade by position", "a random order"))
    pd.testing.assert_frame_equal(night.through_mlflow(), rows[["prediction"]], atol=1e-4)
