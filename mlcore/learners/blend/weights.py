"""The weights of a blend: those of least loss on the eval split."""

import numpy as np

from mlcore.tasks.scored import Scored

_LEAST_WEIGHT = 0.05
# The weights are drawn towards equal ones, about as strongly as by this many rows. A small eval split is noisy.
_PRIOR_ROWS = 10
_MOST_ROWS = 100_000


def blend_weights(members: list[Scored]) -> np.ndarray:
    """The weights of least loss. A member that would get next to nothing gets 0."""
    step = members[0].targets.size // _MOST_ROWS + 1
    groups = members[0].task.groups(members[0].targets)
    units = np.arange(len(members[0])) if groups is None else np.unique(groups, return_inverse=True)[1]
    members = [each.take(units % step == 0) for each in members]
    weights, kept = np.zeros(len(members)), list(range(len(members)))
    while (found := _fitted([members[index] for index in kept])).min() < _LEAST_WEIGHT:
        del kept[found.argmin()]
    weights[kept] = found
    return weights


def mean_loss(scored: Scored) -> float:
    """Log loss, or the squared error of z-scores, as a network is trained on. For a median forecast, MASE."""
    return _loss(scored, scored.task.blend_terms(scored))


def _fitted(members: list[Scored]) -> np.ndarray:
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
