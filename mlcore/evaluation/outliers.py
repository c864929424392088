"""Finds the few test rows that two models both miss by far, and that would hide any difference between them."""

import numpy as np

from mlcore.tasks.scored import Scored

_FEWEST_VARIED = 20
_ALWAYS_FEW, _MOST_SHARE = 3, 0.02
_ERROR_GAP = 3
_MOST_APART = 0.25
"""Of the smaller error. Where the two predictions lie further apart, the row is evidence for one model."""


def missed_by_both(candidate: Scored, other: Scored) -> np.ndarray:
    """For each row, whether both models miss a numeric label several times as far as they miss any other."""
    missed = np.zeros(len(candidate), bool)
    if not candidate.task.estimates_values:
        return missed
    targets = candidate.by_label(candidate.targets)
    ours, theirs = (np.nan_to_num(np.abs(each.by_label(each.outputs) - targets)) for each in (candidate, other))
    errors = np.minimum(ours, theirs)
    alike = np.abs(ours - theirs) <= _MOST_APART * errors
    for label in range(targets.shape[2]):
        far = errors[..., label] >= _first_beyond_gap(errors[..., label], targets[..., label])
        missed |= (far & alike[..., label]).any(axis=1)
    return missed


def _first_beyond_gap(errors: np.ndarray, targets: np.ndarray) -> float:
    known = targets[np.isfinite(targets)]
    # Only labels off the median count, so that where most are 0 the others do not pass as a few.
    varied = np.count_nonzero(known != np.median(known)) if len(known) else 0
    if varied < _FEWEST_VARIED:
        return np.inf
    largest = np.sort(errors, axis=None)[-1 - max(_ALWAYS_FEW, int(_MOST_SHARE * varied)) :]
    return float(largest[1:][largest[1:] > _ERROR_GAP * largest[:-1]].min(initial=np.inf))
