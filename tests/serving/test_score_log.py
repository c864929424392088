import datetime as dt

import numpy as np
import pyarrow as pa
import pytest

from mlcore.config import Pipeline
from mlcore.pipeline.commands.gc import collect
from mlcore.serving.score_log import ScoreLog, Scores
from mlcore.storage.workspace import Workspace

DAY = dt.date(2024, 3, 1)


@pytest.fixture
def config(tmp_path):
    given = {"name": "p", "task": "binary", "label": "y", "features": {"x": "number"}, "data": {"path": "{date}.csv"}}
    return Pipeline.model_validate(given | {"root": str(tmp_path)})


@pytest.fixture
def log(config):
    return ScoreLog(Workspace.of(config))


def scores(ids, version=1):
    outputs = {"prediction": np.array([b"a"] * len(ids), object), "probabilities": np.outer(ids, [1.0, 2.0])}
    return Scores(version, {"version": pa.array(ids)}, outputs | {"probability": np.array(ids, np.float32)})


def kept(log):
    return [(each.version, each.keys["version"].to_pylist()) for each in log.read(DAY)]


def test_a_batch_replaces_the_earlier_batch_whole_or_not_at_all(log):
    assert log.stamp(DAY) == ""
    with log.replacing(DAY) as add:
        add(scores([1]))
    before = log.stamp(DAY)
    with pytest.raises(KeyError), log.replacing(DAY) as add:
        add(scores([5], 2))
        raise KeyError
    assert log.stamp(DAY) == before
    with log.replacing(DAY) as add:
        add(scores([2], 2))
        add(scores([3], 2))
    assert kept(log) == [(2, ["2", "3"])]
    assert next(log.read(DAY)).outputs["probabilities"].tolist() == [[2, 4], [3, 6]]
    assert log.stamp(DAY) != before


def test_gc_removes_scores_only_when_they_were_given_long_ago(config, log):
    with log.replacing(DAY) as add:
        add(scores([1]))
    later = dt.datetime.now(dt.UTC) + dt.timedelta(days=92)
    assert not collect(config).removals
    assert [each.path for each in collect(config, dry_run=True, now=later).removals] == ["scores/2024-03-01"]
    assert kept(log)
    collect(config, now=later)
    assert not kept(log)
