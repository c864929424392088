"""Adds a prediction to each input row."""

import atexit
import contextvars
import functools
import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.readers.reading import pieces_of, read_piece
from mlcore.data.readers.rows import BadRow
from mlcore.data.readers.settings import ParseSettings
from mlcore.records.data import SourceFile
from mlcore.records.model import LabelSpec, ModelSpec
from mlcore.serving.anomalies import ColumnCounts, InputCheck
from mlcore.serving.batch.inputs import conformed, source_schema
from mlcore.serving.batch.shards import Portion, Shard
from mlcore.storage import Location, locate
from mlcore.tasks import task_of

if TYPE_CHECKING:
    from mlcore.serving.predictor import Predictor

log = logging.getLogger(__name__)
T = TypeVar("T")
ScoredBatch = tuple[pa.Table, list[BadRow]]


@dataclass(frozen=True)
class _Scoring:
    """All that a worker needs."""

    model: str
    settings: ParseSettings
    kept: pa.Schema
    written: pa.Schema


def predict_rows(
    config: Pipeline,
    files: list[SourceFile],
    settings: ParseSettings,
    model: Location,
    spec: ModelSpec,
    shard: Shard,
    check: InputCheck,
) -> tuple[pa.Schema, Iterator[ScoredBatch]]:
    """The output's schema and its batches, each with the rows that were set aside."""
    kept = source_schema(files, settings)
    scoring = _Scoring(model.url, settings, kept, _with_predictions(kept, spec.label))
    portions = shard.portions([piece for file in files for piece in pieces_of(file, settings)], settings)
    if config.beam.args:
        return scoring.written, _on_beam(scoring, portions, config.beam.args, check)
    return scoring.written, _ahead(_scored(scoring, portions, _load(scoring.model), check))


def _scored(scoring: _Scoring, portions: list[Portion], model: "Predictor", check: InputCheck) -> Iterator[ScoredBatch]:
    for portion in portions:
        position = 0
        for batch in _ahead(read_piece(portion.piece, scoring.settings)):
            assert batch.source is not None
            count = batch.table.num_rows
            first, stop = max(portion.first - position, 0), int(min(portion.stop - position, count))
            table = scoring.written.empty_table()
            if first < stop:
                check.add(batch.table[first:stop])
                # Always the whole batch: the last digits of a result can depend on the size of its batch.
                added = task_of(model.spec.label).columns(model.predict(batch.table))
                table = pa.table([*conformed(batch.source, scoring.kept), *added], schema=scoring.written)[first:stop]
            yield table, batch.bad if portion.first <= position < portion.stop else []
            position += count
            if position >= portion.stop:
                break


def _load(url: str) -> "Predictor":
    from mlcore.serving.predictor import load_model

    return load_model(locate(url))


_load_once = functools.lru_cache(maxsize=1)(_load)
# A model that outlives the TensorFlow module prints tracebacks as it is freed.
atexit.register(_load_once.cache_clear)


def _on_beam(scoring: _Scoring, portions: list[Portion], args: list[str], check: InputCheck) -> Iterator[ScoredBatch]:
    """Workers score a portion each into a file of their own, and the driver joins those in order."""
    from mlcore.data.beam import run_each, scratch

    with scratch(args) as folder:
        parts = [folder / f"{number}.arrow" for number in range(len(portions))]
        tasks = [(scoring, portion, part.url) for portion, part in zip(portions, parts, strict=True)]
        for part, (bad, counts) in zip(parts, run_each(_score_part, tasks, args, folder), strict=True):
            for name, counted in counts.items():
                check.counts[name].add(ColumnCounts(**counted))
            yield scoring.written.empty_table(), [BadRow(**row) for row in bad]
            with part.open() as stream:
                yield from ((pa.Table.from_batches([batch]), []) for batch in pa.ipc.open_stream(stream))


def _score_part(task: tuple[_Scoring, Portion, str]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The rows that were set aside, and the counts of the input check."""
    scoring, portion, url = task
    part, bad, model = locate(url), [], _load_once(scoring.model)
    check = InputCheck(model.spec, locate(scoring.model))
    with part.parent.staged() as folder, pa.ipc.new_stream(str(folder / part.name), scoring.written) as writer:
        for table, rejected in _scored(scoring, [portion], model, check):
            writer.write_table(table)
            bad += [row.model_dump() for row in rejected]
    return bad, {name: vars(each) for name, each in check.counts.items()}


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
