"""Datasets and learners made by hand in a plain folder, with no store, run or transform."""

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.pieces import as_lists
from mlcore.features.transform.files import WEIGHT, write_examples
from mlcore.learners import build_learner
from mlcore.learners.dataset import Dataset
from mlcore.learners.scoring import scored_by
from mlcore.learners.setup import Setup
from mlcore.records.data import SplitRule, TrainedRows
from mlcore.records.model import LabelSpec, TensorSpec
from mlcore.records.training import ExampleFile, Transformed
from mlcore.storage import locate

SPEC = Transformed(
    rule=SplitRule(kind="hash"),
    trained_rows=TrainedRows(days=None),
    files={},
    rows={},
    inputs=[],
    tensors=[TensorSpec(name="numbers", kind="number", shape=[2])],
    label=LabelSpec(task="regression", names=["y"], mean=[0], scale=[1]),
)


def dataset(folder, name, rows, seed):
    """The label is a slope, which suits a network, plus a step, which suits trees. Its noise has a spread of 0.1."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 2)).astype(np.float32)
    y = (x[:, 0] + (x[:, 1] > 0.5) + random.normal(0, 0.1, rows)).astype(np.float32)
    table = pa.table({"numbers": as_lists(x), TARGET: as_lists(y), WEIGHT: np.ones(rows, np.float32)})
    write_examples(table, locate(folder) / name)
    return Dataset(locate(folder), SPEC, [ExampleFile(name=name, rows=rows)])


def setup(**settings):
    table = {"name": "p", "task": "regression", "label": "y", "features": {"x": "number"}, "data": {"path": "d.csv"}}
    return Setup(Pipeline.model_validate(table | {"train": {"epochs": 6, "learning_rate": 0.02}} | settings))


def learner(**settings):
    return build_learner(setup(**settings))


def rmse(model, data):
    scored = scored_by(model.predictor, data.label, data.batches(1000))
    return float(np.sqrt(np.mean((scored.outputs - scored.targets) ** 2)))
