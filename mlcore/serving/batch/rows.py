"""Adds a prediction to each input row."""

import atexit
import functools
import logging
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.ingest.split_rules import on_days
from mlcore.data.readers.names import match_columns, named_columns
from mlcore.data.readers.reading import pieces_of, read_piece
from mlcore.data.readers.rows import BadRow
from mlcore.errors import DataError
from mlcore.serving.anomalies import ColumnCounts
from mlcore.serving.batch.filling import Filling
from mlcore.serving.batch.inputs import Portion, Shard, conformed, source_schema
from mlcore.serving.batch.job import Job
from mlcore.serving.model_choice import ChosenModel
from mlcore.serving.reasons import reason_types
from mlcore.storage import locate
from mlcore.storage.threads import prefetched
from mlcore.storage.workspace import Workspace
from mlcore.tasks import task_of

log = logging.getLogger(__name__)


def predict_rows(job: Job) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """The output's schema and its batches."""
    kept = source_schema(job.files, job.settings)
    if job.key is not None:
        places = match_columns(job.key, kept.names, job.files[0])
        if absent := [name for name in job.key if name not in places]:
            raise DataError(f"{job.files[0].url} has no column {absent[0]!r}. Add it, or correct `predict.key`.")
        kept = pa.schema([kept[places[name]].with_name(name) for name in job.key])
    written = with_added(kept, task_of(job.spec.label).column_types | reason_types(job.config.predict.reasons))
    portions = job.shard.portions([each for file in job.files for each in pieces_of(file, job.settings)], job.settings)
    if job.config.beam.args:
        return written, _on_beam(job, kept, written, portions)
    _ = job.model.predictor  # TensorFlow is imported in this thread.
    return written, prefetched(_scored(job, kept, written, portions))


def _scored(job: Job, kept: pa.Schema, written: pa.Schema, portions: list[Portion]) -> Iterator[pa.Table]:
    task, reasons = task_of(job.spec.label), job.config.predict.reasons
    for portion in portions:
        position = 0
        for batch in prefetched(read_piece(portion.piece, job.settings, job.filling.day)):
            assert batch.source is not None
            job.set_aside(batch.bad if portion.first <= position < portion.stop else [])
            table, source = batch.table, batch.source
            if job.only_day:
                is_due = pa.array(on_days(table, [(job.only_day, job.only_day)]))
                table, source = table.filter(is_due), source.filter(is_due)
            count = table.num_rows
            first, stop = max(portion.first - position, 0), int(min(portion.stop - position, count))
            if first < stop:
                inputs = job.filling.filled(table)
                job.check.add(inputs[first:stop])
                # Always the whole batch: the last digits of a result can depend on the size of its batch.
                outputs = job.model.predictor.predict(inputs)
                added = task.columns(outputs)
                added += job.model.explainer.columns(inputs, outputs[task.main_output], reasons) if reasons else []
                source = pa.table(named_columns(job.key, source, portion.piece.file)) if job.key else source
                own = conformed(source, kept)
                job.on_outputs(own, outputs)
                yield pa.table([*own, *added], schema=written)[first:stop]
            position += count
            if position >= portion.stop:
                break


@functools.lru_cache(maxsize=1)
def _load_once(model: ChosenModel) -> ChosenModel:
    """Each of a worker's tasks gets a copy, and the first copy keeps what it has loaded."""
    return model


# A model that outlives the TensorFlow module prints tracebacks as it is freed.
atexit.register(_load_once.cache_clear)


def _on_beam(job: Job, kept: pa.Schema, written: pa.Schema, portions: list[Portion]) -> Iterator[pa.Table]:
    """Workers score a portion each into a file of their own, and the driver joins those in order."""
    from mlcore.data.beam import run_each

    args = job.config.beam.args
    score = functools.partial(_score_part, job.config, replace(job.model), job.filling, kept, written)
    # Another runner's workers share only the store, where retention removes what a killed command has left.
    is_remote = any(arg.startswith("--runner") for arg in args)
    shared = Workspace.of(job.config).home / "outputs/predict" if is_remote else locate(tempfile.gettempdir())
    folder = shared / f"mlcore-{uuid.uuid4().hex}"
    try:
        parts = [folder / f"{number}.arrow" for number in range(len(portions))]
        tasks = [(portion, part.url) for portion, part in zip(portions, parts, strict=True)]
        for part, (bad, counts) in zip(parts, run_each(score, tasks, args, folder), strict=True):
            job.set_aside(BadRow(**row) for row in bad)
            for name, counted in counts.items():
                job.check.counts[name].add(ColumnCounts(**counted))
            with part.open() as stream:
                yield from (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(stream))
    finally:
        folder.delete()


def _score_part(
    config: Pipeline,
    model: ChosenModel,
    filling: Filling,
    kept: pa.Schema,
    written: pa.Schema,
    task: tuple[Portion, str],
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Returns the rows that were set aside, and the counts of the input check."""
    portion, part = task[0], locate(task[1])
    job = Job(config, [portion.piece.file], Shard.parse(None), _load_once(model), filling)
    with part.parent.staged() as folder, pa.ipc.new_stream(str(folder / part.name), written) as writer:
        for table in _scored(job, kept, written, [portion]):
            writer.write_table(table)
    return [row.model_dump() for row in job.bad_rows], {name: vars(each) for name, each in job.check.counts.items()}


def with_added(kept: pa.Schema, added: Mapping[str, pa.DataType]) -> pa.Schema:
    """A kept column gives way to an added one of its name."""
    fields = []
    for field in kept:
        name = field.name
        while name in added or (name != field.name and name in kept.names):
            name = f"input_{name}"
        if name != field.name:
            log.warning("The input's column %r is written as %r.", field.name, name)
        fields.append(field.with_name(name))
    return pa.schema([*fields, *added.items()])
