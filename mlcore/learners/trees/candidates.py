"""Fits the tree models of a training side by side, or finds those that an earlier attempt finished."""

import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from mlcore.config import Pipeline
from mlcore.learners.network.checkpoints import Checkpoints
from mlcore.learners.network.feed import Examples
from mlcore.learners.trees.boosting import RECIPES, Size, boost
from mlcore.learners.trees.forest import Forest
from mlcore.learners.trees.predictor import Columns
from mlcore.learners.trees.sample import Sample, sample_of
from mlcore.records.data import SplitName
from mlcore.storage import Location

log = logging.getLogger(__name__)

_BATCH_ROWS = 65_536
# Of the most rounds, where no eval split can say when to stop.
_BLIND_SHARE = 0.3


def size_of(examples: Examples) -> Size:
    data = examples.data
    return Size(data.rows["train"], Columns(data.tensors), data.label)


def fitted_forests(
    names: Iterable[str],
    config: Pipeline,
    examples: Examples,
    folder: Location,
    known_rounds: Mapping[str, int] | None = None,
) -> dict[str, Forest]:
    """`known_rounds` says when to stop, where an earlier training has found that out."""
    stores = {name: Checkpoints(folder / name) for name in names}
    missing = [name for name, store in stores.items() if not store.resumable(repair=True)]
    if found := [name for name in stores if name not in missing]:
        log.info("train: resuming with the finished %s", " and ".join(found))
    if missing:
        _fit({name: stores[name] for name in missing}, config, examples, known_rounds or {})
    return {name: Forest.stored(name, store.load(store.listed()[0])) for name, store in stores.items()}


def _fit(stores: dict[str, Checkpoints], config: Pipeline, examples: Examples, known_rounds: Mapping[str, int]) -> None:
    data, size, seed = examples.data, size_of(examples), config.train.seed

    def sample(split: SplitName, rows: float) -> Sample:
        return sample_of(examples.batches(split, _BATCH_ROWS), size.columns, data.label, rows / data.rows[split], seed)

    train = sample("train", size.sampled_rows)
    stops = data.rule.has_eval and config.train.early_stopping
    stop_on = sample("eval", max(size.sampled_rows / 10, min(10_000, data.rows["eval"]))) if stops else None
    log.info("train: fitting %s on %s of %s rows", " and ".join(stores), f"{len(train.matrix):,}", f"{size.rows:,}")

    def fit(name: str) -> None:
        recipe = RECIPES[name]
        rounds = size.rounds(recipe)
        if not stop_on:
            rounds = min(rounds, known_rounds.get(name) or round(recipe.rounds * _BLIND_SHARE))
        forest = boost(recipe, size, train, stop_on, rounds, seed)
        stores[name].commit(forest.arrays(name), 1, epoch=1, loss=None, scores={})

    with ThreadPoolExecutor() as pool:
        list(pool.map(fit, stores))
