"""What a kind of model has to do: fit datasets, and restore a predictor from a checkpoint.

A cached stage asks a learner for its key, so a learner's module imports nothing heavy until it has work to do.
"""

import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from mlcore.evaluation.metric_names import default_metric, ranked_by
from mlcore.learners.preprocessing import Preprocessor
from mlcore.learners.selection import Criterion, choose
from mlcore.learners.setup import Setup, check_settings
from mlcore.records.model import LabelSpec, ModelSpec
from mlcore.records.training import SAVED_BY_RUN_FN, Checkpoint, ExampleFile, Search, Trained
from mlcore.storage import Location

if TYPE_CHECKING:
    from mlcore.learners.blend.blender import Blender
    from mlcore.learners.dataset import Arrays, Dataset
    from mlcore.serving.export.writing import TensorPredictor

log = logging.getLogger(__name__)

LARGE_TABLE_ROWS = 200_000
"""From this many training rows, fitting takes most of a run, so a model builds on the last one where it can."""


@dataclass(frozen=True)
class Fitted:
    """A model at one checkpoint of its training."""

    learner: "Learner"
    train: "Dataset"
    record: Trained
    checkpoint: Checkpoint
    folder: Location
    """It holds the checkpoint's file."""
    prefix: str = ""
    """Of this model's arrays, where the checkpoint is a blend's."""

    @property
    def exists(self) -> bool:
        """False once a clean-up has removed the checkpoint."""
        stored = self.folder / self.checkpoint.file
        return (stored / "saved_model.pb" if self.checkpoint.file == SAVED_BY_RUN_FN else stored).exists()

    @cached_property
    def arrays(self) -> "Arrays":
        from mlcore.learners.checkpoints import Checkpoints

        arrays = Checkpoints(self.folder).load(self.checkpoint)
        return {name.removeprefix(self.prefix): each for name, each in arrays.items() if name.startswith(self.prefix)}

    @cached_property
    def predictor(self) -> "TensorPredictor":
        return self.learner.restore(self)


@dataclass(frozen=True)
class Init:
    """An earlier model to build on. A learner takes from it what still fits, which may be nothing."""

    model: Fitted
    version: int | None = None
    """Set for a warm start. Without it the fit is a refit: the same model again, on its own rows and newer ones."""

    @property
    def is_refit(self) -> bool:
        return self.version is None

    def shares_graph(self, train: "Dataset") -> bool:
        """Whether these examples have the ids, the bins and the classes that the model was fitted on."""
        before, now = self.model.train.spec, train.spec
        is_kept = before.choice and now.choice and before.choice.analysis.id == now.choice.analysis.id
        return bool(is_kept or self.model.train.graph == train.graph) and before.label.classes == now.label.classes

    def can_continue_trees(self, train: "Dataset") -> bool:
        """Whether the model's trees may get more rounds on these examples, where otherwise they are fitted anew."""
        return train.rows >= LARGE_TABLE_ROWS and self.shares_graph(train)

    def divided(self, train: "Dataset") -> tuple[list[ExampleFile], list[ExampleFile]]:
        """The files whose rows the model has trained on, and the others."""
        from mlcore.data.ingest.split_rules import covers

        if self.is_refit:  # The files of the held-out rows come last.
            ends = itertools.accumulate(file.rows for file in train.files)
            known = [end <= self.model.train.rows for end in ends]
        else:
            known = [covers([self.model.train.spec.trained_rows], file.days) for file in train.files]
        pairs = list(zip(train.files, known, strict=True))
        return [file for file, is_old in pairs if is_old], [file for file, is_old in pairs if not is_old]


@dataclass(frozen=True)
class Work:
    """Where a fit leaves what it makes. Any folders will do."""

    checkpoints: Location
    """Shared by all attempts, so that each can resume where another stopped."""
    output: Location | None = None
    """This attempt's own, for its logs."""
    members: Location | None = None
    """For the finished members of a blend, where several fits may share them. Default: `checkpoints`."""
    blender: "Blender | None" = None
    """Set if each checkpoint has to be blended with finished models."""


class Learner(ABC):
    preprocessor = Preprocessor()
    trains_in_steps = False
    """Whether `fit` takes many checkpoints on the cluster, and hands each to `Work.blender`."""
    has_checkpoints = True
    """False if the user's code saves the model, which mlcore can then neither follow nor refit."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @abstractmethod
    def fit(self, train: "Dataset", valid: "Dataset | None", init: Init | None, work: Work) -> Fitted:
        """Train, or resume from the checkpoints in `work`. Returns the model at its best checkpoint."""

    @abstractmethod
    def restore(self, model: Fitted) -> "TensorPredictor":
        """From the model's arrays."""

    def needs_all_workers(self, train: "Dataset") -> bool:
        """Whether every worker has to call `fit`. Otherwise a blend leaves this member to the chief."""
        return self.trains_in_steps

    def planned(self, train: "Dataset", init: Init | None) -> Trained:
        """The training's record before its first step: enough to `restore` a checkpoint while the training goes on."""
        return Trained(metric=self.criterion(train.label).metric, settings={"type": self.setup.model_type})

    def fitted(self, train: "Dataset", record: Trained, work: Work, **changes: Any) -> Fitted:
        """What `fit` returns, once its checkpoints are committed. `changes` complete the planned record."""
        from mlcore.learners.checkpoints import Checkpoints

        record = record.model_copy(update={"checkpoints": Checkpoints(work.checkpoints).listed(), **changes})
        best = choose(record.checkpoints, self.criterion(train.label)).checkpoint
        return Fitted(self, train, record, best, work.checkpoints)

    def fitted_at_once(self, train: "Dataset", work: Work, learn: Callable[[], tuple["Arrays", int]]) -> Fitted:
        """All of `fit` for a model with one checkpoint. `learn` returns its arrays, and how many steps it took."""
        from mlcore.learners.checkpoints import Checkpoints

        store = Checkpoints(work.checkpoints)
        if store.resumable(repair=True):
            log.info("train: %s is fitted already", work.checkpoints.name)
        else:
            store.commit(*learn(), epoch=1, loss=0, scores={})
        return self.fitted(train, self.planned(train, None), work)

    @contextmanager
    def workers(self) -> Iterator[bool]:
        """Join the other workers, before any other use of TensorFlow. Yields whether this one is the chief."""
        from mlcore.learners.network.distribution import peers_watched

        with peers_watched():
            yield self.setup.cluster.is_chief

    def criterion(self, label: LabelSpec) -> Criterion:
        settings = self.setup.config.select
        metric = ranked_by(settings.metric or self.default_metric(label), settings.direction)
        return Criterion(metric, settings.direction, self.setup.function("is_better"))

    def default_metric(self, label: LabelSpec) -> str:
        return default_metric(label)

    def check(self) -> None:
        """Refuse settings that this learner would ignore."""
        check_settings(self.setup)

    def key(self, stage: Literal["train", "export"]) -> Any:
        """The settings that the stage's output depends on, besides those that count for every learner."""
        config = self.setup.config
        if stage == "train":
            return (
                config.model,
                config.select if config.train.early_stopping else None,
                config.threshold,
                self.setup.found,
            )
        return None

    def parts(self, train: "Dataset") -> list[dict[str, Any]]:
        """The table that `mlcore describe` prints under `model`."""
        return [{"type": self.setup.model_type}]

    def search(self, train: "Dataset", valid: "Dataset", folder: Location) -> Search:
        """Search hyperparameters, going on from the trials that the folder holds."""
        from mlcore.learners.tuning.search import search_by_fitting

        return search_by_fitting(self, train, valid, folder)

    def export(self, model: Fitted, valid: "Dataset | None", target: Location) -> ModelSpec:
        """Write the SavedModel: the transform graph, then the predictor, with a threshold fitted on `valid`."""
        from mlcore.learners.exporting import calibrated_spec, write_export

        spec = calibrated_spec(model, valid)
        write_export(model, spec, target)
        return spec
