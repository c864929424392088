"""Makes a checkpoint a blend: weighs the members on the eval split, and scores their weighted mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mlcore.config import Pipeline
from mlcore.learners.base import Fitted
from mlcore.learners.blend.weights import blend_weights, mean_loss
from mlcore.learners.dataset import Arrays, Dataset
from mlcore.learners.scoring import Scores, scored_by, scores_of
from mlcore.learners.selection import Criterion
from mlcore.learners.setup import Setup
from mlcore.records.training import Member
from mlcore.tasks.scored import Scored

Blended = tuple[Scores, list[Member], Arrays]
"""A blend's scores, its members, and its part of a checkpoint's arrays."""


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
    ) -> Self:
        config, whole = setup.tuned, len(finished) + bool(stepwise) > 1

        def judged(model: Fitted) -> tuple[Scored | None, Scores]:
            if valid is None:
                return None, {}
            batches = valid.batches(config.train.eval_batch_size)
            scored = scored_by(model.predictor, valid.label, batches, whole=whole, extra=setup.metrics)
            return scored, scores_of(config, scored, mean_loss(scored))

        arrays = {f"{name}.{key}": each for name, model in finished.items() for key, each in model.arrays.items()}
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
            weights = blend_weights(scored)
            blend = replace(scored[-1], outputs=_mean([each.outputs for each in scored], weights))
            if len(quantiles := [each.quantiles for each in scored if each.quantiles is not None]) == len(scored):
                blend = replace(blend, quantiles=_mean(quantiles, weights))
            scores = scores_of(self.config, blend, mean_loss(blend))
        else:
            # There is no eval split, a lone member, or one that diverged, which is the last.
            weights, scores = np.full(len(own), 1 / len(own)), own[-1]
        triples = zip(self.members, weights.tolist(), own, strict=True)
        return [Member(name=name, weight=weight, scores=each) for name, weight, each in triples], scores


def _mean(parts: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    return sum(
        (each * np.float32(weight) for each, weight in zip(parts, weights, strict=True)), np.zeros((), np.float32)
    )
