"""Blends: weighted means of the members' probabilities or values, with the weights fitted on the eval split."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from mlcore.config import Pipeline
from mlcore.evaluation.metrics import compute_metrics
from mlcore.evaluation.scored import Scored
from mlcore.evaluation.threshold import fit_threshold
from mlcore.records.training import Member

Scores = dict[str, float | None]

_LEAST_WEIGHT = 0.05
# The weights are drawn towards equal ones, about as strongly as by this many rows. A small eval split is noisy.
_PRIOR_ROWS = 10
# However many windows a forecast's eval split has, they are one period, in which the series rose or fell together.
_PRIOR_OF_FORECASTS = 0.08
_MOST_ROWS = 100_000
_LEAST_LIKELIHOOD = 1e-7
_MOST_SCALES = 100


@dataclass(frozen=True)
class Candidates:
    """Finished models, which each checkpoint blends with each other and with the one that is still training."""

    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What restores them. Every checkpoint holds a copy, and so is a whole model."""
    scored: Mapping[str, Scored | None] = field(default_factory=dict)
    """On the eval split, if there is one."""
    scores: Mapping[str, Scores] = field(default_factory=dict)

    def with_member(self, name: str, scored: Scored | None, scores: Scores) -> "Candidates":
        return replace(self, scored={**self.scored, name: scored}, scores={**self.scores, name: scores})

    def blended(self, config: Pipeline) -> tuple[Scores, list[Member], dict[str, np.ndarray]]:
        """The blend's scores, its members, and its part of a checkpoint's arrays."""
        scored = [each for each in self.scored.values() if each is not None]
        if len(scored) > 1 and all(each.finite.all() for each in scored):
            weights = blend_weights(scored)
            blend = _mean(scored, weights)
            scores = scores_of(config, blend, mean_loss(blend))
        else:
            # There is no eval split, a lone member, or one that diverged, which is the last.
            weights, scores = np.full(len(self.scored), 1 / len(self.scored)), list(self.scores.values())[-1]
        pairs = zip(self.scores.items(), weights.tolist(), strict=True)
        members = [Member(name=name, weight=weight, scores=own) for (name, own), weight in pairs]
        # With the weights among the arrays, the checkpoint's digest stands for the whole model.
        return dict(scores), members, {**self.arrays, "weights": weights}


def scores_of(config: Pipeline, scored: Scored, loss: float) -> Scores:
    """What a checkpoint records of its outputs on the eval split."""
    if config.task == "binary":
        scored = replace(scored, threshold=fit_threshold(scored, config.threshold))
    return {"loss": loss if math.isfinite(loss) else None, **compute_metrics(scored)}


def blend_weights(members: list[Scored]) -> np.ndarray:
    """The weights of least loss. A member that would get next to nothing gets 0."""
    step = members[0].targets.size // _MOST_ROWS + 1
    members = [each.take(np.arange(0, len(each), step)) for each in members]
    weights, kept = np.zeros(len(members)), list(range(len(members)))
    while (found := _fitted([members[index] for index in kept])).min() < _LEAST_WEIGHT:
        del kept[found.argmin()]
    weights[kept] = found
    return weights


def mean_loss(scored: Scored) -> float:
    """Log loss, or the squared error of z-scores, as a network is trained on. For a median forecast, MASE."""
    return _loss(scored, _evidence(scored))


def _fitted(members: list[Scored]) -> np.ndarray:
    from scipy.optimize import minimize

    first, equal = members[0], np.full(len(members), 1 / len(members))
    evidence = np.stack([_evidence(each) for each in members], axis=-1)
    start = _loss(first, evidence @ equal) or 1
    prior = max(_PRIOR_ROWS / len(first), _PRIOR_OF_FORECASTS * (first.label.task == "forecast"))

    def cost(weights: np.ndarray) -> float:
        return _loss(first, evidence @ weights) / start + prior * np.sum((weights - equal) ** 2)

    whole = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    found = minimize(cost, equal, method="SLSQP", bounds=[(0, 1)] * len(members), constraints=whole).x
    # Rounded, so that a model's identity does not rest on the last bits of a sum.
    return found.round(3) / found.round(3).sum()


def _evidence(scored: Scored) -> np.ndarray:
    """All that the loss needs, in a form that blends as the outputs do: the true class's probability, or errors."""
    if scored.label.task == "binary":
        return np.where(scored.targets > 0, scored.outputs[:, 1], scored.outputs[:, 0]).astype(np.float64)
    if scored.classifies:
        # A class that the training split lacks adds nothing.
        return np.where(scored.targets < 0, 1, scored.likelihood).astype(np.float64)
    targets = scored.by_label(scored.targets)
    # Each series counts alike, and one that has never changed does not count.
    scale = scored.label.scale if scored.scales is None else np.where(scored.scales > 0, scored.scales, np.inf)[:, None]
    errors = np.where(np.isfinite(targets), scored.by_label(scored.outputs) - targets, 0) / scale
    return np.asarray(errors if scored.scales is None else errors.clip(-_MOST_SCALES, _MOST_SCALES))


def _loss(scored: Scored, evidence: np.ndarray) -> float:
    size = np.abs if scored.label.task == "forecast" and scored.label.point == "median" else np.square
    losses = -np.log(evidence.clip(_LEAST_LIKELIHOOD)) if scored.classifies else size(evidence).mean(axis=(1, 2))
    return float(np.sum(losses * scored.row_weights) / (scored.row_weights.sum() or 1))


def _mean(members: list[Scored], weights: np.ndarray) -> Scored:
    parts = (each.outputs * np.float32(weight) for each, weight in zip(members, weights, strict=True))
    return replace(members[-1], outputs=sum(parts, np.zeros((), np.float32)))
