"""The train stage: trains or resumes, and writes checkpoints."""

import logging

from mlcore.learners.base import Init, Work
from mlcore.learners.from_run import dataset_of, tuned_learner, valid_of, warm_start_of
from mlcore.records.data import TrainedRows
from mlcore.records.training import Trained, Transformed
from mlcore.records.validation import Validated
from mlcore.runs.run import Run
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.outputs import Output

log = logging.getLogger(__name__)

REVISION = 1


def train(run: Run) -> Output[Trained] | None:
    """None on a worker other than the chief, which commits nothing."""
    key = train_key(run)
    outputs = run.workspace.outputs("train", Trained)
    if found := outputs.find(key):
        return found
    learner, attempt = tuned_learner(run), outputs.attempt(key)
    with learner.workers() as is_chief:
        init, why_cold = warm_start_of(run)
        if why_cold:
            log.info("train: %s", why_cold)
        work = Work(run.workspace.checkpoints(key), attempt)
        record = learner.fit(dataset_of(run, "train"), valid_of(run), init, work).record
    if not is_chief:
        return None
    log.info("train: %s", record.stop_reason)
    reason, rows = f"{why_cold} {record.start_reason}".strip(), _trained_rows(run, init if record.base_model else None)
    return outputs.commit(attempt, record.model_copy(update={"start_reason": reason, "trained_rows": rows}))


def _trained_rows(run: Run, base: Init | None) -> list[TrainedRows]:
    """The gate has to know all that the model has seen: its base's rows, and the eval split if a run_fn took that."""
    from mlcore.data.ingest.split_rules import joined_rows, trained_rows_of

    data = run.output("transform", Transformed).value
    own = data.trained_rows
    if "eval" in (run.config.train.train_splits or []):
        own = trained_rows_of(data.rule, run.output("validate", Validated).value.partitions, ("train", "eval"))
    return joined_rows([own, *(base.model.record.trained_rows if base else [])])


def train_key(run: Run) -> str:
    plan, config = run.plan, run.config
    return fingerprint(
        REVISION,
        library_line(),
        run.output("transform", Transformed).key,
        # How many workers train, and how many rows are scored at a time, changes nothing but rounding.
        config.train.model_dump(
            mode="json", exclude={"workers", "eval_batch_size", "warm_start", "base_model", "refit"}
        ),
        tuned_learner(run).key("train"),
        plan.base_model,
        plan.module and plan.module.digest(),
    )
