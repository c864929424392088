"""A run's split. It is decided once, for the transform stage, whose output stores it for all later readers."""

from mlcore.config.model_types import ANCHORED
from mlcore.data.ingest.split_rules import split_rule
from mlcore.data.ingest.splits import Splits
from mlcore.data.ingest.wild_labels import screened
from mlcore.records.training import Transformed
from mlcore.records.validation import Validated
from mlcore.runs.run import Run
from mlcore.storage.outputs import Output


def splits_of(run: Run, validated: Output[Validated] | None = None) -> Splits:
    """Of the run's own partitions, or those of `validated`, which are split anew if they are other ones."""
    data = (validated or run.output("validate", Validated)).value
    is_own = validated is None or validated.key == run.output("validate", Validated).key
    stored = transform_of(run) if is_own else None
    rule = stored.value.rule if stored else split_rule(run.config, run.plan.date, data.partitions, data.grouping)
    if not stored and run.plan.network_type == ANCHORED:
        # A short series has few whole horizons or none. Where this network has no target, it keeps to its baseline.
        rule = rule.model_copy(update={"partial_horizons": "train"})
    splits = Splits(run.config, run.workspace.home, data.partitions, rule)
    return splits if stored else screened(splits)


def transform_of(run: Run) -> Output[Transformed] | None:
    """An old version's split and transform graph outlive its transformed examples."""
    done = run.stage("transform")
    return run.workspace.outputs("transform", Transformed).find_trimmed(done.key) if done else None
