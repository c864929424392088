"""The work of the transform stage: analyse the training split, make every split's examples, and record them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from mlcore.data.ingest.splits import Splits
from mlcore.errors import DataError
from mlcore.features.transform.encoders import Encoder
from mlcore.features.transform.input_profiles import with_profiles
from mlcore.features.transform.parts import FittedGraph, Part, PieceReport, parts_of, transform_parts
from mlcore.features.transform.window_counts import take_census
from mlcore.records.data import SPLITS, SplitName, SplitRule
from mlcore.records.model import TensorSpec
from mlcore.records.training import AnalysisChoice, Summary, Transformed
from mlcore.storage import Location, locate
from mlcore.tasks import task_class, task_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examples:
    """The stored examples of some splits under one graph."""

    graph: FittedGraph
    splits: Splits
    pieces: dict[SplitName, list[tuple[Part, PieceReport]]]
    choice: AnalysisChoice | None = None

    @classmethod
    def under(cls, graph: FittedGraph, splits: Splits) -> Self:
        parts = [(split, part) for split in splits.names for part in parts_of(splits, split)]
        pieces: dict[SplitName, list[tuple[Part, PieceReport]]] = {split: [] for split in splits.names}
        for (split, part), reports in zip(parts, transform_parts(graph, [part for _, part in parts]), strict=True):
            pieces[split] += [(part, each) for each in reports]
        return cls(graph, splits, pieces)

    def reports(self, split: SplitName) -> list[PieceReport]:
        """Of the pieces that have examples."""
        return [each for _, each in self.pieces.get(split, []) if each.file.rows]

    def training_summaries(self, is_wanted: Callable[[Part], bool] = lambda _: True) -> list[Summary]:
        return [each.summary for part, each in self.pieces["train"] if each.summary and is_wanted(part)]

    def record(self) -> Transformed:
        config, trained_on = self.splits.config, self.reports("train")
        files = {split: [each.file for each in self.reports(split)] for split in SPLITS}
        rows = {split: sum(file.rows for file in files[split]) for split in SPLITS}
        require_examples(self.splits.rule, {split: rows[split] for split in self.pieces})
        weight = sum(each.weight for each in trained_on)
        if not weight > 0:
            raise DataError(f"Every training row has a weight of 0 in {config.weight!r}. Check that column.")
        dropped = sum(each.dropped + each.bad_rows for each in self.splits.partitions)
        dropped += sum(each.unlabelled for pieces in self.pieces.values() for _, each in pieces)
        tallies = [each.label for each in trained_on if each.label]
        label = task_class(config.task).label_spec(config, tallies)
        tensors = [_sized(spec, trained_on) for spec in self.graph.tensors]
        inputs = [each.inputs for each in trained_on]
        return Transformed(
            rule=self.splits.rule,
            trained_rows=self.splits.trained_rows,
            files=files,
            rows={**rows, "dropped": dropped},
            mean_weight=weight / rows["train"],
            inputs=with_profiles(self.graph.encoder.inputs, inputs, tensors, locate(self.graph.url)),
            tensors=tensors,
            label=label,
            choice=self.choice,
            notes=task_of(label).label_warnings(tallies),
        )


def analysed(encoder: Encoder, splits: Splits, folder: Location) -> Examples:
    """The examples under a new analysis, whose graph is written into the folder."""
    return Examples.under(FittedGraph.analysed(encoder, splits, folder), splits)


def transform_splits(
    encoder: Encoder,
    splits: Splits,
    folder: Location,
    examples_of: Callable[[Encoder, Splits, Location], Examples] = analysed,
) -> Transformed:
    """The stage's record. `examples_of` may keep an earlier analysis."""
    pieces = {split: splits.pieces(split) for split in splits.names}
    require_examples(splits.rule, {split: len(each) for split, each in pieces.items()})
    notes, unused = take_census(splits.config, splits.rule, pieces, folder) if splits.rule.windowing else ([], 0)
    record = examples_of(encoder, splits, folder).record()
    for line in [*notes, ", ".join(f"{record.rows[split]:,} {split}" for split in splits.names)]:
        log.info("transform: %s", line)
    for warning in record.notes:
        log.warning("transform: %s", warning)
    rows = record.rows | {"dropped": record.rows["dropped"] + unused}
    return record.model_copy(update={"rows": rows, "notes": [*record.notes, *notes]})


def require_examples(rule: SplitRule, counts: Mapping[SplitName, int]) -> None:
    for split, count in counts.items():
        if not count and (split != "eval" or rule.has_eval):
            raise DataError(
                f"The {split} split has no examples. Add data, widen data.window_days, or change the `split` settings."
            )


def _sized(spec: TensorSpec, trained_on: Sequence[PieceReport]) -> TensorSpec:
    """Only the training rows tell how many ids a user's `preprocessing_fn` gives."""
    if spec.kind != "id" or spec.size:
        return spec
    return spec.model_copy(update={"size": max(each.highest[spec.name] for each in trained_on) + 1})
