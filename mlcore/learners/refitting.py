"""The examples of a refit: its training split holds every day, and it has no eval split."""

import bisect
import datetime as dt
import itertools
import logging
from dataclasses import replace

import numpy as np

from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.refit_splits import RefitSplits
from mlcore.data.run_splits import splits_of
from mlcore.features.transform.files import LANES
from mlcore.features.transform.transforming import transform_again, transform_splits
from mlcore.learners import learner_of
from mlcore.learners.dataset import Dataset
from mlcore.learners.from_run import dataset_of
from mlcore.records.training import ExampleFile, Transformed
from mlcore.runs.run import Run
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import Output

log = logging.getLogger(__name__)

_NEW_VALUES = 0.01
"""The share of held-out rows with a new category from which the vocabularies are made again."""


def refit_transform(run: Run) -> Output[Transformed]:
    """The run's own examples put together, or new ones if its vocabularies or classes lack what the last days bring."""
    splits, transformed = RefitSplits(**vars(splits_of(run))), run.output("transform", Transformed)
    data = transformed.value
    held = [file for split in splits.learned[1:] for file in data.files[split]]
    if not run.config.forecast and _brings_new_values(dataset_of(run, "train"), held):
        log.info("refit: the held-out days bring new categories or classes, so the transform is fitted again")
        encoder = learner_of(run.plan).preprocessor.encoder(run, splits.rule)
        transformed = run.workspace.outputs("transform", Transformed).obtain(
            fingerprint("refit", transformed.key), lambda folder: transform_splits(encoder, splits, folder)
        )
        data, held = transformed.value, []
    if run.config.forecast and not (splits.rule.ready_made or splits.rule.gap_days):
        transformed = _all_windows(run, transformed)
        data, held = transformed.value, []
    files = [*data.files["train"], *held]
    changes = {
        "rule": data.rule.model_copy(update={"has_eval": False}),
        "files": data.files | {"train": files},
        "rows": data.rows | {"train": sum(file.rows for file in files)},
        "trained_rows": splits.trained_rows,
    }
    return replace(transformed, value=data.model_copy(update=changes))


def _all_windows(run: Run, transformed: Output[Transformed]) -> Output[Transformed]:
    """No split holds the windows whose horizon crosses from one to the next, and of a short series that is most."""
    splits = splits_of(run)
    end = run.plan.date + dt.timedelta(days=1)
    whole = replace(splits, rule=splits.rule.model_copy(update={"eval_from": end, "test_from": end}))
    encoder = learner_of(run.plan).preprocessor.encoder(run, splits.rule)
    return run.workspace.outputs("transform", Transformed).obtain(
        fingerprint("refit", transformed.key), lambda folder: transform_again(encoder, whole, transformed, folder)
    )


def _brings_new_values(train: Dataset, held: list[ExampleFile]) -> bool:
    def unknown(files: list[ExampleFile]) -> np.ndarray:
        """The share of rows with an unknown class, and then with an unknown value in each category."""
        counts = []
        for file in files:
            arrays = train.arrays(train.read(file, range(LANES)))
            flags = [arrays[spec.name] < spec.reserved for spec in train.spec.tensors if spec.kind == "id"]
            flags.insert(0, arrays[TARGET] < 0 if train.spec.label.classes else np.zeros(file.rows, bool))
            counts.append(np.concatenate([each.reshape(file.rows, -1).sum(axis=0) for each in flags]))
        return np.asarray(np.sum(counts, axis=0) / sum(file.rows for file in files))

    # The oldest rows, since a kept analysis has not read the newest.
    trained, rows = list(train.files), sum(file.rows for file in held)
    count = bisect.bisect_left(list(itertools.accumulate(file.rows for file in trained)), rows) + 1
    excess = unknown(held) - unknown(trained[:count])
    return bool(excess[0] > 0 or excess.max() > _NEW_VALUES)
