"""The learner of one LightGBM model, and `trees`, which is a blend of two."""

from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from mlcore.errors import ConfigError
from mlcore.learners.base import Fitted, Init, Learner, Work
from mlcore.learners.blend.learner import BlendLearner
from mlcore.learners.preprocessing import BinningPreprocessor
from mlcore.learners.setup import Setup
from mlcore.records.training import Trained, Transformed
from mlcore.tasks import task_of

if TYPE_CHECKING:
    from mlcore.learners.dataset import Dataset
    from mlcore.serving.export.writing import TensorPredictor

# Each class or label needs trees of its own.
_MOST_OUTPUTS_FOR_TWO_MEMBERS = 30
_FEWEST_ROWS_OF_A_WORKER = 2000
_READ_BY_TREES = {"type", "loss", "student", "seed", "early_stopping", "eval_batch_size", "hyperparameters", "refit"}


class BoosterLearner(Learner):
    preprocessor = BinningPreprocessor()

    def __init__(self, setup: Setup, name: str = "trees") -> None:
        """`name` is that of a recipe in `boosting.py`."""
        super().__init__(setup)
        self._name = name

    def key(self, stage: Literal["train", "export"]) -> Any:
        return self.setup.tuned.train.seed, self.setup.tuned.train.early_stopping

    def planned(self, train: "Dataset", init: Init | None) -> Trained:
        from mlcore.learners.trees.boosting import RECIPES, Size

        recipe, size = RECIPES[self._name], Size.of(train)
        limits = size.shapes(recipe)[0]._asdict() | {"rows": size.sampled_rows}
        return Trained(metric="latest", settings={"type": "trees", **limits})

    def fit(self, train: "Dataset", valid: "Dataset | None", init: Init | None, work: Work) -> Fitted:
        from mlcore.learners.trees.fitting import boosted

        learn = partial(boosted, self._name, self.setup.tuned.train, train, valid, init)
        if not self.needs_all_workers(train):
            return self.fitted_at_once(train, work, learn)
        from mlcore.learners.checkpoints import Checkpoints
        from mlcore.learners.trees.data_parallel import joined

        cluster = self.setup.cluster
        if cluster.any(cluster.is_chief and not Checkpoints(work.checkpoints).resumable(repair=True)):
            learned = joined(cluster, partial(learn, (cluster.worker, cluster.workers)))
        return cluster.chief_first(lambda: self.fitted_at_once(train, work, lambda: learned))

    def needs_all_workers(self, train: "Dataset") -> bool:
        return 1 < self.setup.cluster.workers <= train.rows / _FEWEST_ROWS_OF_A_WORKER

    def restore(self, model: Fitted) -> "TensorPredictor":
        from mlcore.learners.trees.fitting import stored_forest
        from mlcore.learners.trees.predictor import Trees

        return Trees(*stored_forest(model))

    def parts(self, train: "Dataset") -> list[dict[str, Any]]:
        """Its size is known only after training."""
        return [{"layer": self._name, "type": "LightGBM", "parameters": None}]


def tree_members(setup: Setup, data: Transformed) -> dict[str, Learner]:
    from mlcore.learners.trees.boosting import RECIPES

    names = list(RECIPES) if task_of(data.label).units <= _MOST_OUTPUTS_FOR_TWO_MEMBERS else ["trees"]
    return {name: BoosterLearner(setup, name) for name in names}


class TreesLearner(BlendLearner):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, partial(tree_members, setup), BinningPreprocessor())

    def check(self) -> None:
        super().check()
        if self.setup.config.tune:
            raise ConfigError("tune: a search tunes a network, and `trees` has none. Use `model.type: auto`.")

    def planned(self, train: "Dataset", init: Init | None) -> Trained:
        unread = [
            f"{section}.{name}"
            for section in ("model", "train")
            for name in getattr(self.setup.config, section).model_dump(exclude_defaults=True, exclude=_READ_BY_TREES)
        ]
        reason = f"Only a network reads {', '.join(unread)}." if unread else ""
        return super().planned(train, init).model_copy(update={"start_reason": reason})
