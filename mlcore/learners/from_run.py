"""Gives a learner what it needs of a stored run. The learners themselves know no run and no store."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from mlcore.learners import build_learner, learner_of
from mlcore.learners.base import Fitted, Init, Learner
from mlcore.learners.setup import Setup
from mlcore.learners.student.learner import teacher_of
from mlcore.records.data import SplitName, last_day_of
from mlcore.records.training import Checkpoint, Selected, Trained, Transformed, Tuned
from mlcore.registry.log import Registry
from mlcore.runs.run import Run
from mlcore.storage.outputs import Output

if TYPE_CHECKING:
    import pyarrow as pa

    from mlcore.data.ingest.splits import Splits
    from mlcore.features.transform.encoders import Encoder
    from mlcore.learners.dataset import Arrays, Dataset


@dataclass(frozen=True)
class _RawRows:
    run: Run
    transformed: Output[Transformed]
    split: SplitName
    splits: "Splits | None"

    def tables(self) -> Iterator["pa.Table"]:
        from mlcore.learners.labelled import labelled

        return labelled(self.run, self.split, self.splits)

    def tensors(self, table: "pa.Table") -> "Arrays":
        from mlcore.features.transform.encoders import TableEncoder
        from mlcore.features.transform.graph import load_graph

        tensors = load_graph((self.transformed.files / "graph").url).apply(table, self.transformed.value.inputs)
        return tensors | (self._encoder.looked_up(table) if isinstance(self._encoder, TableEncoder) else {})

    @cached_property
    def _encoder(self) -> "Encoder":
        return learner_of(self.run.plan).preprocessor.encoder(self.run, self.transformed.value.rule)


def tuned_learner(run: Run) -> Learner:
    """With the hyperparameters that the run's search has found by now."""
    plan, tuned = run.plan, run.find("tune", Tuned)
    found = tuned.value.values if tuned else {}
    return build_learner(Setup(plan.config, plan.code, found, date=plan.date, home=run.workspace.home.url))


def dataset_of(
    run: Run, split: SplitName, transformed: Output[Transformed] | None = None, splits: "Splits | None" = None
) -> "Dataset":
    """Of the run's own transform output, or of another that was made from `splits`."""
    from mlcore.learners.dataset import Dataset

    transformed = transformed or run.output("transform", Transformed)
    raw = _RawRows(run, transformed, split, splits)
    return Dataset(transformed.files, transformed.value, transformed.value.files[split], raw)


def valid_of(run: Run) -> "Dataset | None":
    """None where the eval split is switched off."""
    valid = dataset_of(run, "eval")
    return valid.thinned() if valid.spec.rule.has_eval else None


def model_of(run: Run, trained: Output[Trained], checkpoint: Checkpoint, train: "Dataset | None" = None) -> Fitted:
    learner = tuned_learner(run)
    # What a run_fn saves lies in the training's output.
    folder = run.workspace.checkpoints(trained.key) if checkpoint.digest else trained.files
    return Fitted(learner, train or dataset_of(run, "train"), trained.value, checkpoint, folder)


def selected_model(run: Run) -> Fitted:
    return model_of(run, run.output("train", Trained), run.output("select", Selected).value.checkpoint)


def warm_start_of(run: Run) -> tuple[Init | None, str]:
    """The plan's base model, or None and the reason why training has to start cold."""
    from mlcore.learners.trained_on import why_untestable

    number, workspace = run.plan.base_model, run.workspace
    if number is None:
        return None, f"Cold start. {run.plan.base_reason}".strip()
    keys = Registry(workspace).state().versions[number].outputs
    transformed = workspace.outputs("transform", Transformed).find_trimmed(keys["transform"])
    trained = workspace.outputs("train", Trained).find_trimmed(keys["train"])
    selected = workspace.outputs("select", Selected).find(keys["select"])
    base = None
    if transformed and trained and selected:
        base = model_of(run, trained, selected.value.checkpoint, dataset_of(run, "train", transformed))
        # A student is cheap to train, and knows nothing that its teacher does not.
        base = teacher_of(base) or base
    if not (trained and base and base.exists):
        return None, f"Cold start: the checkpoint of version {number} has been removed."
    init = Init(
        replace(base, record=base.record.model_copy(update={"trained_rows": trained.value.trained_rows})), number
    )
    was_asked = run.config.train.warm_start or run.config.train.base_model
    if reason := (None if was_asked else _why_not_by_default(run, init)) or why_untestable(run, number):
        return None, f"Cold start, not from version {number}: {reason}."
    return init, ""


def _why_not_by_default(run: Run, init: Init) -> str | None:
    """A warm start that nobody asked for may cost nothing: no ids are mapped, and every held-out row stays unseen."""
    train = dataset_of(run, "train")
    if not init.shares_graph(train):
        return "the window has been analysed again"
    seen, own = (last_day_of(each) for each in (init.model.record.trained_rows, [train.spec.trained_rows]))
    return f"it has trained on rows of {seen}, which are now held out" if seen and own and seen > own else None
