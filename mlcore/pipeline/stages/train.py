"""The train stage: trains or resumes, and writes checkpoints."""

import datetime as dt
import logging

from mlcore.learners.base import LARGE_TABLE_ROWS, Init, Work
from mlcore.learners.from_run import dataset_of, tuned_learner, valid_of, warm_start_of
from mlcore.records.data import TrainedRows
from mlcore.records.training import Trained, Transformed
from mlcore.records.validation import Validated
from mlcore.registry.lineage import base_model_for
from mlcore.registry.state import State
from mlcore.runs.plan import Plan, changed_settings, same_code
from mlcore.runs.run import Run
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.outputs import Output
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)

REVISION = 3
_TRAINING_SETTINGS = {"model", "train", "select", "tune"}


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


def starts_warm_by_default(plan: Plan) -> bool:
    """Whatever calls for a new analysis calls for a new model too: age, drift, new categories or corrected files."""
    train = plan.config.train
    if train.warm_start is not None or train.base_model or plan.model_type != "auto" or not plan.analysis:
        return False
    analysed = Workspace.of(plan.config).outputs("transform", Transformed).find_trimmed(plan.analysis)
    return bool(analysed and analysed.value.rows["train"] >= LARGE_TABLE_ROWS)


def base_for(plan: Plan, state: State) -> tuple[int | None, str]:
    """The version that the plan offers to continue from, or None and why training has to start cold."""
    config = plan.config
    if starts_warm_by_default(plan):
        earlier = [number for number, each in state.versions.items() if each.date <= plan.date]
        last = state.versions[max(earlier)] if earlier else None
        then = last and Plan.read_if_present(Workspace.of(config).home / last.run / "plan.json")
        if not (last and then):
            return None, "The last version's files were removed."
        if _TRAINING_SETTINGS.intersection(changed_settings(then, plan)) or not same_code(then, plan):
            return None, f"The settings or the code have changed since version {last.number}."
        if last.date == plan.date and then.base_model is None:
            return None, then.base_reason
        if last.date < plan.date and last.number != state.newest_base(plan.date - dt.timedelta(days=1)):
            return None, f"Version {last.number} was rejected or withdrawn."
        # A rerun keeps its base, and so finds its outputs whatever has been backfilled since.
        number = then.base_model if last.date == plan.date else last.number
        config = config.model_copy(update={"train": config.train.model_copy(update={"base_model": number})})
    return base_model_for(state, config, plan.date, plan.partitions)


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
