import numpy as np
import pyarrow as pa
import pytest

from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.pieces import as_lists
from mlcore.errors import DataError
from mlcore.features.transform.files import WEIGHT, write_examples
from mlcore.learners.dataset import Dataset
from mlcore.learners.network.feed import Feed
from mlcore.records.data import SplitRule, TrainedRows
from mlcore.records.model import LabelSpec, TensorSpec
from mlcore.records.training import ExampleFile, Transformed
from mlcore.storage import locate


def numbered(folder, *sizes):
    """Examples whose target is their row number."""
    files = [ExampleFile(name=f"{index}.arrow", rows=size) for index, size in enumerate(sizes)]
    for file, numbers in zip(files, np.split(np.arange(sum(sizes), dtype="f"), np.cumsum(sizes)), strict=False):
        ids = as_lists(np.full((file.rows, 2), 7, np.int32))
        table = pa.table({"ids": ids, TARGET: as_lists(numbers[:, None]), WEIGHT: np.ones(file.rows, "f")})
        write_examples(table, locate(folder) / file.name)
    data = Transformed(
        rule=SplitRule(kind="hash"),
        trained_rows=TrainedRows(days=None),
        files={"train": files, "eval": files},
        rows={"train": sum(sizes)},
        inputs=[],
        tensors=[TensorSpec(name="ids", kind="id", shape=[2], size=8, reserved=2)],
        label=LabelSpec(task="regression", names=["row"]),
    )
    return Dataset(locate(folder), data, files)


def feed(examples, **options):
    return Feed(examples, **{"batch_size": 32, "seed": 0, "shuffle_buffer": 200, "step": 0, **options})


def rows(chunk):
    return [sorted(targets[weights > 0]) for targets, weights in zip(chunk[TARGET], chunk[WEIGHT], strict=True)]


def test_each_epoch_has_every_row_once_in_a_new_order(tmp_path):
    epochs = feed(numbered(tmp_path, 128, 192, 320)).take(40)[TARGET].reshape(2, 640)
    assert np.sort(epochs).tolist() == [list(range(640))] * 2
    assert (epochs[0] != epochs[1]).mean() > 0.8


@pytest.mark.parametrize("step", [1, 7, 45])
def test_a_resumed_feed_gives_the_batches_that_would_have_come(tmp_path, step):
    examples = numbered(tmp_path, 101, 250, 33)
    whole, resumed = feed(examples, batch_size=20).take(60), feed(examples, batch_size=20, step=step).take(60 - step)
    for name in whole:
        np.testing.assert_array_equal(whole[name][step:], resumed[name])


@pytest.mark.parametrize(("workers", "batch_size"), [(2, 32), (3, 32), (5, 7)])
def test_the_shares_of_all_workers_are_the_batch_of_one(tmp_path, workers, batch_size):
    examples = numbered(tmp_path, 101)
    shares = [rows(feed(examples, batch_size=batch_size, worker=n, workers=workers).take(9)) for n in range(workers)]
    joined = [sorted(row for share in step for row in share) for step in zip(*shares, strict=True)]
    assert joined == rows(feed(examples, batch_size=batch_size).take(9))


@pytest.mark.parametrize("kind", ["workers", "devices"])
def test_fewer_rows_than_workers_is_explained(tmp_path, kind):
    with pytest.raises(DataError, match="3 workers cannot share 2 training rows"):
        feed(numbered(tmp_path, 2), **{kind: 3})


def test_training_sometimes_sees_each_features_unknown_id(tmp_path):
    ids = feed(numbered(tmp_path, 500)).take(50)["ids"].reshape(-1, 2)
    assert [set(column) for column in ids.T] == [{0, 7}, {1, 7}]


def test_every_eval_row_is_scored_however_large_the_batch(tmp_path):
    assert [len(batch[TARGET]) for batch in numbered(tmp_path, 5).batches(64)] == [5]


@pytest.mark.parametrize("shuffle_buffer", [20, 150, 1000])
def test_the_rows_of_small_files_all_come_equally_often(tmp_path, shuffle_buffer):
    targets = feed(numbered(tmp_path, *[5, 11] * 20), shuffle_buffer=shuffle_buffer).take(20)[TARGET]
    assert np.sort(targets.reshape(2, 320)).tolist() == [list(range(320))] * 2
