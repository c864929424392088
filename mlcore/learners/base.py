"""What the stages ask of a kind of model.

A cached stage asks a learner for its key, so a learner's module imports nothing heavy until it has work to do.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Literal

from mlcore.learners.checks import check_plan
from mlcore.learners.preprocessing import Preprocessor
from mlcore.learners.training import Folders, Model, Training
from mlcore.records.design import Design
from mlcore.records.model import ModelSpec, Spelling
from mlcore.records.training import Checkpoint, Search, Trained, Transformed
from mlcore.runs.plan import Plan
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.outputs import Output

if TYPE_CHECKING:
    from mlcore.serving.export.writing import Predictor


class Learner(ABC):
    preprocessor = Preprocessor()
    has_checkpoints = True
    """False if `fit` leaves one finished model, so that there is nothing to select or to follow."""

    @abstractmethod
    def planned(self, training: Training) -> Trained:
        """The training's record before its first step: enough to `restore` a checkpoint while the training goes on."""

    @abstractmethod
    def fit(self, training: Training, folders: Folders) -> Trained | None:
        """Train, or resume from the checkpoints in the folder. None on a worker other than the chief."""

    @abstractmethod
    def restore(self, run: Run, trained: Output[Trained], checkpoint: Checkpoint) -> "Predictor":
        """The model as it was at a checkpoint."""

    def check(self, plan: Plan) -> None:
        """Refuse settings that this learner would ignore."""
        check_plan(plan)

    def key(self, run: Run, stage: Literal["train", "export"]) -> Any:
        """The settings that the stage's output depends on, besides those that count for every learner."""
        config = run.config
        if stage == "train":
            return config.model, config.select if config.train.early_stopping else None, config.threshold
        return None

    def parts(self, run: Run, planned: Trained) -> list[dict[str, Any]]:
        """The table that `mlcore describe` prints under `model`."""
        return [{"type": run.plan.model_type}]

    def search(self, run: Run, trials: Location) -> Search:
        """Search hyperparameters, going on from the trials that the folder holds."""
        from mlcore.learners.trials import search_by_fitting

        return search_by_fitting(run, self.fit, trials)

    def refit(self, training: Training, held_out: Model, folder: Location) -> tuple[Checkpoint, Design | None]:
        """Train `held_out` on, or again in its size, with no eval split. Checkpoints go in the folder."""
        raise NotImplementedError

    @property
    def can_refit(self) -> bool:
        return type(self).refit is not Learner.refit

    def write_model(self, run: Run, trained: Output[Trained], checkpoint: Checkpoint, target: Location) -> ModelSpec:
        """Write the SavedModel: the transform graph, then the restored predictor."""
        from mlcore.evaluation.threshold import threshold_for
        from mlcore.features.pretrained.encoders import shared_encoder
        from mlcore.features.transform.graph import load_graph
        from mlcore.learners.network.feed import Examples
        from mlcore.learners.network.steps import scored_by
        from mlcore.serving.export import writing
        from mlcore.serving.export.bands import fit_band_factors

        config, transformed = run.config, run.output("transform", Transformed)
        data, predictor = transformed.value, self.restore(run, trained, checkpoint)
        examples, size = Examples(transformed.files, data), config.train.eval_batch_size
        threshold = threshold_for(
            config, data.rule, lambda split: scored_by(predictor, data.label, examples.batches(split, size))
        )
        label = data.label
        if label.quantiles and data.rule.has_eval:
            batches = examples.batches("eval", size)
            label = label.model_copy(update={"band_factors": fit_band_factors(label, predictor, batches)})
        served = [each for each in data.inputs if each.name in config.features or config.forecast]
        encoded = [each for each in (trained.value.design or data).tensors if each.encoder]
        spec = ModelSpec(
            family=trained.value.settings["type"],
            inputs=writing.with_arguments(served),
            label=label,
            threshold=threshold,
            windowing=data.rule.windowing,
            spelling=Spelling.of(config.data.csv),
            encoders={each.features[0]: each.encoder for each in encoded},
        )
        home = run.workspace.home.url
        encoders = {
            each.features[0]: (each.name, shared_encoder(home, each.encoder)) for each in encoded if each.encoder
        }
        with target.staged() as folder:
            writing.write_model(
                spec, load_graph((transformed.files / "graph").url), data.inputs, predictor, folder, encoders
            )
        return spec
