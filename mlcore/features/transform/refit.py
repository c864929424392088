"""The examples of a refit, whose training split holds every day."""

import logging
from dataclasses import replace

from mlcore.data.ingest.splits import Splits
from mlcore.features.transform.encoders import Encoder
from mlcore.features.transform.parts import FittedGraph
from mlcore.features.transform.summaries import merged
from mlcore.features.transform.transforming import Examples, transform_splits
from mlcore.records.analysis import AnalysisChoice
from mlcore.records.training import Transformed
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import Output
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)

_NEW_VALUES = 0.01
"""The share of held-out rows with a new category from which the vocabularies are made again."""


def transform_for_refit(encoder: Encoder, splits: Splits, own: Output[Transformed]) -> Output[Transformed]:
    """Under the graph of the run's `own` output, unless its vocabularies or classes lack what the last days bring."""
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
