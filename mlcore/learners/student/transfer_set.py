"""What a student learns from: its teacher's outputs on the training rows, and on perturbed copies of them."""

import itertools
import logging
import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.config.features import rows_at_once
from mlcore.data.columns import values_of
from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.pieces import as_lists, flat_values
from mlcore.features.transform.files import WEIGHT, write_examples
from mlcore.learners.base import Fitted
from mlcore.learners.dataset import Arrays, Dataset
from mlcore.libraries import tf
from mlcore.records.model import Design
from mlcore.records.training import ExampleFile
from mlcore.storage import Location
from mlcore.tasks import task_of

log = logging.getLogger(__name__)

_ROWS_A_FILE = 4096
_COPIES, _MOST_ROWS = 4, 200_000
# An encoder has to read each new text, which takes milliseconds.
_ENCODED_COPIES, _MOST_ENCODED_ROWS = 1.5, 20_000
_PERTURBED_WEIGHT = 0.5


class TransferSet(Dataset):
    """It has the teacher's outputs for targets."""

    hidden_shares: ClassVar = Dataset.hidden_shares | {"tokens": 0.05}

    @property
    def row_bytes(self) -> int:
        return super().row_bytes + 4 * len(self.label.classes)

    def targets(self, column: pa.ChunkedArray) -> np.ndarray:
        return np.asarray(flat_values(column).to_numpy().reshape(-1, *task_of(self.label).output_shape))


def perturbed_count(config: Pipeline, rows: int) -> int:
    """About how many perturbed rows join so many training rows."""
    features = config.features.values()
    if all(each.type == "image" for each in features):  # Training shifts them in each epoch anyway.
        return 0
    if any(each.encoder or each.type == "image" for each in features):
        return min(round(_ENCODED_COPIES * rows), _MOST_ENCODED_ROWS)
    return min(_COPIES * rows, _MOST_ROWS)


def transfer_set(teacher: Fitted, design: Design, folder: Location) -> TransferSet:
    """Write its files, but for those that an interrupted attempt has written."""
    config, own = teacher.learner.setup.config, teacher.train
    forward = tf.function(teacher.predictor.outputs, reduce_retracing=True, autograph=teacher.predictor.is_custom)

    def transformed(table: pa.Table) -> Arrays:
        assert own.raw
        weights = table[config.weight].fill_null(1).to_numpy() if config.weight else np.ones(len(table))
        return own.raw.tensors(table) | {WEIGHT: (_PERTURBED_WEIGHT * weights).astype(np.float32)}

    files: list[ExampleFile] = []
    count, done = perturbed_count(config, own.rows), 0
    for rows in itertools.chain(own.batches(_ROWS_A_FILE), _perturbed(config, own, count)):
        is_new = isinstance(rows, pa.Table)
        files.append(ExampleFile(name=f"{len(files):05}.arrow", rows=len(rows if is_new else rows[WEIGHT])))
        done += files[-1].rows * is_new
        if not (folder / files[-1].name).exists():
            arrays = transformed(rows) if is_new else rows
            outputs = forward({spec.name: arrays[spec.name] for spec in own.spec.tensors}).numpy()
            columns = {spec.name: as_lists(arrays[spec.name]) for spec in design.tensors}
            write_examples(
                pa.table({**columns, TARGET: as_lists(outputs), WEIGHT: arrays[WEIGHT]}), folder / files[-1].name
            )
            if is_new and config.has_encoders:
                log.info("train: the teacher has scored %s of %s perturbed rows", f"{done:,}", f"{count:,}")
    return TransferSet(folder, own.spec.model_copy(update={"tensors": design.tensors}), files)


def _perturbed(config: Pipeline, train: Dataset, count: int) -> Iterator[pa.Table]:
    """Training rows, each mixed with another: for half of them one with a like label, and else any."""
    share, random = count / train.rows, np.random.default_rng(config.train.seed)
    size = rows_at_once((each.type for each in config.features.values()), _ROWS_A_FILE)
    for table in train.tables() if count else ():
        rows, table = table.num_rows, table.combine_chunks()
        labels = train.targets(table[TARGET]).reshape(rows, -1)[:, 0]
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
