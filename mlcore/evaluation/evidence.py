"""What is known about each test row, and which rows are fair to judge on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from mlcore.evaluation.outliers import missed_by_both
from mlcore.tasks.scored import Scored

Mask = np.ndarray | np.bool_
"""For each row, or one value for all."""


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
