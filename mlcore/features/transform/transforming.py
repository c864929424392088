"""The work of the transform stage: analyse the training split, then apply the graph to every split."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.beam import run_each
from mlcore.data.columns.declared import NAIVE, SCALE, TARGET
from mlcore.data.ingest.pieces import Piece, as_lists
from mlcore.data.ingest.splits import Splits
from mlcore.errors import DataError
from mlcore.features.transform.anchors import AnchorEncoder
from mlcore.features.transform.encoders import Encoder, TableEncoder
from mlcore.features.transform.files import WEIGHT, write_examples
from mlcore.features.transform.graph import load_graph, with_derived_label
from mlcore.features.transform.input_profiles import InputTally, tally_inputs, with_profiles
from mlcore.features.transform.summaries import summary_of
from mlcore.features.transform.window_counts import take_census
from mlcore.records.analysis import Summary
from mlcore.records.base import Record
from mlcore.records.data import SPLITS, SplitName, SplitRule
from mlcore.records.model import TensorSpec
from mlcore.records.training import ExampleFile, Transformed
from mlcore.storage import Location, locate
from mlcore.storage.outputs import Output
from mlcore.tasks import task_class, task_of
from mlcore.tasks.base import LabelTally

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    piece: Piece
    target: str
    """The address of the file to write."""
    for_training: bool = True
    """Whether training reads it, or may on a later night."""


class Applied(Record):
    """What a worker reports about one piece."""

    file: ExampleFile
    unlabelled: int = 0
    weight: float = 0
    label: LabelTally | None = None
    highest: dict[str, int] = {}
    summary: Summary | None = None
    inputs: dict[str, InputTally] = {}


def transform_splits(encoder: Encoder, splits: Splits, folder: Location) -> Transformed:
    """The whole window at once, with the examples in the folder."""
    # tf.Transform takes seconds to import.
    from mlcore.features.transform.analysis import analyse

    config, rule, graph = splits.config, splits.rule, folder / "graph"
    pieces = {split: splits.pieces(split) for split in SPLITS}
    require_examples(rule, {split: len(each) for split, each in pieces.items()})
    notes, unused = take_census(config, rule, pieces, folder) if rule.windowing else ([], 0)
    analyse(encoder, pieces["train"], config.beam.args, graph)
    applied = _apply_to(encoder, config, pieces, folder)
    describe = functools.partial(encoder.describe, load_graph(graph.url).sample(encoder.inputs), graph)
    return assembled(encoder, splits, applied, describe, graph, notes, unused)


def assembled(
    encoder: Encoder,
    splits: Splits,
    pieces: Sequence[tuple[SplitName, Applied]],
    describe: Callable[[Mapping[str, int]], list[TensorSpec]],
    graph: Location,
    notes: Sequence[str] = (),
    unused: int = 0,
) -> Transformed:
    """The stage's record. `describe` takes the highest value of each integer output in training."""
    config, rule = splits.config, splits.rule
    applied = {split: [each for name, each in pieces if name == split and each.file.rows] for split in SPLITS}
    rows = {split: sum(each.file.rows for each in applied[split]) for split in SPLITS}
    require_examples(rule, rows)
    trained_on = applied["train"]
    weight = sum(each.weight for each in trained_on)
    if not weight > 0:
        raise DataError(f"Every training row has a weight of 0 in {config.weight!r}. Check that column.")

    highest = {name: max(each.highest[name] for each in trained_on) for name in trained_on[0].highest}
    dropped = sum(each.dropped + each.bad_rows for each in splits.partitions)
    dropped += sum(each.unlabelled for _, each in pieces)
    for note in notes:
        log.info("transform: %s", note)
    log.info("transform: %s", ", ".join(f"{count:,} {split}" for split, count in rows.items()))
    tallies = [each.label for each in trained_on if each.label]
    label = task_class(config.task).label_spec(config, tallies)
    warnings = task_of(label).label_warnings(tallies)
    for warning in warnings:
        log.warning("transform: %s", warning)
    tensors = describe(highest)
    return Transformed(
        rule=rule,
        trained_rows=splits.trained_rows,
        files={split: [each.file for each in applied[split]] for split in SPLITS},
        rows={**rows, "dropped": dropped + unused},
        mean_weight=weight / rows["train"],
        inputs=with_profiles(encoder.inputs, [each.inputs for each in trained_on], tensors, graph),
        tensors=tensors,
        label=label,
        notes=[*warnings, *notes],
    )


def transform_again(encoder: Encoder, splits: Splits, earlier: Output[Transformed], folder: Location) -> Transformed:
    """Another training split through a graph that is analysed already. The other splits are left empty."""
    config = splits.config
    copy_graph(earlier.files, folder)
    pieces = _apply_to(encoder, config, {"train": splits.pieces("train")}, folder)
    applied = [each for _, each in pieces if each.file.rows]
    files = [each.file for each in applied]
    label = task_class(config.task).label_spec(config, [each.label for each in applied if each.label])
    rows = sum(file.rows for file in files)
    changes = {
        "mean_weight": sum(each.weight for each in applied) / rows,
        "files": {"train": files, "eval": [], "test": []},
        "rows": earlier.value.rows | {"train": rows},
        "inputs": with_profiles(
            encoder.inputs, [each.inputs for each in applied], earlier.value.tensors, folder / "graph"
        ),
        "label": earlier.value.label.model_copy(update={"never_negative": label.never_negative}),
    }
    return earlier.value.model_copy(update=changes)


def copy_graph(source: Location, target: Location) -> None:
    """From one transform output's folder to another's."""
    for name in map(source.relative, (source / "graph").files()):
        (target / name).write_bytes((source / name).read_bytes())


def _apply_to(
    encoder: Encoder, config: Pipeline, pieces: Mapping[SplitName, Sequence[Piece]], folder: Location
) -> list[tuple[SplitName, Applied]]:
    tasks = [
        (split, Task(piece, (folder / f"{split}-{index:05}.arrow").url, split == "train"))
        for split in pieces
        for index, piece in enumerate(pieces[split])
    ]
    apply = functools.partial(apply_graph, config, encoder, (folder / "graph").url, None)
    reports = run_each(apply, [task for _, task in tasks], config.beam.args, folder)
    return [(split, Applied.model_validate(report)) for (split, _), report in zip(tasks, reports, strict=True)]


def apply_graph(
    config: Pipeline, encoder: Encoder, graph: str, described: Sequence[TensorSpec] | None, task: Task
) -> dict[str, Any]:
    """Write one piece's examples, and return an `Applied`. It has a summary if the tensors are `described`."""
    target, table = locate(task.target), task.piece.read()
    read = table.num_rows
    outputs = load_graph(graph).apply(table, encoder.inputs) if read else {}
    if TARGET in outputs:
        table, labelled = with_derived_label(table, outputs[TARGET])
        table, outputs = table.filter(labelled), {name: values[labelled] for name, values in outputs.items()}
    file = ExampleFile(name=target.name, rows=table.num_rows)
    report: dict[str, Any] = {"file": file, "unlabelled": read - file.rows}
    if file.rows:
        tensors = {name: values for name, values in outputs.items() if not name.startswith("_")}
        if isinstance(encoder, TableEncoder):
            tensors |= encoder.looked_up(table)
        weights = table[config.weight].fill_null(1).to_numpy() if config.weight else np.ones(file.rows)
        tallied = task_class(config.task).tally(config, table[TARGET], weights) if task.for_training else None
        if task.for_training and isinstance(encoder, AnchorEncoder):
            weights = weights * encoder.emphasis(table, outputs)
        # Files of several nights are read together, and a graph's outputs come in another order in each process.
        columns = {name: as_lists(tensors[name]) for name in sorted(tensors)}
        columns |= {name: table[name] for name in (TARGET, NAIVE, SCALE) if name in table.column_names}
        write_examples(pa.table({**columns, WEIGHT: weights.astype(np.float32)}), target)
        report |= {
            "weight": weights.sum(),
            "label": tallied,
            "inputs": tally_inputs(config, table, encoder.inputs) if task.for_training else {},
            "highest": {name: int(values.max()) for name, values in tensors.items() if values.dtype.kind == "i"},
        }
        if described and tallied:
            report["summary"] = summary_of(table, encoder.inputs, outputs, described, list(tallied.classes))
    return Applied(**report).model_dump(mode="json")


def require_examples(rule: SplitRule, counts: Mapping[SplitName, int]) -> None:
    for split, count in counts.items():
        if not count and (split != "eval" or rule.has_eval):
            raise DataError(
                f"The {split} split has no examples. Add data, widen data.window_days, or change the `split` settings."
            )
