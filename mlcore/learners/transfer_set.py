"""What a student learns from: its teacher's outputs on the training rows, and on perturbed copies of them."""

import itertools
import logging
import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.config.features import rows_at_once
from mlcore.data.columns import values_of
from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.pieces import as_lists, flat_values
from mlcore.data.run_splits import splits_of
from mlcore.environment import heavy_imports
from mlcore.features.transform.encoders import TableEncoder
from mlcore.features.transform.files import WEIGHT, write_examples
from mlcore.features.transform.graph import load_graph
from mlcore.learners.base import Learner
from mlcore.learners.labelled import labelled
from mlcore.learners.network.feed import Arrays, Examples
from mlcore.learners.training import Model, examples_of
from mlcore.records.data import SplitName
from mlcore.records.design import Design
from mlcore.records.training import ExampleFile
from mlcore.storage import Location

with heavy_imports():
    import tensorflow as tf

log = logging.getLogger(__name__)

_ROWS_A_FILE = 4096
_COPIES, _MOST_ROWS = 4, 200_000
# An encoder has to read each new text, which takes milliseconds.
_ENCODED_COPIES, _MOST_ENCODED_ROWS = 1.5, 20_000
_PERTURBED_WEIGHT = 0.5


class TransferSet(Examples):
    """Its training split has the teacher's outputs for targets. Its eval split is the run's own, with true labels."""

    def __init__(self, folder: Location, files: list[ExampleFile], design: Design, own: Examples) -> None:
        super().__init__(folder, own.data.model_copy(update={"tensors": design.tensors, "files": {"train": files}}))
        self.row_bytes += 4 * len(design.label.classes)
        self.hidden_shares = own.hidden_shares | {"tokens": 0.05}
        self._own = own

    def targets(self, column: pa.ChunkedArray) -> np.ndarray:
        label = self.data.label
        return np.asarray(
            flat_values(column).to_numpy().reshape(-1, *([len(label.classes)] if label.classes else label.shape))
        )

    def batches(self, split: SplitName, size: int) -> Iterator[Arrays]:
        return self._own.batches(split, size)


def perturbed_count(config: Pipeline, rows: int) -> int:
    """About how many perturbed rows join so many training rows."""
    features = config.features.values()
    if all(each.type == "image" for each in features):  # Training shifts them in each epoch anyway.
        return 0
    if any(each.encoder or each.type == "image" for each in features):
        return min(round(_ENCODED_COPIES * rows), _MOST_ENCODED_ROWS)
    return min(_COPIES * rows, _MOST_ROWS)


def transfer_set(learner: Learner, teacher: Model, design: Design, folder: Location) -> TransferSet:
    """Write its files, but for those that an interrupted attempt has written."""
    run, own = teacher.run, examples_of(teacher.run)
    predictor = learner.restore(run, teacher.trained, teacher.checkpoint)
    forward = tf.function(predictor.outputs, reduce_retracing=True, autograph=predictor.is_custom)
    encoder, graph = learner.preprocessor.encoder(run, splits_of(run).rule), load_graph(own.graph.url)

    def transformed(table: pa.Table) -> Arrays:
        tensors = graph.apply(table, own.data.inputs)
        tensors |= encoder.looked_up(table) if isinstance(encoder, TableEncoder) else {}
        weights = table[run.config.weight].fill_null(1).to_numpy() if run.config.weight else np.ones(len(table))
        return tensors | {WEIGHT: (_PERTURBED_WEIGHT * weights).astype(np.float32)}

    files: list[ExampleFile] = []
    count, done = perturbed_count(run.config, own.data.rows["train"]), 0
    for rows in itertools.chain(own.batches("train", _ROWS_A_FILE), _perturbed(teacher, count)):
        is_new = isinstance(rows, pa.Table)
        files.append(ExampleFile(name=f"{len(files):05}.arrow", rows=len(rows if is_new else rows[WEIGHT])))
        done += files[-1].rows * is_new
        if not (folder / files[-1].name).exists():
            arrays = transformed(rows) if is_new else rows
            outputs = forward({spec.name: arrays[spec.name] for spec in own.data.tensors}).numpy()
            columns = {spec.name: as_lists(arrays[spec.name]) for spec in design.tensors}
            write_examples(
                pa.table({**columns, TARGET: as_lists(outputs), WEIGHT: arrays[WEIGHT]}), folder / files[-1].name
            )
            if is_new and run.plan.encoders:
                log.info("train: the teacher has scored %s of %s perturbed rows", f"{done:,}", f"{count:,}")
    return TransferSet(folder, files, design, own)


def _perturbed(teacher: Model, count: int) -> Iterator[pa.Table]:
    """Training rows, each mixed with another: for half of them one with a like label, and else any."""
    run, config = teacher.run, teacher.run.config
    share, random = count / examples_of(run).data.rows["train"], np.random.default_rng(config.train.seed)
    size = rows_at_once((each.type for each in config.features.values()), _ROWS_A_FILE)
    for table in labelled(run, "train") if count else ():
        rows, table = table.num_rows, table.combine_chunks()
        labels = flat_values(table[TARGET]).to_numpy(zero_copy_only=False).reshape(rows, -1)[:, 0]
        ranks = np.unique(labels, return_inverse=True)[1]
        firsts, seconds = [], []
        for _ in range(math.ceil(share)):
            by_label, partners = np.lexsort([random.random(rows), ranks]), random.integers(rows, size=rows)
            alike = np.flatnonzero(random.random(rows - 1) < 0.5)
            partners[by_label[alike]] = by_label[alike + 1]
            firsts.append(order := random.permutation(rows))
            seconds.append(partners[order])
        first, second = (np.concatenate(each)[: round(share * rows)] for each in (firsts, seconds))
        for start in range(0, len(first), size):
            one, other = (table.take(each[start : start + size]) for each in (first, second))
            columns = {name: one[name].combine_chunks() for name in one.column_names}
            for name, feature in config.features.items():
                columns[name] = values_of(feature.type).mixed(columns[name], other[name].combine_chunks(), random)
            yield pa.table(columns)
