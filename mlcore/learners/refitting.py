"""A refit: the selected model, trained on through the run's last day.

To a learner it is a run like any other, whose training split holds every day and which has no eval split.
"""

import bisect
import datetime as dt
import itertools
import logging
from dataclasses import dataclass, replace

import numpy as np

from mlcore.data.columns.declared import TARGET
from mlcore.data.ingest.refit_splits import RefitSplits
from mlcore.data.ingest.split_rules import joined_rows
from mlcore.data.ingest.splits import Splits
from mlcore.data.run_splits import splits_of
from mlcore.evaluation.refit_checks import refit_fault
from mlcore.evaluation.threshold import carried_over, was_fitted
from mlcore.features.pretrained.embedding import cache_of
from mlcore.features.transform.transforming import transform_again, transform_splits
from mlcore.learners import learner_of
from mlcore.learners.labelled import labelled
from mlcore.learners.network.feed import Examples
from mlcore.learners.network.steps import scored_by
from mlcore.learners.training import Model, Training, examples_of
from mlcore.records.model import ModelSpec
from mlcore.records.training import ExampleFile, Trained, Transformed
from mlcore.runs.run import Run
from mlcore.serving.export.client import load_model
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import Output, R

log = logging.getLogger(__name__)

_NEW_VALUES = 0.01
"""The share of held-out rows with a new category from which the vocabularies are made again."""


@dataclass(frozen=True)
class _RefitRun(Run):
    transformed: Output[Transformed]

    def find(self, stage: str, record: type[R]) -> Output[R] | None:
        return self.transformed if stage == "transform" else super().find(stage, record)  # type: ignore[return-value]


def refitted(held_out: Model, spec: ModelSpec, revision: int) -> Model:
    """Train it, resume it, or find it in the store. `spec` is the held-out model's."""
    run, learner = held_out.run, learner_of(held_out.run.plan)
    refit_run = _RefitRun(run.folder, run.plan, _all_days(run))
    key = fingerprint("refit", revision, held_out.trained.key, held_out.checkpoint.digest, refit_run.transformed.key)

    def train() -> Trained:
        log.info("export: refitting on %s examples", f"{refit_run.transformed.value.rows['train']:,}")
        training = replace(Training.of(run), run=refit_run)
        checkpoint, design = learner.refit(training, held_out, run.workspace.checkpoints(key))
        rows = joined_rows([refit_run.transformed.value.trained_rows, *held_out.trained.value.trained_rows])
        return held_out.trained.value.model_copy(
            update={"checkpoints": [checkpoint], "design": design, "trained_rows": rows}
        )

    trained = run.workspace.outputs("train", Trained).obtain(key, lambda _: train())
    model = Model(refit_run, trained, trained.value.checkpoints[0])
    # The refitted model has no unseen windows to calibrate its quantiles on.
    data, threshold = refit_run.transformed.value, spec.threshold
    label = data.label.model_copy(update={"band_factors": spec.label.band_factors})
    transformed = replace(refit_run.transformed, value=data.model_copy(update={"label": label}))
    if was_fitted(threshold, run.config.threshold) and run.output("transform", Transformed).value.rule.has_eval:
        # The refitted model has no unseen rows to fit a threshold on.
        threshold = carried_over(threshold, _eval_probabilities(held_out), _eval_probabilities(model))
    plan = run.plan.model_copy(update={"config": run.config.model_copy(update={"threshold": threshold})})
    return replace(model, run=replace(refit_run, plan=plan, transformed=transformed))


def fault_of(run: Run, refitted: Location, held_out: Location, splits: Splits | None = None) -> str | None:
    """Why the refitted export may not be served, if it may not."""
    cache = cache_of(run)
    training, test = labelled(run, "train", splits), labelled(run, "test", splits)
    return refit_fault(load_model(refitted, cache), load_model(held_out, cache), training, test, run.config.weight)


def _all_days(run: Run) -> Output[Transformed]:
    """The run's own examples put together, or new ones if its vocabularies or classes lack what the last days bring."""
    splits, transformed = RefitSplits(**vars(splits_of(run))), run.output("transform", Transformed)
    data = transformed.value
    held = [file for split in splits.learned[1:] for file in data.files[split]]
    if not run.config.forecast and _brings_new_values(examples_of(run), held):
        log.info("export: the held-out days bring new categories or classes, so the transform is fitted again")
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


def _brings_new_values(examples: Examples, held: list[ExampleFile]) -> bool:
    def unknown(files: list[ExampleFile]) -> np.ndarray:
        """The share of rows with an unknown class, and then with an unknown value in each category."""
        counts = []
        for file in files:
            arrays = examples.whole(file)
            flags = [arrays[spec.name] < spec.reserved for spec in examples.data.tensors if spec.kind == "id"]
            flags.insert(0, arrays[TARGET] < 0 if examples.data.label.classes else np.zeros(file.rows, bool))
            counts.append(np.concatenate([each.reshape(file.rows, -1).sum(axis=0) for each in flags]))
        return np.asarray(np.sum(counts, axis=0) / sum(file.rows for file in files))

    # The oldest rows, since a kept analysis has not read the newest.
    trained, rows = examples.data.files["train"], sum(file.rows for file in held)
    count = bisect.bisect_left(list(itertools.accumulate(file.rows for file in trained)), rows) + 1
    excess = unknown(held) - unknown(trained[:count])
    return bool(excess[0] > 0 or excess.max() > _NEW_VALUES)


def _eval_probabilities(model: Model) -> np.ndarray:
    examples, predictor = (
        examples_of(model.run),
        learner_of(model.run.plan).restore(model.run, model.trained, model.checkpoint),
    )
    batches = examples.batches("eval", model.run.config.train.eval_batch_size)
    return scored_by(predictor, examples.data.label, batches).outputs[:, 1]
