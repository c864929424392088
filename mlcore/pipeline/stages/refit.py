"""The refit stage: fits a model that has passed the gate again, on every row through the run's last day."""

import logging
from typing import TYPE_CHECKING

from mlcore.errors import DataError, TrainingError
from mlcore.learners.base import Fitted, Init, Work
from mlcore.learners.from_run import dataset_of, selected_model, valid_of
from mlcore.pipeline.stages.export import identity_of, write_description
from mlcore.records.evaluation import Evaluation
from mlcore.records.training import Exported, Refitted
from mlcore.registry.log import Registry
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.outputs import Output

if TYPE_CHECKING:
    from mlcore.data.ingest.splits import Splits

log = logging.getLogger(__name__)

REVISION = 2


def refit(run: Run) -> Output[Refitted] | None:
    """None if no refit is due, and on a worker other than the chief."""
    if not is_due(run):
        log.info("refit: none, since %s", "the gate rejected the model" if run.plan.refits else "train.refit is off")
        return None
    key, outputs = refit_key(run), run.workspace.outputs("refit", Refitted)
    if found := outputs.find(key):
        return found
    held_out, attempt = selected_model(run), outputs.attempt(key)
    work = Work(outputs.folder / key / "checkpoints", attempt)
    with held_out.learner.workers() as is_chief:
        try:
            model = _fitted_again(run, held_out, work)
            refitted = _written(run, model, held_out, attempt / "model") if is_chief else None
        except (DataError, TrainingError) as error:  # A retry would meet these again.
            refitted = Refitted(fault=str(error))
    if not (is_chief and refitted):
        return None
    if refitted.fault:
        log.warning("refit: the refitted model is set aside for the held-out one. %s", refitted.fault)
        (attempt / "model").delete()
    output = outputs.commit(attempt, refitted)
    work.checkpoints.delete()
    return output


def is_due(run: Run) -> bool:
    """A rejected model is not refitted, but one that passed on an earlier run keeps the refit that it has."""
    if not run.plan.refits:
        return False
    # Not by `refit_key`, which needs TensorFlow's version: Airflow asks this, and may have none.
    known = Registry(run.workspace).state().version_of(run.plan.date, run.output("export", Exported).key)
    return bool(known and "refit" in known.outputs) or run.output("evaluate", Evaluation).value.passed


def refit_key(run: Run) -> str:
    return fingerprint(REVISION, library_line(), run.output("export", Exported).key)


def why_not_servable(run: Run, refitted: Location, splits: "Splits | None" = None) -> str | None:
    """Why the refitted SavedModel may not be served, if it may not."""
    from mlcore.evaluation.refit_checks import refit_fault
    from mlcore.features.pretrained.embedding import cache_of
    from mlcore.learners.labelled import labelled
    from mlcore.serving.predictor import load_export, load_model

    cache, held_out = cache_of(run), run.output("export", Exported).files / "model"
    training, test = labelled(run, "train", splits), labelled(run, "test", splits)
    return refit_fault(load_model(refitted, cache), load_export(held_out, cache), training, test, run.config.weight)


def _fitted_again(run: Run, held_out: Fitted, work: Work) -> Fitted:
    from mlcore.data.run_splits import splits_of

    transformed = held_out.learner.preprocessor.transform_for_refit(run)
    train = dataset_of(run, "train", transformed, splits_of(run).for_refit())
    log.info("refit: fitting on %s examples", f"{train.rows:,}")
    return held_out.learner.fit(train, None, Init(held_out), work)


def _written(run: Run, model: Fitted, held_out: Fitted, target: Location) -> Refitted:
    from mlcore.data.ingest.split_rules import joined_rows
    from mlcore.learners.exporting import refitted_spec, write_export

    spec = refitted_spec(model, held_out, run.output("export", Exported).value.spec, valid_of(run))
    write_export(model, spec, target)
    write_description(model, spec, target)
    if fault := why_not_servable(run, target):
        return Refitted(fault=fault)
    rows = joined_rows([model.train.spec.trained_rows, *held_out.record.trained_rows])
    return Refitted(identity=identity_of(model.checkpoint.digest, spec, target), trained_rows=rows)
