"""The transform stage for a trainer module: its schema, its `preprocessing_fn` if it has one, and its TFRecords."""

import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.beam import run_each
from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.pieces import Piece, Rows
from mlcore.data.ingest.splits import Splits
from mlcore.data.ingest.tf_examples import feature_batch
from mlcore.features.transform.analysis import run_analysers
from mlcore.features.transform.encoders import inputs_of
from mlcore.features.transform.transforming import require_examples
from mlcore.learners.tfx import graph, schema
from mlcore.learners.tfx.module import TrainerModule
from mlcore.learners.tfx.records import BATCH_ROWS, write_records
from mlcore.records.base import Record
from mlcore.records.data import SPLITS, SplitName
from mlcore.records.model import LabelSpec, ValueType
from mlcore.records.training import ExampleFile, Transformed
from mlcore.storage import Location, locate
from mlcore.tasks import task_class
from mlcore.tasks.base import LabelTally
from mlcore.tasks.classification import MAX_CLASSES

log = logging.getLogger(__name__)


class _Written(Record):
    """What a worker reports about one piece."""

    split: SplitName
    file: ExampleFile
    unlabelled: int
    tallies: list[LabelTally]
    class_ids: set[tuple[str, int]]


def transform_module(
    module: TrainerModule,
    validated_schema: Any,
    declared: Sequence[str],
    splits: Splits,
    folder: Location,
) -> Transformed:
    """`declared` names the columns that the user's own schema describes."""
    config, rule, partitions = module.config, splits.rule, splits.partitions
    pieces = {split: _row_pieces(splits, split) for split in SPLITS}
    require_examples(rule, {split: len(each) for split, each in pieces.items()})
    raw = schema.module_schema(config, validated_schema)
    if config.classifies and not config.derives_label and config.label[0] not in declared:
        every = [piece for each in pieces.values() for piece in each]
        classes = [name for each in run_each(_classes, every, config.beam.args, folder) for name in each]
        # mlcore reads a class label as text. TFX gives it as integers where that is how it is written.
        if LabelSpec(task=config.task, names=config.label, classes=classes).numbered:
            schema.give_as_integers(raw, config.label[0])
    schema.write_schema(raw, folder / schema.RAW_SCHEMA)

    has_graph = "preprocessing_fn" in module.code.names()
    if has_graph:
        read = functools.partial(_raw_batches, schema.value_types(raw))
        adapter = graph.adapter_config(raw)
        run_analysers(module.preprocessing_fn, adapter, read, pieces["train"], config.beam.args, folder / "graph")

    tasks = [(split, index, piece) for split in SPLITS for index, piece in enumerate(pieces[split])]
    write = functools.partial(_write, config, folder.url, has_graph)
    written = run_each(write, tasks, config.beam.args, folder)
    files = {split: [each.file for each in written if each.split == split and each.file.rows] for split in SPLITS}
    rows = {split: sum(file.rows for file in files[split]) for split in SPLITS}
    require_examples(rule, rows)
    log.info("transform: %s", ", ".join(f"{count:,} {split}" for split, count in rows.items()))
    dropped = sum(each.dropped + each.bad_rows for each in partitions) + sum(each.unlabelled for each in written)
    pairs = {pair for each in written for pair in each.class_ids}
    return Transformed(
        rule=rule,
        trained_rows=splits.trained_rows,
        files=files,
        rows={**rows, "dropped": dropped},
        inputs=inputs_of(config),
        tensors=[],
        label=task_class(config.task).label_spec(config, [counted for each in written for counted in each.tallies]),
        class_ids=dict(sorted(pairs)) if len(dict(pairs)) == len(pairs) else {},
    )


def _row_pieces(splits: Splits, split: SplitName) -> Sequence[Piece]:
    config, rule = splits.config, splits.rule
    if config.forecast is None:
        return splits.pieces(split)
    # The module cuts its own windows from consecutive rows, and readers interleave files. So a split is one file.
    role = split if split in rule.ready_made else "data"
    shards = [
        (splits.home / shard.path).url for each in splits.partitions if each.role == role for shard in each.shards
    ]
    return [Rows(shards, split, rule, config)] if shards and (split != "eval" or rule.has_eval) else []


def _classes(piece: Piece) -> list[str]:
    return list(piece.read()[TARGET].unique()[: MAX_CLASSES + 1].to_pylist())


def _slices(table: pa.Table) -> Iterator[pa.Table]:
    return (table.slice(start, BATCH_ROWS) for start in range(0, table.num_rows, BATCH_ROWS))


def _raw_batches(types: Mapping[str, ValueType], piece: Piece) -> Iterator[pa.RecordBatch]:
    return (feature_batch(part, types) for part in _slices(piece.read()))


def _write(config: Pipeline, url: str, has_graph: bool, task: tuple[SplitName, int, Piece]) -> _Written:
    split, index, piece = task
    folder, table = locate(url), piece.read()
    if config.forecast:
        order = (*config.forecast.keys, config.data.time_column)
        table = table.sort_by([(name, "ascending") for name in order if name])
    raw = schema.read_schema(folder / schema.RAW_SCHEMA)
    loaded = graph.load_module_graph((folder / "graph").url) if has_graph else None
    transforms = loaded is not None and config.train.examples != "raw"
    label, rows, tallies, class_ids = LabelSpec(task=config.task, names=config.label), [], [], set()

    def batches() -> Iterator[pa.RecordBatch]:
        for part in _slices(table):
            outputs = loaded.apply(part) if loaded else None
            batch = outputs if outputs and transforms else feature_batch(part, schema.value_types(raw))
            if config.derives_label:
                part, has_label = graph.with_label(part, outputs, label)
                part, batch, outputs = part.filter(has_label), batch.filter(pa.array(has_label)), None
            rows.append(part.num_rows)
            if split == "train" and part.num_rows:
                weights = part[config.weight].fill_null(1).to_numpy() if config.weight else np.ones(part.num_rows)
                tallies.append(task_class(config.task).tally(config, part[TARGET], weights))
                if outputs is not None and config.classifies:
                    class_ids.update(_class_ids(config.label[0], part, outputs))
            yield batch

    name = f"{split}-{index:05}.tfrecord.gz"
    write_records(batches(), loaded.schema if loaded and transforms else raw, folder / name)
    file, unlabelled = ExampleFile(name=name, rows=sum(rows)), table.num_rows - sum(rows)
    return _Written(split=split, file=file, unlabelled=unlabelled, tallies=tallies, class_ids=class_ids)


def _class_ids(label: str, table: pa.Table, outputs: pa.RecordBatch) -> set[tuple[str, int]]:
    """A module that passes the label through a vocabulary orders its output by that. `_xf` is TFX's usual suffix."""
    for name in (f"{label}_xf", label):
        ids = graph.single_values(outputs.column(name)) if name in outputs.schema.names else None
        if ids is not None and pa.types.is_integer(ids.type) and not ids.null_count:
            pairs = pa.table({"class": table[TARGET], "id": ids}).group_by(["class", "id"]).aggregate([])
            return set(zip(pairs["class"].to_pylist(), pairs["id"].to_pylist(), strict=True))
    return set()
