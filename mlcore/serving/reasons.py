"""The features that moved each row's score most: Shapley values of a saved model as a whole, whatever is inside it.

A walk from a training row, the anchor, to the scored row changes one feature at a time, and credits each with the
change in the score. So the credits always add up. Each walk is also taken in the opposite order, which shares the joint
effect of any two features evenly. Shapley values are the mean over all anchors and orders, and a row can afford only a
few. So, once for each model, the few are chosen that come closest to the mean over many, and their effects are centred
on the training rows, which removes what is peculiar to the anchors.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mlcore.tasks import task_of

if TYPE_CHECKING:
    from mlcore.serving.predictor import Predictor

TRAINING_ROWS = 2000
# In rows that the model scores: for each explained row, for each of the two preparations, and at a time.
_WORK_A_ROW, _WORK_TO_PREPARE, _WORK_AT_ONCE = 36, 80_000, 32_768
_BYTES_AT_ONCE = 64 << 20


def reason_types(count: int) -> dict[str, pa.DataType]:
    """Of the columns that so many reasons add to a row."""
    pairs = ((f"reason_{rank}", f"reason_{rank}_effect") for rank in range(1, count + 1))
    types = {name: kind for pair in pairs for name, kind in zip(pair, (pa.string(), pa.float32()), strict=True)}
    return types | {"base_value": pa.float32()} if count else {}


class Explainer:
    """A row's effects depend on the row and the model alone, and not on the rows that are scored with it."""

    def __init__(self, model: "Predictor", feature_of: Mapping[str, str], training: pa.Table) -> None:
        """`feature_of` names the feature of each of the model's inputs. `training` has rows in a random order."""
        self._model, self._task = model, task_of(model.spec.label)
        self.features = list(dict.fromkeys(feature_of.values()))
        self._places = {name: self.features.index(feature) for name, feature in feature_of.items()}
        work = max(2 * (len(self.features) - 1), 1)
        count = int(np.clip(_WORK_A_ROW // work, 2, 8))
        training = training.select(list(feature_of))[: max(200, _WORK_TO_PREPARE // (count * work))]
        scores, _ = self._task.explained(model.outputs(training))
        self._base = scores.mean(axis=0)

        self._candidates = training[: int(np.clip(math.isqrt(_WORK_TO_PREPARE // work), 16, 64))]
        everyone = np.arange(len(self._candidates))
        # For each candidate, the step of its walk at which each feature changes.
        self._steps = np.random.default_rng(0).random((len(everyone), len(self.features))).argsort(axis=1)
        tried = np.concatenate(list(self._walks(self._candidates, scores[everyone], everyone)))
        self._anchors = _closest_to_the_mean(tried - tried.mean(axis=0), count)
        totals = (each.mean(axis=1).sum(axis=0) for each in self._walks(training, scores, self._anchors))
        self._centre = np.sum(list(totals), axis=0) / len(training)

    def effects(self, rows: pa.Table, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For rows and their main output: the effects, as [rows, features], and each row's base value."""
        scores, explained = self._task.explained(outputs)
        effects, start = np.empty((len(rows), len(self.features))), 0
        for walks in self._walks(rows, scores, self._anchors):
            part, start = slice(start, start + len(walks)), start + len(walks)
            effects[part] = (walks.mean(axis=1) - self._centre)[np.arange(len(walks)), :, explained[part]]
        return effects, self._base[explained]

    def columns(self, rows: pa.Table, outputs: np.ndarray, count: int) -> list[pa.Array]:
        """As `reason_types` lists them. Those beyond the number of features are empty."""
        effects, base = self.effects(rows, outputs)
        columns = []
        for places in np.argsort(-abs(effects), axis=1, kind="stable").T[:count]:
            columns += [pa.array(self.features).take(places), pa.array(effects[np.arange(len(rows)), places], "f4")]
        empty = [pa.nulls(len(rows), kind) for kind in reason_types(count).values()]
        return [*columns, *empty[len(columns) : -1], pa.array(base, "f4")]

    def _walks(self, rows: pa.Table, scores: np.ndarray, anchors: Sequence[int] | np.ndarray) -> Iterator[np.ndarray]:
        """For a few rows at a time: the credits, as [rows, anchors, features, scores], but for a constant each."""
        rows, steps = rows.select(list(self._places)).cast(self._candidates.schema), self._steps[anchors]
        changed = steps[:, None] < np.arange(1, len(self.features))[:, None]
        # [anchors, both orders, the steps between a walk's ends, features]
        is_own = np.stack([changed, ~changed], axis=1)
        at_once = min(_WORK_AT_ONCE, _BYTES_AT_ONCE * len(self._candidates) // self._candidates.nbytes)
        size = max(1, at_once // max(math.prod(is_own.shape[:3]), 1))
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            pool = pa.concat_tables([self._candidates, part]).combine_chunks()
            own, other = np.arange(len(self._candidates), len(pool)), np.reshape(anchors, (-1, 1, 1))
            mixed = {
                name: pool[name].take(np.where(is_own[..., place], own[:, None, None, None], other).ravel())
                for name, place in self._places.items()
            }
            between, _ = self._task.explained(self._model.outputs(pa.table(mixed)))
            between = between.reshape(len(part), *is_own.shape[:3], scores.shape[1])
            end = np.repeat(scores[start : start + size, None, None], len(steps), axis=1)
            credits = np.diff(between[:, :, 0] - between[:, :, 1], axis=2, prepend=-end, append=end) / 2
            yield np.take_along_axis(credits, steps[None, :, :, None], axis=2)


def _closest_to_the_mean(walks: np.ndarray, count: int) -> list[int]:
    """Adds one anchor at a time: that whose errors, over all the rows, best cancel those of the ones before it."""
    errors = (walks - walks.mean(axis=1, keepdims=True)).swapaxes(0, 1).reshape(walks.shape[1], -1)
    products = errors @ errors.T
    added, chosen = products.diagonal().copy(), list[int]()
    for _ in range(min(count, len(errors))):
        chosen.append(int(added.argmin()))
        added += 2 * products[chosen[-1]]
        added[chosen] = np.inf
    return chosen
