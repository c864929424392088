"""The transform of data that comes day by day.

Each partition's examples are an output of their own, under the analysis that made them. So a run that keeps an earlier
analysis transforms only its new day.
"""

import datetime as dt
import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mlcore.data.beam import run_each
from mlcore.data.ingest.pieces import may_hold
from mlcore.data.ingest.split_rules import day_range
from mlcore.data.ingest.splits import Splits
from mlcore.errors import MlcoreError
from mlcore.features.transform import keeping
from mlcore.features.transform.encoders import Encoder
from mlcore.features.transform.graph import load_graph
from mlcore.features.transform.summaries import merged
from mlcore.features.transform.transforming import Applied, Task, apply_graph, assembled, copy_graph, require_examples
from mlcore.records.analysis import Analysis, AnalysisChoice, Summary
from mlcore.records.base import Record
from mlcore.records.data import SPLITS, ParsedPartition, SplitName
from mlcore.records.model import TensorSpec
from mlcore.records.registry import Source
from mlcore.records.training import EXAMPLES, Transformed
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import Output

log = logging.getLogger(__name__)


class DayExamples(Record):
    json_indent = None

    pieces: list[Applied]


@dataclass(frozen=True)
class _Part:
    """The rows of one partition that are in one split."""

    split: SplitName
    partition: ParsedPartition
    days: list[dt.date]

    def key(self, splits: Splits, analysis_id: str) -> str:
        """A day has the same examples as a test day, an eval day and a training day."""
        by_hash = splits.rule.kind == "hash" and self.partition.role == "data"
        wild = [(each.column, each.below, each.above) for each in splits.rule.wild_labels]
        return fingerprint(
            analysis_id, self.partition.key, self.days, by_hash and (self.split, splits.rule.grouping), wild
        )


@dataclass(frozen=True)
class DailyTransform:
    run: Run
    encoder: Encoder
    splits: Splits
    sources: Sequence[Source]
    """Of all the plan's partitions."""
    recipe: str
    libraries: str
    folder: Location

    def transform(self) -> Transformed:
        require_examples(self.splits.rule, {split: len(self._parts_of(split)) for split in SPLITS})
        offered = self.run.plan.analysis
        if offered is None:
            return self._analysed(self.run.plan.analysis_reason)
        origin = self.run.workspace.outputs("transform", Transformed).find_trimmed(offered)
        if origin is None or origin.value.choice is None:
            raise MlcoreError(f"The analysis that {self.run.folder} names is gone. Run the plan stage again.")
        analysis, training_days = origin.value.choice.analysis, day_range(self.splits.rule, "train")
        assert training_days
        partitions = {each.key for each in self.splits.partitions}
        if not (reason := keeping.obstacle(analysis, self.libraries, training_days, partitions)):
            applied = self._applied(origin.files / "graph", analysis.id, origin.value.tensors)
            older, newer = (self._summaries(applied, analysis.partitions, was_read) for was_read in (True, False))
            if not (reason := keeping.misfit(analysis.summary, older, newer) if older or newer else "it has no rows"):
                copy_graph(origin.files, self.folder)
                return self._record(applied, origin.value.tensors, analysis, f"Kept the analysis of {analysis.date}.")
        return self._analysed(f"That of {analysis.date} was not kept: {reason}.")

    def _analysed(self, reason: str) -> Transformed:
        # tf.Transform takes seconds to import.
        from mlcore.features.transform.analysis import analyse

        graph, plan, analysis_id = self.folder / "graph", self.run.plan, self.folder.name
        analyse(self.encoder, self.splits.pieces("train"), plan.config.beam.args, graph)
        tensors = self.encoder.describe(load_graph(graph.url).sample(self.encoder.inputs), graph, {})
        applied = self._applied(graph, analysis_id, tensors)
        read = {each.partition.key: each.partition.date for each in self._parts_of("train")}
        summaries = self._summaries(applied, read, was_read=True)
        require_examples(self.splits.rule, {"train": len(summaries)})
        analysis = Analysis(
            origin=self.folder.parent.name,
            id=analysis_id,
            date=plan.date,
            recipe=self.recipe,
            libraries=self.libraries,
            sources=[each for each in self.sources if each.role == "data" and each.date in read.values()],
            partitions=read,
            last_day=max(day for each in self._parts_of("train") for day in each.days),
            summary=merged(summaries),
        )
        return self._record(applied, tensors, analysis, f"Analysed the window. {reason}".strip())

    def _record(
        self, applied: Sequence[list[Applied]], tensors: list[TensorSpec], analysis: Analysis, reason: str
    ) -> Transformed:
        log.info("transform: %s", reason)
        pieces = [(part.split, each) for part, found in zip(self._parts, applied, strict=True) for each in found]
        choice = AnalysisChoice(analysis=analysis, offered=self.run.plan.analysis, reason=reason)
        record = assembled(self.encoder, self.splits, pieces, lambda _: tensors, self.folder / "graph")
        return record.model_copy(update={"choice": choice})

    @functools.cached_property
    def _parts(self) -> list[_Part]:
        rule, parts = self.splits.rule, []
        for split in (each for each in SPLITS if each != "eval" or rule.has_eval):
            span = None if split in rule.ready_made else day_range(rule, split)
            for partition in (each for each in self.splits.partitions if may_hold(each, rule, split)):
                days = sorted(day for day in partition.days if span and span[0] <= day <= span[1])
                parts.append(_Part(split, partition, days))
        return parts

    def _parts_of(self, split: SplitName) -> list[_Part]:
        return [each for each in self._parts if each.split == split]

    def _summaries(self, applied: Sequence[list[Applied]], read: Mapping[str, Any], was_read: bool) -> list[Summary]:
        return [
            each.summary
            for part, found in zip(self._parts, applied, strict=True)
            if part.split == "train" and (part.partition.key in read) == was_read
            for each in found
            if each.summary
        ]

    def _applied(self, graph: Location, analysis_id: str, tensors: list[TensorSpec]) -> list[list[Applied]]:
        """For each part, its pieces. Those that are not stored yet go through the graph, on Beam."""
        outputs, config = self.run.workspace.outputs(EXAMPLES, DayExamples), self.run.config
        keys = [part.key(self.splits, analysis_id) for part in self._parts]
        stored = {key: found for key in keys if (found := outputs.find(key))}
        attempts = {key: outputs.attempt(key) for key in keys if key not in stored}
        tasks = [
            (key, Task(piece, (attempts[key] / f"{index:05}.arrow").url))
            for key, part in zip(keys, self._parts, strict=True)
            if key in attempts
            for index, piece in enumerate(replace(self.splits, partitions=[part.partition]).pieces(part.split))
        ]
        fresh = {part.partition.key for key, part in zip(keys, self._parts, strict=True) if key in attempts}
        log.info("transform: transforming %d of %d partitions", len(fresh), len(self.splits.partitions))
        apply = functools.partial(apply_graph, config, self.encoder, graph.url, tensors)
        reports = run_each(apply, [task for _, task in tasks], config.beam.args, self.folder)
        pieces: dict[str, list[Any]] = {key: [] for key in attempts}
        for (key, _), report in zip(tasks, reports, strict=True):
            pieces[key].append(report)
        stored |= {key: outputs.commit(attempt, DayExamples(pieces=pieces[key])) for key, attempt in attempts.items()}
        return [_placed(stored[key], part) for key, part in zip(keys, self._parts, strict=True)]


def _placed(output: Output[DayExamples], part: _Part) -> list[Applied]:
    """The pieces, with files that say where they lie."""
    place = {"output": output.key, "attempt": output.files.name, "days": part.days[:1] + part.days[-1:]}
    return [each.model_copy(update={"file": each.file.model_copy(update=place)}) for each in output.value.pieces]
