"""What is known about each test row, and which rows are fair to judge on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from mlcore.tasks.scored import Scored

Mask = np.ndarray | np.bool_
"""For each row, or one value for all."""
_FEWEST_VARIED = 20
_ALWAYS_FEW, _MOST_SHARE = 3, 0.02
_ERROR_GAP = 3
_MOST_APART = 0.25
"""Of the smaller error. Where the two predictions lie further apart, the row is evidence for one model."""


@dataclass(frozen=True)
class EarlierScores:
    """An earlier version on the candidate's test rows."""

    version: int
    scores: Scored | None
    """None if it scored no row."""
    failure: str = ""
    """Why it scored no row, or refused some."""
    refused: Mask = np.False_
    """Where `scores` holds a mere stand-in."""
    seen: Mask = np.False_


@dataclass(frozen=True)
class Evidence:
    candidate: Scored
    earlier: Sequence[EarlierScores] = ()
    """The baseline, if there is one, and then the best recent version."""
    seen: Mask = np.False_
    """Where the model, or one that it was continued from, has trained on the row."""
    blocks: np.ndarray | None = None
    slice_columns: Mapping[str, pa.ChunkedArray] = field(default_factory=dict)
    classes: Counter[str] = field(default_factory=Counter)
    """The rows of each label of a classifier, as the files spell it."""

    @property
    def unseen(self) -> np.ndarray:
        """The rows that measure the candidate."""
        return ~np.broadcast_to(self.seen, len(self.candidate))

    def shared_with(self, earlier: EarlierScores) -> tuple[np.ndarray, np.ndarray]:
        """The rows on which the two are compared, and how many were left after each reason to leave rows out.

        Those are that the earlier version has seen a row, that it failed on it, and that both miss it by far.
        """
        unseen = self.unseen & ~earlier.seen
        scored = unseen & ~earlier.refused & (earlier.scores is not None and earlier.scores.finite)
        shared = scored.copy()
        if earlier.scores is not None and scored.any():
            shared[scored] = ~missed_by_both(self.candidate.take(scored), earlier.scores.take(scored))
        return shared, np.count_nonzero([unseen, scored, shared], axis=1)


def missed_by_both(candidate: Scored, other: Scored) -> np.ndarray:
    """For each row, whether both models miss a numeric label several times as far as they miss any other.

    A few such rows would hide any difference between the models.
    """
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
