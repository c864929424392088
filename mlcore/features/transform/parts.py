"""Makes the examples of a partition under a fitted analysis, on Beam.

They are stored as an output of their own. So a night that keeps an earlier analysis transforms only its new day, and
a refit finds the examples of the held-out days.
"""

import datetime as dt
import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.beam import run_each
from mlcore.data.columns.declared import NAIVE, SCALE, TARGET
from mlcore.data.ingest.pieces import Piece, as_lists, may_hold
from mlcore.data.ingest.split_rules import day_range
from mlcore.data.ingest.splits import Splits
from mlcore.features.transform.anchors import AnchorEncoder
from mlcore.features.transform.encoders import Encoder, TableEncoder
from mlcore.features.transform.files import WEIGHT, write_examples
from mlcore.features.transform.graph import load_graph, with_derived_label
from mlcore.features.transform.input_profiles import InputTally, tally_inputs
from mlcore.features.transform.summaries import summary_of
from mlcore.records.base import Record
from mlcore.records.data import ParsedPartition, SplitName
from mlcore.records.model import TensorSpec
from mlcore.records.training import EXAMPLES, ExampleFile, Summary, Transformed
from mlcore.storage import Location, locate
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import Output
from mlcore.storage.workspace import Workspace
from mlcore.tasks import task_class
from mlcore.tasks.base import LabelTally

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FittedGraph:
    """A transform graph whose analysers have run. Beam's workers receive it pickled."""

    encoder: Encoder
    url: str
    id: str
    """Differs between attempts, so that examples are never used with another graph than the one that made them."""
    tensors: list[TensorSpec]

    @classmethod
    def analysed(cls, encoder: Encoder, splits: Splits, folder: Location) -> Self:
        """Analyse the training split, and write the graph into a transform output's folder."""
        # tf.Transform takes seconds to import.
        from mlcore.features.transform.analysis import analyse

        graph = folder / "graph"
        analyse(encoder, splits.pieces("train"), splits.config.beam.args, graph)
        tensors = encoder.describe(load_graph(graph.url).sample(encoder.inputs), graph)
        return cls(encoder, graph.url, folder.name, tensors)

    @classmethod
    def stored(cls, encoder: Encoder, output: Output[Transformed]) -> Self:
        graph_id = output.value.choice.analysis.id if output.value.choice else output.files.name
        return cls(encoder, (output.files / "graph").url, graph_id, output.value.tensors)


@dataclass(frozen=True)
class Part:
    """The rows of one partition that are in one split. Of windows or groups, a whole split is one part."""

    splits: Splits
    """Of only these partitions."""
    split: SplitName
    days: list[dt.date]

    @property
    def partition(self) -> ParsedPartition:
        (only,) = self.splits.partitions
        return only

    def key(self, graph_id: str) -> str:
        """A day has the same examples as a test day, an eval day and a training day."""
        rule, partitions = self.splits.rule, self.splits.partitions
        chosen: object = None
        if self.splits.config.spans_partitions:
            chosen = self.split, rule
        elif rule.kind == "hash" and self.split not in rule.ready_made:
            chosen = self.split, rule.model_dump(exclude={"first_day", "last_day", "wild_labels"})
        wild = [(each.column, each.below, each.above) for each in rule.wild_labels]
        return fingerprint(graph_id, [each.key for each in partitions], self.days, chosen, wild)


class PieceReport(Record):
    """What a worker reports about the examples of one piece. Without any, it has no tallies."""

    file: ExampleFile
    unlabelled: int = 0
    weight: float = 0
    label: LabelTally | None = None
    inputs: dict[str, InputTally] = {}
    highest: dict[str, int] = {}
    """Of each tensor of ids."""
    summary: Summary | None = None


class _PartReport(Record):
    json_indent = None

    pieces: list[PieceReport]


def parts_of(splits: Splits, split: SplitName) -> list[Part]:
    rule, plain, parts = splits.rule, replace(splits, learned=()), []
    for name in splits.members(split):
        if splits.config.spans_partitions:
            parts.append(Part(plain, name, []))
            continue
        span = None if name in rule.ready_made else day_range(rule, name)
        for partition in (each for each in splits.partitions if may_hold(each, rule, name)):
            days = sorted(day for day in partition.days if span and span[0] <= day <= span[1])
            parts.append(Part(replace(plain, partitions=[partition]), name, days))
    return parts


def transform_parts(graph: FittedGraph, parts: Sequence[Part]) -> list[list[PieceReport]]:
    """For each part, its pieces. Those that are not stored yet go through the graph."""
    config, outputs = parts[0].splits.config, Workspace(parts[0].splits.home).outputs(EXAMPLES, _PartReport)
    keys = [part.key(graph.id) for part in parts]
    by_key = dict(zip(keys, parts, strict=True))
    stored = {key: found for key in by_key if (found := outputs.find(key))}
    if attempts := {key: outputs.attempt(key) for key in by_key if key not in stored}:
        fresh = {each.key for key in attempts for each in by_key[key].splits.partitions}
        log.info("transform: transforming %d partitions", len(fresh))
        tasks = [
            (key, (piece, by_key[key].split, (attempts[key] / f"{index:05}.arrow").url))
            for key in attempts
            for index, piece in enumerate(by_key[key].splits.pieces(by_key[key].split))
        ]
        write, exchange = functools.partial(_transform_piece, config, graph), next(iter(attempts.values()))
        reports = run_each(write, [task for _, task in tasks], config.beam.args, exchange)
        pieces: dict[str, list[PieceReport]] = {key: [] for key in attempts}
        for (key, _), report in zip(tasks, reports, strict=True):
            pieces[key].append(report)
        stored |= {key: outputs.commit(attempt, _PartReport(pieces=pieces[key])) for key, attempt in attempts.items()}
    return [_placed(stored[key], by_key[key]) for key in keys]


def _placed(output: Output[_PartReport], part: Part) -> list[PieceReport]:
    """The pieces, with files that say where they lie."""
    place = {"output": output.key, "attempt": output.files.name, "days": part.days[:1] + part.days[-1:]}
    return [each.model_copy(update={"file": each.file.model_copy(update=place)}) for each in output.value.pieces]


def _transform_piece(config: Pipeline, graph: FittedGraph, task: tuple[Piece, SplitName, str]) -> PieceReport:
    """Write one piece's examples to the file at the task's address."""
    piece, split, url = task
    encoder, target, table = graph.encoder, locate(url), piece.read()
    read = table.num_rows
    outputs = load_graph(graph.url).apply(table, encoder.inputs) if read else {}
    if TARGET in outputs:
        table, labelled = with_derived_label(table, outputs[TARGET])
        table, outputs = table.filter(labelled), {name: values[labelled] for name, values in outputs.items()}
    file = ExampleFile(name=target.name, rows=table.num_rows)
    if not file.rows:
        return PieceReport(file=file, unlabelled=read)

    tensors = {name: values for name, values in outputs.items() if not name.startswith("_")}
    if isinstance(encoder, TableEncoder):
        tensors |= encoder.looked_up(table)
    weights = table[config.weight].fill_null(1).to_numpy() if config.weight else np.ones(file.rows)
    label = task_class(config.task).tally(config, table[TARGET], weights)
    if split == "train" and isinstance(encoder, AnchorEncoder):
        weights = weights * encoder.emphasis(table, outputs)
    # Files of several nights are read together, and a graph's outputs come in another order in each process.
    columns = {name: as_lists(tensors[name]) for name in sorted(tensors)}
    columns |= {name: table[name] for name in (TARGET, NAIVE, SCALE) if name in table.column_names}
    write_examples(pa.table({**columns, WEIGHT: weights.astype(np.float32)}), target)
    classes = list(label.classes)
    return PieceReport(
        file=file,
        unlabelled=read - file.rows,
        weight=weights.sum(),
        label=label,
        inputs=tally_inputs(config, table, encoder.inputs),
        highest={name: int(values.max()) for name, values in tensors.items() if values.dtype.kind == "i"},
        summary=None if config.has_windows else summary_of(table, encoder.inputs, outputs, graph.tensors, classes),
    )
