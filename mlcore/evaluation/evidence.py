"""What is known about each test row, and which rows are fair to judge on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from mlcore.evaluation.outliers import missed_by_both
from mlcore.tasks.scored import Scored

NO_BASELINE = "There is no baseline to compare with."
_FEWEST_SHARED = 30


@dataclass(frozen=True)
class Evidence:
    """What is known about each test row."""

    candidate: Scored
    baseline: Scored | None = None
    version: int | None = None
    """The baseline's."""
    why_no_baseline: str = NO_BASELINE
    seen_by_candidate: np.ndarray | None = None
    seen_by_baseline: np.ndarray | None = None
    """True where the model, or one that it was continued from, has trained on the row."""
    refused: np.ndarray | None = None
    """True where the baseline could not score the row, so that `baseline` holds a mere stand-in."""
    why_refused: str = ""
    blocks: np.ndarray | None = None
    slice_columns: Mapping[str, pa.ChunkedArray] = field(default_factory=dict)
    against_best: "Evidence | None" = None
    """The same rows, with the best recent live version in the baseline's place."""
    notes: list[str] = field(default_factory=list)

    def with_seen(self, masks: Sequence[np.ndarray]) -> "Evidence":
        """The rows that the candidate, the baseline and the best version have trained on, as far as there are such."""
        ours, *theirs = masks
        return replace(
            self,
            seen_by_candidate=ours,
            seen_by_baseline=None if self.baseline is None else theirs[0],
            against_best=self.against_best and self.against_best.with_seen([ours, *theirs[1:]]),
        )

    def without(self, rows: np.ndarray | None) -> "Evidence":
        if rows is None or not rows.any():
            return self
        keep = ~rows
        return replace(
            self,
            candidate=self.candidate.take(keep),
            baseline=None if self.baseline is None else self.baseline.take(keep),
            seen_by_candidate=None if self.seen_by_candidate is None else self.seen_by_candidate[keep],
            seen_by_baseline=None if self.seen_by_baseline is None else self.seen_by_baseline[keep],
            refused=None if self.refused is None else self.refused[keep],
            blocks=None if self.blocks is None else self.blocks[keep],
            slice_columns={name: column.filter(pa.array(keep)) for name, column in self.slice_columns.items()},
        )

    def not_compared(self, why: str) -> "Evidence":
        return replace(self, baseline=None, why_no_baseline=not_compared_reason(self.version, why))


def not_compared_reason(version: int | None, why: str) -> str:
    return f"Version {version} could not be scored on the same rows: {why}."


@dataclass(frozen=True)
class FairRows:
    """The rows that measure the candidate, and those of them on which the baseline can be compared."""

    own: Evidence
    shared: Evidence
    counts: np.ndarray
    """All rows, the candidate's own, those that the baseline has not seen either, those that it scored, and the
    shared ones."""

    @classmethod
    def of(cls, evidence: Evidence) -> "FairRows":
        own = evidence.without(evidence.seen_by_candidate)
        unseen = own.without(own.seen_by_baseline)
        failed = np.ones(len(unseen.candidate), bool) if unseen.baseline is None else ~unseen.baseline.finite
        scored = unseen.without(failed if unseen.refused is None else failed | unseen.refused)
        shared = scored.without(None if scored.baseline is None else missed_by_both(scored.candidate, scored.baseline))
        return cls(own, shared, np.array([len(each.candidate) for each in (evidence, own, unseen, scored, shared)]))

    @staticmethod
    def account(counts: Sequence[int], version: int | None = None, refusal: str = "") -> tuple[str | None, list[str]]:
        """Why the baseline is not compared, if so, and what was left out. Without a baseline there are two counts."""
        rows, own, *others = counts
        why = "the model or an ancestor has trained on them"
        notes = [f"{rows - own:,} test rows were left out, because {why}."] if own < rows else []
        if not others:
            return None, notes
        (unseen, scored, shared), why_failed = others, refusal or "its output is not finite"
        fewest = min(_FEWEST_SHARED, own / 2)
        if unseen < fewest:
            return "too few test rows are left that neither model has trained on", notes
        if scored < fewest:
            return f"it failed on the test rows ({why_failed})", notes
        for dropped, why in (
            (own - unseen, f"version {version} has trained on them"),
            (unseen - scored, f"version {version} failed on them ({why_failed})"),
            (scored - shared, "both models miss them by far more than any other"),
        ):
            notes += [f"{dropped:,} test rows were not compared, because {why}."] if dropped else []
        return None, notes
