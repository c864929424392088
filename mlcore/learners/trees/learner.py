"""The learner of one LightGBM model, and `trees`, which is a blend of two."""

import logging
import math
import statistics
from collections import Counter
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
    from mlcore.learners.dataset import Arrays, Dataset
    from mlcore.serving.export.writing import TensorPredictor

log = logging.getLogger(__name__)

MOST_BLENDED_OUTPUTS = 30
"""Each class or label needs trees of its own, and a blend holds every member's outputs for the whole eval split."""
# Of the most rounds, where no eval split can say when to stop.
_ROUNDS_SHARE_WITHOUT_EVAL = 0.3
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
        limits = {"rounds": size.rounds(recipe), "rate": round(size.rate(recipe), 3), "rows": size.sampled_rows}
        return Trained(metric="latest", settings={"type": "trees", **limits})

    def fit(self, train: "Dataset", valid: "Dataset | None", init: Init | None, work: Work) -> Fitted:
        return self.fitted_at_once(train, work, lambda: self._boosted(train, valid, init))

    def restore(self, model: Fitted) -> "TensorPredictor":
        from mlcore.learners.trees.forest import Forest
        from mlcore.learners.trees.predictor import Trees

        return Trees(Forest(**model.arrays), model.train.spec)

    def parts(self, train: "Dataset") -> list[dict[str, Any]]:
        """Its size is known only after training."""
        return [{"layer": self._name, "type": "LightGBM", "parameters": None}]

    def _boosted(self, train: "Dataset", valid: "Dataset | None", init: Init | None) -> tuple["Arrays", int]:
        """The forest, and its number of trees."""
        from mlcore.learners.trees.boosting import RECIPES, Size, boost, shared_sample

        recipe, size, settings = RECIPES[self._name], Size.of(train), self.setup.tuned.train
        most, sample, stop_on = size.rounds(recipe), shared_sample(train, size.sampled_rows, settings.seed), None
        wanted = [most] * task_of(train.label).units
        if valid and settings.early_stopping:
            stop_on = shared_sample(valid, max(size.sampled_rows / 10, min(10_000, valid.rows)), settings.seed)
        elif init and init.is_refit:
            # The rounds that early stopping found for each output, and more for the added rows.
            before, found = init.model.train, list(Counter(init.model.arrays["units"].tolist()).values())
            if before.label.classes != train.label.classes:
                found = [round(statistics.mean(found))] * len(wanted)
            wanted = [math.ceil(each * (train.rows / before.rows)) for each in found]
        else:
            wanted = [round(recipe.rounds * _ROUNDS_SHARE_WITHOUT_EVAL)] * len(wanted)
        log.info("train: fitting %s on %s of %s rows", self._name, f"{len(sample.matrix):,}", f"{size.rows:,}")
        forest = boost(recipe, size, sample, stop_on, [min(each, most) for each in wanted], settings.seed)
        return vars(forest), len(forest.units)


def tree_members(setup: Setup, data: Transformed) -> dict[str, Learner]:
    from mlcore.learners.trees.boosting import RECIPES

    names = list(RECIPES) if task_of(data.label).units <= MOST_BLENDED_OUTPUTS else ["trees"]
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
