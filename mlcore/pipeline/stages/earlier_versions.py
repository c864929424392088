"""Makes the baseline and the best recent version ready to be scored on a run's test rows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mlcore.data.ingest.earlier_inputs import ComparisonRows
from mlcore.data.ingest.splits import Splits
from mlcore.data.sources.partitions import find_partitions
from mlcore.errors import DataError
from mlcore.evaluation.checks import Recorded, other_target
from mlcore.evaluation.piece_scores import ComparedModel
from mlcore.evaluation.scoring import Scorable
from mlcore.evaluation.seen_rows import splits_entities_anew
from mlcore.learners.trained_on import seen_by
from mlcore.records.model import ModelSpec
from mlcore.records.registry import Version
from mlcore.records.training import Exported
from mlcore.records.validation import Validated
from mlcore.registry.targets.serving_folder import MARKER, held_out_model
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.outputs import Output


@dataclass(frozen=True)
class EarlierVersions:
    rows: ComparisonRows
    models: list[ComparedModel]
    recorded: Recorded
    """Of the baseline."""


def earlier_versions(
    run: Run,
    versions: Sequence[Version],
    candidate: ModelSpec,
    splits: Splits,
    validated: Output[Validated],
    load: Callable[[Location], Scorable],
) -> EarlierVersions:
    """`versions` begins with the baseline. One that cannot be scored says why."""
    is_planned = validated.key == run.output("validate", Validated).key
    sources = run.plan.partitions if is_planned else find_partitions(run.config, run.plan.date, refresh=False)[0]
    rows, models, recorded = ComparisonRows(run, splits, sources), [], []
    for version in versions:
        folder, trained_rows = held_out_model(run.workspace, version)
        model = ComparedModel(None, seen_by(run, version, trained_rows, splits.rule), version.number)
        exported = run.workspace.outputs("export", Exported).find(version.outputs["export"])
        changed = exported and other_target(exported.value.spec, candidate)
        if changed:
            model = replace(model, why_not=changed)
        elif exported and (folder / MARKER).exists():
            made = Run.open((run.workspace.home / version.run).url)
            try:
                rows = rows.with_inputs_of(version.number, exported.value.spec, made.config)
                model = replace(model, load=functools.partial(load, folder))
            except DataError as error:
                model = replace(model, why_not=str(error).rstrip("."))
        models.append(model)
        by_entity = version.split.kind == "hash" and splits_entities_anew(splits.rule, version.trained_rows)
        recorded.append(Recorded({} if changed else version.metrics, by_entity))
    return EarlierVersions(rows, models, recorded[0] if recorded else Recorded())
