"""Compares a student with its teacher, as each would be served: in quality, size and speed."""

import statistics
import tempfile
import time
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from mlcore.evaluation.metrics import compute_metrics
from mlcore.evaluation.scoring import score
from mlcore.learners.base import Fitted
from mlcore.learners.dataset import Dataset
from mlcore.records.evaluation import Served
from mlcore.serving.predictor import Predictor, load_saved
from mlcore.storage import Location, locate

_SINGLE_CALLS = 15
_BATCH_ROWS, _BATCH_CALLS, _BATCH_SECONDS = 256, 5, 1.0


def served_teacher(
    teacher: Fitted, valid: Dataset | None, tables: Iterable[pa.Table], sample: pa.Table, cache: Any
) -> Served:
    """Its scores on the tables, and its speed on the sample. `cache` holds the vectors of its encoders."""
    setup = teacher.learner.setup
    with tempfile.TemporaryDirectory(prefix="mlcore-") as scratch:
        folder = locate(scratch) / "teacher"
        model = Predictor(teacher.learner.export(teacher, valid, folder), load_saved(folder), cache)
        return served(model, folder, compute_metrics(score(model, tables, setup.config.weight, setup.metrics)), sample)


def served(model: Predictor, folder: Location, metrics: dict[str, float | None], sample: pa.Table) -> Served:
    """Times the signature alone, so no cached vector of an encoder is used."""

    def seconds(rows: pa.Table) -> float:
        inputs = model.arguments(rows)
        started = time.perf_counter()
        model.function(**inputs)
        return time.perf_counter() - started

    singles = [seconds(sample.slice(row % len(sample), 1)) for row in range(_SINGLE_CALLS)]
    batch = sample.slice(0, _BATCH_ROWS)
    batches = [seconds(batch)]
    while len(batches) < _BATCH_CALLS and sum(batches) < _BATCH_SECONDS:
        batches.append(seconds(batch))
    return Served(
        metrics=metrics,
        size=sum(each.size for each in folder.files()),
        latency=statistics.median(singles),
        rows_a_second=len(batch) / statistics.median(batches),
    )
