"""Makes a checkpoint a blend: weighs the members on the eval split, and scores and serves their weighted mean."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mlcore.config import Pipeline
from mlcore.evaluation.metric_names import direction_of
from mlcore.learners.base import Fitted, Work
from mlcore.learners.checkpoints import Checkpoints
from mlcore.learners.dataset import Arrays, Dataset
from mlcore.learners.scoring import Scores, scored_by, scores_of
from mlcore.learners.selection import Criterion
from mlcore.learners.setup import Setup
from mlcore.libraries import tf
from mlcore.records.training import Member
from mlcore.tasks.scored import Scored

Blended = tuple[Scores, list[Member], Arrays]
"""A blend's scores, its members, and its part of a checkpoint's arrays."""
_LEAST_WEIGHT = 0.3
"""As a share of an equal weight. A member costs as much to serve whatever its weight."""
# The weights are drawn towards equal ones, about as strongly as by this many rows. A small eval split is noisy.
_PRIOR_ROWS = 30
_MOST_ROWS = 100_000
_MASK = "mask."


@dataclass(frozen=True)
class Blender:
    config: Pipeline
    arrays: Arrays
    """Those of the finished members. Every checkpoint holds a copy, and so is a whole model."""
    members: Mapping[str, tuple[Scored | None, Scores]]
    """Each one's outputs and scores on the eval split, if there is one."""
    stepwise: str | None
    """The name of the member that is still training."""
    criterion: Criterion
    """What that member stops early by."""
    kept: Sequence[Member] = ()
    """Set where the weights are given."""

    @classmethod
    def of(
        cls,
        setup: Setup,
        finished: Mapping[str, Fitted],
        valid: Dataset | None,
        stepwise: str | None,
        criterion: Criterion,
        kept: Sequence[Member],
        masks: Arrays,
    ) -> Self:
        config, whole = setup.tuned, len(finished) + bool(stepwise) > 1

        def judged(model: Fitted) -> tuple[Scored | None, Scores]:
            if valid is None:
                return None, {}
            batches = valid.batches(config.train.eval_batch_size)
            scored = scored_by(model.predictor, valid.label, batches, whole=whole, extra=setup.metrics)
            return scored, scores_of(config, scored, mean_loss(scored))

        arrays = {f"{name}.{key}": each for name, model in finished.items() for key, each in model.arrays.items()}
        arrays |= {_MASK + name: mask for name, mask in masks.items()}
        return cls(config, arrays, {name: judged(model) for name, model in finished.items()}, stepwise, criterion, kept)

    def blended_with(self, scored: Scored | None) -> Blended:
        """With the stepwise member, whose outputs these are."""
        assert self.stepwise
        own = scored, {} if scored is None else scores_of(self.config, scored, mean_loss(scored))
        return replace(self, members={**self.members, self.stepwise: own}).blended()

    def blended(self) -> Blended:
        members, scores = (self.kept, {}) if self.kept else self._weighed()
        # With the weights among the arrays, the checkpoint's digest stands for the whole model.
        return dict(scores), list(members), {**self.arrays, "weights": np.array([each.weight for each in members])}

    def _weighed(self) -> tuple[list[Member], Scores]:
        scored = [each for each, _ in self.members.values() if each is not None]
        own = [scores for _, scores in self.members.values()]
        if len(scored) > 1 and all(each.finite.all() for each in scored):
            weights, scores = self._no_worse_than_a_member(scored, blend_weights(scored))
        else:
            # There is no eval split, a lone member, or one that diverged, which is the last.
            weights, scores = np.full(len(own), 1 / len(own)), own[-1]
        triples = zip(self.members, weights.tolist(), own, strict=True)
        return [Member(name=name, weight=weight, scores=each) for name, weight, each in triples], scores

    def _no_worse_than_a_member(self, scored: list[Scored], weights: np.ndarray) -> tuple[np.ndarray, Scores]:
        """Move the weights towards the member that is best by the criterion, until the blend is as good."""
        own = [scores for _, scores in self.members.values()]
        metric = self.criterion.metric if all(each.get(self.criterion.metric) is not None for each in own) else "loss"
        sign = -1 if direction_of(metric, self.criterion.direction) == "max" else 1

        def error(scores: Scores) -> float:
            return np.inf if (value := scores[metric]) is None else sign * value

        best = min(own, key=error)
        alone = np.eye(len(own))[own.index(best)]
        for share in (0, 0.25, 0.5, 0.75, 1):
            moved = (1 - share) * weights + share * alone
            blend = replace(scored[-1], outputs=_mean([each.outputs for each in scored], moved))
            if len(quantiles := [each.quantiles for each in scored if each.quantiles is not None]) == len(scored):
                blend = replace(blend, quantiles=_mean(quantiles, moved))
            if error(scores := scores_of(self.config, blend, mean_loss(blend))) <= error(best):
                break
        return moved, scores


def masks_of(blend: Fitted) -> Arrays:
    return {name.removeprefix(_MASK): each for name, each in blend.arrays.items() if name.startswith(_MASK)}


def _mean(parts: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    return sum(
        (each * np.float32(weight) for each, weight in zip(parts, weights, strict=True)), np.zeros((), np.float32)
    )


def blend_weights(members: list[Scored]) -> np.ndarray:
    """The weights of least loss on the eval split. A member that would get next to nothing gets 0."""
    step = members[0].targets.size // _MOST_ROWS + 1
    groups = members[0].task.groups(members[0].targets)
    units = np.arange(len(members[0])) if groups is None else np.unique(groups, return_inverse=True)[1]
    members = [each.take(units % step == 0) for each in members]
    weights, losses = np.zeros(len(members)), np.array([mean_loss(each) for each in members])
    kept = np.flatnonzero(~(losses / members[0].task.blend_cutoff > losses.min())).tolist()
    while (found := _optimal_weights([members[index] for index in kept])).min() < _LEAST_WEIGHT / len(members):
        del kept[found.argmin()]
    weights[kept] = found
    return weights


def mean_loss(scored: Scored) -> float:
    """Log loss, or the squared error of z-scores, as a network is trained on. For a median forecast, MASE."""
    return _loss(scored, scored.task.blend_terms(scored))


def _optimal_weights(members: list[Scored]) -> np.ndarray:
    from scipy.optimize import minimize

    first, equal = members[0], np.full(len(members), 1 / len(members))
    terms = np.stack([each.task.blend_terms(each) for each in members], axis=-1)
    start = _loss(first, terms @ equal) or 1
    prior = max(_PRIOR_ROWS / len(first), first.task.blend_prior)

    def cost(weights: np.ndarray) -> float:
        return _loss(first, terms @ weights) / start + prior * np.sum((weights - equal) ** 2)

    whole = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    found = minimize(cost, equal, method="SLSQP", bounds=[(0, 1)] * len(members), constraints=whole).x
    # Rounded, so that a model's identity does not rest on the last bits of a sum.
    return found.round(3) / found.round(3).sum()


def _loss(scored: Scored, terms: np.ndarray) -> float:
    weights = scored.row_weights
    return float(np.sum(scored.task.blend_losses(scored, terms) * weights) / (weights.sum() or 1))


class Blend:
    """The weighted mean of some predictors' outputs, and of the quantiles of those that have any."""

    def __init__(self, members: Sequence[tuple[float, Any]], masks: Arrays) -> None:
        """The members get 0 for the columns in `masks`, as they did in training."""
        self._masks = masks
        self._members, self._last = [each for each in members if each[0]], members[-1][1]
        self.is_custom = any(each.is_custom for _, each in members)
        self.state = [each.state for _, each in members]

    def outputs(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        tensors = self._masked(tensors)
        return _weighted_mean([(weight, each.outputs(tensors)) for weight, each in self._members])

    def quantiles(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        members = [each for each in self._members if hasattr(each[1], "quantiles")] or [(1.0, self._last)]
        return _weighted_mean([(weight, each.quantiles(self._masked(tensors))) for weight, each in members])

    def _masked(self, tensors: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        hidden = {
            name: tf.where(mask, tf.zeros_like(tensors[name]), tensors[name]) for name, mask in self._masks.items()
        }
        return {**tensors, **hidden}


def _weighted_mean(parts: Sequence[tuple[float, tf.Tensor]]) -> tf.Tensor:
    # In float32 the weights may add up to a little over 1, and so might a probability.
    return tf.add_n([weight * each for weight, each in parts]) / tf.add_n([tf.constant(weight) for weight, _ in parts])


def commit_blend(blender: Blender, finished: Mapping[str, Fitted], train: Dataset, work: Work) -> None:
    """The one checkpoint of a blend whose members are all finished."""
    store = Checkpoints(work.checkpoints)
    if not store.resumable(repair=True):
        scores, members, arrays = blender.blended()
        blend = Blend([(each.weight, finished[each.name].predictor) for each in members if each.weight], {})
        first_batch = itertools.islice(train.batches(blender.config.train.eval_batch_size), 1)
        loss = mean_loss(scored_by(blend, train.label, first_batch))
        step = sum(each.checkpoint.step for each in finished.values())
        store.commit(arrays, step, epoch=1, loss=loss, scores=scores, members=members)
