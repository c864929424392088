"""Keeps an earlier analysis while it fits, so that a night transforms only its new day and a refit nothing."""

import datetime as dt
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlcore.data.ingest.split_rules import day_range
from mlcore.data.ingest.splits import Splits
from mlcore.errors import MlcoreError
from mlcore.features.transform.encoders import Encoder
from mlcore.features.transform.parts import FittedGraph
from mlcore.features.transform.summaries import merged
from mlcore.features.transform.transforming import Examples, analysed, require_examples, transform_splits
from mlcore.records.registry import Source
from mlcore.records.training import Analysis, AnalysisChoice, Lookups, Moments, Summary, Transformed
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import Output
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)

_MOST_SHIFT = 0.2
"""Of a number's mean, in standard deviations."""
_MOST_RESCALING = 1.5
_MOST_UNKNOWN_VALUES = 0.001
_MOST_UNKNOWN_TOKENS = 0.02
"""Shares beyond those in the rows that were analysed. Any new text brings some new words."""
_FEWEST_UNKNOWN = 5
"""By default, a rarer value gets no entry from a new analysis either."""
_NEW_VALUES = 0.01
"""The share of held-out rows with a new category from which the vocabularies are made again."""


@dataclass(frozen=True)
class AnalysisReuse:
    run: Run
    sources: Sequence[Source]
    """Of all the plan's partitions."""
    recipe: str
    libraries: str

    def examples(self, encoder: Encoder, splits: Splits, folder: Location) -> Examples:
        """Under the analysis that the plan offers, or else under a new one. Either's graph is put in the folder."""
        plan, days = self.run.plan, day_range(splits.rule, "train")
        if plan.analysis is None:
            return self._analysed(encoder, splits, folder, plan.analysis_reason)
        origin = self.run.workspace.outputs("transform", Transformed).find_trimmed(plan.analysis)
        if origin is None or origin.value.choice is None:
            raise MlcoreError(f"The analysis that {self.run.folder} names is gone. Run the plan stage again.")
        assert days
        analysis = origin.value.choice.analysis
        if not (reason := why_unusable(analysis, self.libraries, days, {each.key for each in splits.partitions})):
            examples = Examples.under(FittedGraph.stored(encoder, origin), splits)
            older = examples.training_summaries(lambda part: part.partition.key in analysis.partitions)
            newer = examples.training_summaries(lambda part: part.partition.key not in analysis.partitions)
            if not (reason := why_outgrown(analysis.summary, older, newer) if older or newer else "it has no rows"):
                for name in map(origin.files.relative, (origin.files / "graph").files()):
                    (folder / name).write_bytes((origin.files / name).read_bytes())
                return self._chosen(examples, analysis, f"Kept the analysis of {analysis.date}.")
        return self._analysed(encoder, splits, folder, f"That of {analysis.date} was not kept: {reason}.")

    def _analysed(self, encoder: Encoder, splits: Splits, folder: Location, reason: str) -> Examples:
        examples = analysed(encoder, splits, folder)
        parts, summaries = [part for part, _ in examples.pieces["train"]], examples.training_summaries()
        require_examples(splits.rule, {"train": len(summaries)})
        read = {part.partition.key: part.partition.date for part in parts}
        analysis = Analysis(
            origin=folder.parent.name,
            id=examples.graph.id,
            date=self.run.plan.date,
            recipe=self.recipe,
            libraries=self.libraries,
            sources=[each for each in self.sources if each.role == "data" and each.date in read.values()],
            partitions=read,
            last_day=max(day for part in parts for day in part.days),
            summary=merged(summaries),
        )
        return self._chosen(examples, analysis, f"Analysed the window. {reason}".strip())

    def _chosen(self, examples: Examples, analysis: Analysis, reason: str) -> Examples:
        log.info("transform: %s", reason)
        choice = AnalysisChoice(analysis=analysis, offered=self.run.plan.analysis, reason=reason)
        return replace(examples, choice=choice)


def why_unusable(
    analysis: Analysis, libraries: str, training_days: tuple[dt.date, dt.date], partitions: Collection[str]
) -> str | None:
    """What rules it out, however well it fits. `partitions` are the keys of those that passed validation."""
    first, last = training_days
    if analysis.libraries != libraries:
        return "another release of TensorFlow or of mlcore made it"
    if analysis.last_day > last:
        return f"it read rows of {analysis.last_day}, which are now held out"
    if gone := [day for key, day in analysis.partitions.items() if day >= first and key not in partitions]:
        return f"the rows that it read for {gone[0]} are no longer used"
    return None


def why_outgrown(analysed: Summary, older: Sequence[Summary], newer: Sequence[Summary]) -> str | None:
    """Why it no longer fits. `older` and `newer` are the training days that it has and has not read, oldest first."""
    now = merged([*older, *newer])
    if classes := sorted(set(now.classes) - set(analysed.classes)):
        return f"the label has the new class {classes[0]!r}"
    for name, before in analysed.numbers.items():
        if _has_moved(before, now.numbers[name]):
            return f"the mean or the spread of {name!r} has changed"
    for name, usual in analysed.lookups.items():
        if share := _unknown_share(usual, [each.lookups[name] for each in newer]):
            return f"{share:.1%} of the newest values of {name!r} are unknown to it"
    return None


def _has_moved(before: Moments, now: Moments) -> bool:
    old, new = np.sqrt(before.variance), np.sqrt(now.variance)
    rounding = 1e-8 * np.abs(before.mean)
    shifted = np.abs(np.subtract(now.mean, before.mean)) > _MOST_SHIFT * old + rounding
    rescaled = np.maximum(old, new) > _MOST_RESCALING * np.minimum(old, new) + rounding
    return bool((shifted | rescaled).any())


def _unknown_share(usual: Lookups, days: Sequence[Lookups]) -> float | None:
    """Of the last few days in which it is too high. Over all days alone, the earlier ones would hide a new value."""
    limit = _MOST_UNKNOWN_TOKENS if usual.tokens else _MOST_UNKNOWN_VALUES
    total = unknown = 0
    for day in reversed(days):
        total, unknown = total + day.total, unknown + day.unknown
        if unknown - total * usual.unknown_share >= max(_FEWEST_UNKNOWN, limit * total):
            return unknown / total
    return None


def transform_for_refit(encoder: Encoder, splits: Splits, own: Output[Transformed]) -> Output[Transformed]:
    """The examples of every day, under the graph of the run's `own` output unless that lacks new values or classes."""
    examples = Examples.under(FittedGraph.stored(encoder, own), splits)
    if _brings_new_values(examples, own.value.choice):
        log.info("refit: the held-out days bring new categories or classes, so the transform is fitted again")
        outputs = Workspace(splits.home).outputs("transform", Transformed)
        output = outputs.obtain(fingerprint("refit", own.key), lambda folder: transform_splits(encoder, splits, folder))
    else:
        # The model goes on from weights that were learned in the scale, and for the classes, of its own label.
        record = examples.record()
        label = own.value.label.model_copy(update={"never_negative": record.label.never_negative})
        output = replace(own, value=record.model_copy(update={"label": label}))
    rule = own.value.rule.model_copy(update={"has_eval": False})
    return replace(output, value=output.value.model_copy(update={"rule": rule}))


def _brings_new_values(examples: Examples, choice: AnalysisChoice | None) -> bool:
    held_out = examples.training_summaries(lambda part: part.split != "train")
    if not held_out:
        return False
    # A kept analysis has not read the newest training days.
    usual = choice.analysis.summary if choice else merged(examples.training_summaries(lambda it: it.split == "train"))
    new = merged(held_out)
    excess = (
        each.unknown_share - usual.lookups[name].unknown_share for name, each in new.lookups.items() if not each.tokens
    )
    return bool(set(new.classes) - set(usual.classes)) or max(excess, default=0) > _NEW_VALUES
