"""Where a forest's sizes and rounds come from: an earlier forest, the eval split, or folds of days."""

import logging
import math
from dataclasses import replace

import numpy as np

from mlcore.config.training import Train
from mlcore.learners.base import Fitted, Init
from mlcore.learners.dataset import Arrays, Dataset
from mlcore.learners.trees.boosting import RECIPES, Boosting, Shape, Size
from mlcore.learners.trees.compiled import CompiledForest
from mlcore.learners.trees.days import FOLDED_ROWS, folds_by_day
from mlcore.learners.trees.forest import Forest
from mlcore.learners.trees.sample import Place, Sample, shared_sample
from mlcore.libraries import tf
from mlcore.records.training import Transformed

log = logging.getLogger(__name__)

# Of the most rounds, where no eval split can say when to stop.
_ROUNDS_SHARE_WITHOUT_EVAL = 0.3
# An eval split of a few days with fewer rows would stop the trees almost at random.
_FEWEST_EVAL_ROWS = 500
# On a large table a forest is continued, unless it has seen under this share of the rows.
_LEAST_KNOWN_SHARE = 0.7
# The old rows that go with the new ones are drawn from so many times as many, which are of several days.
_READ_FOR_A_DRAWN_ROW = 8


def boosted(
    name: str, settings: Train, train: Dataset, valid: Dataset | None, init: Init | None, place: Place = (0, 1)
) -> tuple[Arrays, int]:
    """The forest with the shapes that were found for its boosters, and its number of trees.

    Workers divide only the training rows. Each judges by the same held-out ones, so all stop at the same round.
    """
    size, alone = Size.of(train, place[1]), Size.of(train)
    boosting, rows = Boosting(RECIPES[name], size, settings.seed), size.sampled_rows
    earlier = init.model.arrays if init and (init.is_refit or init.shares_graph(train)) else {}
    shapes = [Shape(*map(int, each)) for each in earlier.get("shapes", [])]
    if init and shapes and (continued := _continued(boosting, train, init, shapes, place)):
        log.info("train: %s go on from the earlier ones", name)
        return earlier | vars(continued), len(continued.units)

    sample, valid = shared_sample(train, rows, settings.seed, place), valid if settings.early_stopping else None
    log.info("train: fitting %s on %s of %s rows", name, f"{len(sample.matrix):,}", f"{size.rows:,}")
    candidates, boosters, forest = size.shapes(boosting.recipe), sample.targets.shape[1], None
    if init and init.is_refit and shapes:
        before = init.model.train
        if before.label.classes != train.label.classes:
            shapes = [Shape(*np.median(shapes, axis=0).astype(int).tolist())] * boosters
        shapes = [Shape(leaves, math.ceil(rounds * train.rows / before.rows)) for leaves, rounds in shapes]
        boosting = replace(boosting, size=replace(size, rows=before.rows))
    elif valid is None:
        leaves, most = candidates[0]
        shapes = [Shape(leaves, min(most, round(boosting.recipe.rounds * _ROUNDS_SHARE_WITHOUT_EVAL)))] * boosters
    elif (
        valid.rows < _FEWEST_EVAL_ROWS and rows <= FOLDED_ROWS and (folds := folds_by_day(train, valid, settings.seed))
    ):
        shapes = [shape for _, shape in replace(boosting, size=alone).cross_validate(folds, candidates)]
    else:
        forest, shapes = boosting.search(sample, shared_sample(valid, max(alone.sampled_rows / 10, 1e4), settings.seed))
    forest = forest or boosting.fit(sample, shapes)
    found = {"shapes": shapes, "mean": train.label.mean, "scale": train.label.scale}
    return vars(forest) | {key: np.array(each) for key, each in found.items()}, len(forest.units)


def _continued(boosting: Boosting, train: Dataset, init: Init, shapes: list[Shape], place: Place) -> Forest | None:
    """The earlier forest, with a few more rounds on the new rows and as many old ones. None if it should not go on."""
    if not init.can_continue_trees(train):
        return None
    forest, spec = stored_forest(init.model)
    old, new = (replace(train, spec=spec, files=files) for files in init.divided(train))
    if old.rows < _LEAST_KNOWN_SHARE * train.rows:
        return None
    if (rows := min(new.rows, boosting.size.sampled_rows / 2)) < boosting.size.workers:
        return forest
    read = old.thinned(_READ_FOR_A_DRAWN_ROW * rows), new
    sample = Sample.joined([shared_sample(each, rows, boosting.seed, place) for each in read])
    scores = tf.function(CompiledForest(forest).__call__, autograph=False)(sample.matrix).numpy()
    added = [each._replace(rounds=math.ceil(each.rounds * new.rows / old.rows)) for each in shapes]
    # At the full rate, the added trees would fit the noise of their few rows.
    gentle = replace(boosting, recipe=replace(boosting.recipe, rate=boosting.recipe.rate / 2))
    return forest.followed_by(gentle.fit(sample, added, scores))


def stored_forest(model: Fitted) -> tuple[Forest, Transformed]:
    """With what it reads and predicts. A continued forest keeps the label's scaling of its first night."""
    arrays, spec = {name: each for name, each in model.arrays.items() if name != "shapes"}, model.train.spec
    label = spec.label.model_copy(update={name: arrays.pop(name).tolist() for name in {"mean", "scale"} & set(arrays)})
    return Forest(**arrays), spec.model_copy(update={"label": label})
