"""Adds a prediction to each input row."""

import atexit
import contextvars
import functools
import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.readers.reading import pieces_of, read_piece
from mlcore.data.readers.rows import BadRow
from mlcore.records.model import LabelSpec
from mlcore.serving.anomalies import ColumnCounts
from mlcore.serving.batch.filling import Filling
from mlcore.serving.batch.inputs import conformed, source_schema
from mlcore.serving.batch.job import Job
from mlcore.serving.batch.shards import Portion, Shard
from mlcore.storage import locate
from mlcore.tasks import task_of

if TYPE_CHECKING:
    from mlcore.serving.predictor import Predictor

log = logging.getLogger(__name__)
T = TypeVar("T")


def predict_rows(job: Job) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """The output's schema and its batches."""
    kept = source_schema(job.files, job.settings)
    written = _with_predictions(kept, job.spec.label)
    portions = job.shard.portions([each for file in job.files for each in pieces_of(file, job.settings)], job.settings)
    if job.config.beam.args:
        return written, _on_beam(job, kept, written, portions)
    return written, _ahead(_scored(job, kept, written, portions, _load(job.model.url)))


def _scored(
    job: Job, kept: pa.Schema, written: pa.Schema, portions: list[Portion], model: "Predictor"
) -> Iterator[pa.Table]:
    for portion in portions:
        position = 0
        for batch in _ahead(read_piece(portion.piece, job.settings, job.filling.day)):
            assert batch.source is not None
            job.set_aside(batch.bad if portion.first <= position < portion.stop else [])
            count = batch.table.num_rows
            first, stop = max(portion.first - position, 0), int(min(portion.stop - position, count))
            if first < stop:
                inputs = job.filling.filled(batch.table)
                job.check.add(inputs[first:stop])
                # Always the whole batch: the last digits of a result can depend on the size of its batch.
                added = task_of(job.spec.label).columns(model.predict(inputs))
                yield pa.table([*conformed(batch.source, kept), *added], schema=written)[first:stop]
            position += count
            if position >= portion.stop:
                break


def _load(url: str) -> "Predictor":
    from mlcore.serving.predictor import load_model

    return load_model(locate(url))


_load_once = functools.lru_cache(maxsize=1)(_load)
# A model that outlives the TensorFlow module prints tracebacks as it is freed.
atexit.register(_load_once.cache_clear)


def _on_beam(job: Job, kept: pa.Schema, written: pa.Schema, portions: list[Portion]) -> Iterator[pa.Table]:
    """Workers score a portion each into a file of their own, and the driver joins those in order."""
    from mlcore.data.beam import run_each, scratch

    args = job.config.beam.args
    score = functools.partial(_score_part, job.config, job.model.url, job.filling, kept, written)
    with scratch(args) as folder:
        parts = [folder / f"{number}.arrow" for number in range(len(portions))]
        tasks = [(portion, part.url) for portion, part in zip(portions, parts, strict=True)]
        for part, (bad, counts) in zip(parts, run_each(score, tasks, args, folder), strict=True):
            job.set_aside(BadRow(**row) for row in bad)
            for name, counted in counts.items():
                job.check.counts[name].add(ColumnCounts(**counted))
            with part.open() as stream:
                yield from (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(stream))


def _score_part(
    config: Pipeline, url: str, filling: Filling, kept: pa.Schema, written: pa.Schema, task: tuple[Portion, str]
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Returns the rows that were set aside, and the counts of the input check."""
    portion, part, model = task[0], locate(task[1]), _load_once(url)
    job = Job(config, [portion.piece.file], Shard.parse(None), locate(url), model.spec, filling)
    with part.parent.staged() as folder, pa.ipc.new_stream(str(folder / part.name), written) as writer:
        for table in _scored(job, kept, written, [portion], model):
            writer.write_table(table)
    return [row.model_dump() for row in job.bad_rows], {name: vars(each) for name, each in job.check.counts.items()}


def _ahead(items: Iterable[T]) -> Iterator[T]:
    """Makes the next item while the caller works on this one. Arrow and TensorFlow both release the GIL."""
    source = iter(items)
    # The context may hold the credentials for a bucket.
    step = functools.partial(contextvars.copy_context().run, next, source, None)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(step)
        while (item := waiting.result()) is not None:
            waiting = pool.submit(step)
            yield item


def _with_predictions(kept: pa.Schema, label: LabelSpec) -> pa.Schema:
    added = task_of(label).column_types
    fields = []
    for field in kept:
        name = field.name
        while name in added or (name != field.name and name in kept.names):
            name = f"input_{name}"
        if name != field.name:
            log.warning("The input's column %r is written as %r.", field.name, name)
        fields.append(field.with_name(name))
    return pa.schema([*fields, *added.items()])
