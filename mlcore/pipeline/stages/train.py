"""The train stage: trains or resumes, and writes checkpoints."""

import logging

from mlcore.learners import learner_of
from mlcore.learners.network.selection import choose
from mlcore.learners.training import Folders, Training, criterion_of
from mlcore.records.training import Trained, Transformed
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
    attempt = outputs.attempt(key)
    trained = learner_of(run.plan).fit(Training.of(run), Folders(run.workspace.checkpoints(key), attempt))
    if trained is None:
        return None
    log.info("train: %s", trained.stop_reason)
    if trained.checkpoints:
        choose(trained.checkpoints, criterion_of(run))  # Raises if there is nothing to export.
    return outputs.commit(attempt, trained)


def is_cached(run: Run) -> bool:
    return run.workspace.outputs("train", Trained).find(train_key(run)) is not None


def train_key(run: Run) -> str:
    plan, config = run.plan, run.config
    return fingerprint(
        REVISION,
        library_line(),
        run.output("transform", Transformed).key,
        Training.of(run).hyperparameters,
        # How many workers train, and how many rows are scored at a time, changes nothing but rounding.
        config.train.model_dump(
            mode="json", exclude={"workers", "eval_batch_size", "warm_start", "base_model", "refit"}
        ),
        learner_of(plan).key(run, "train"),
        plan.base_model,
        plan.module and plan.module.digest(),
    )
