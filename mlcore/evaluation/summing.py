"""The two passes that take the scored pieces of a test split to a verdict.

The survey settles what all pieces have to agree on: which earlier versions can be compared, the ranges of scores, and
the groups of the bootstrap. The summing then adds up the metrics' sums, and gives them to the gate.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mlcore.evaluation import gate
from mlcore.evaluation.bootstrap import groups_of_blocks, groups_of_rows
from mlcore.evaluation.evidence import Evidence
from mlcore.evaluation.importance import Sample
from mlcore.evaluation.merging import First, Lowest, random_keys
from mlcore.evaluation.metrics import metric_names
from mlcore.evaluation.slices import Slicing
from mlcore.evaluation.sums import Pair, ScoreBins, scores_by_class
from mlcore.records.evaluation import Curves, Evaluation
from mlcore.tasks.scored import Scored

OWN, TRIVIAL, BASELINE, BEST = "own", "trivial", "baseline", "best"
"""The sets of rows: the candidate's own, and those that it shares with each other predictor."""
Where = tuple[str, str] | None
"""A slice's column and value, or None for all rows."""
RowSet = tuple[np.ndarray, list[Scored]]
"""A mask of a piece's rows, and the scores of the candidate and perhaps another predictor on the whole piece."""

_EARLIER = (BASELINE, BEST)
_SCORES_A_CLASS, _SCORES_A_CLASS_IN_A_SLICE = 50_000, 5000
_PLOTTED_ROWS, _PLOTTED_CELLS = 100_000, 2_000_000


@dataclass(frozen=True)
class Judged:
    evaluation: Evaluation
    curves: Curves
    sample: Sample
    """Of the test examples."""
    baseline_takes_all: bool = False

    def measure(self, index: int) -> None:
        """A verdict that comes early passes through the passes that remain."""

    def settled(self, found: None) -> "Judged":
        return self


@dataclass(frozen=True)
class ScoredSplit:
    read: Callable[[int], Evidence | None]
    """The piece of this index, unless it is empty."""
    rules: gate.Rules
    slicings: dict[str, Slicing]
    sample: Sample = field(default_factory=Sample)

    def parts(self, piece: Evidence, mask: np.ndarray, sliced: bool) -> Iterator[tuple[Where, np.ndarray]]:
        """The positions of all rows under the mask, and then of those in each slice that has any."""
        yield None, np.flatnonzero(mask)
        for name, slicing in self.slicings.items() if sliced else ():
            slices = slicing.rows_in(piece.slice_columns[name]).items()
            yield from (((name, value), rows[mask[rows]]) for value, rows in slices if mask[rows].any())


@dataclass(frozen=True)
class Survey:
    split: ScoredSplit

    def measure(self, index: int) -> dict[str, Any] | None:
        if not (piece := self.split.read(index)):
            return None
        scored, (sets, counts) = piece.candidate, _row_sets(piece)
        names, failures = metric_names(scored), (each.failure for each in piece.earlier)
        return {
            "first": First(index, (scored.task, names, [each.version for each in piece.earlier])),
            "rows": np.array([len(scored), np.count_nonzero(piece.unseen), np.count_nonzero(~scored.finite)]),
            "counts": counts,
            "failures": tuple(First(index, each) if each else None for each in failures),
            "classes": piece.classes,
            "blocks": None if piece.blocks is None else set(np.unique(piece.blocks).tolist()),
            "scores": dict(self._score_samples(piece, sets, names, index)) if scores_by_class(scored, names) else {},
        }

    def _score_samples(
        self, piece: Evidence, sets: dict[str, RowSet], names: list[str], index: int
    ) -> Iterator[tuple[Any, Any]]:
        """Of each class, for each model, in all rows and in each slice."""
        for name, (mask, models) in sets.items():
            for where, rows in self.split.parts(piece, mask, name in (OWN, BASELINE)):
                most = _SCORES_A_CLASS_IN_A_SLICE if where else _SCORES_A_CLASS
                by_class = scores_by_class(models[-1].take(rows), names)
                yield (name, where), tuple(Lowest.of(most, random_keys(len(each), index), each) for each in by_class)

    def settled(self, found: dict[str, Any]) -> "Summing | Judged":
        split, (task, names, versions), (rows, own, broken) = self.split, found["first"].value, found["rows"].tolist()
        notes = task.new_label_notes(found["classes"])
        if refusal := gate.refuse(rows, broken, rows - own, names, next(iter(versions), None), split.rules):
            return Judged(refusal, Curves(), split.sample)
        if seen := rows - own:
            notes.append(f"{seen:,} test rows were left out, because the model or an ancestor has trained on them.")
        found_of_each = zip(_EARLIER, versions, np.array(found["counts"]).tolist(), found["failures"], strict=False)
        earlier = {
            name: gate.Earlier(version, own, unseen, scored, shared, failure.value if failure else "")
            for name, version, (unseen, scored, shared), failure in found_of_each
        }
        bins = {key: ScoreBins.of(task, *(each.columns[0] for each in kept)) for key, kept in found["scores"].items()}
        return Summing(split, names, earlier, bins, np.array(sorted(found["blocks"] or ())), notes)


@dataclass(frozen=True)
class Summing:
    split: ScoredSplit
    names: list[str]
    earlier: dict[str, gate.Earlier]
    bins: dict[tuple[str, Where], ScoreBins]
    blocks: np.ndarray
    notes: list[str]

    @property
    def _shown(self) -> str:
        """The rows of the slices and the plots."""
        return BASELINE if self.earlier and not self.earlier[BASELINE].why_not else OWN

    def measure(self, index: int) -> dict[Any, Any] | None:
        if not (piece := self.split.read(index)):
            return None
        found: dict[Any, Any] = {}
        for name, (mask, whole) in _row_sets(piece)[0].items():
            if name in self.earlier and self.earlier[name].why_not:
                continue
            for where, rows in self.split.parts(piece, mask, name == self._shown):
                models = [each.take(rows) for each in whole]
                blocks = None if piece.blocks is None else piece.blocks[rows]
                found[name, where] = self._sums(name, where, models, blocks, index)
                if name == self._shown and where is None:
                    cells = sum(each[0].size for each in vars(models[0]).values() if isinstance(each, np.ndarray))
                    most = min(_PLOTTED_ROWS, _PLOTTED_CELLS // cells + 1)
                    found["sample"] = Lowest.of(most, random_keys(len(rows), index), *models)
                    found["outcomes"] = models[0].task.outcomes(models[0])
        return found

    def _sums(self, name: str, where: Where, models: list[Scored], blocks: np.ndarray | None, index: int) -> Pair:
        task, metric = models[0].task, self.split.rules.metric
        if name == TRIVIAL:
            metrics = [gate.trivial_metric(task, each, models[0].extra) for each in (metric, task.loss_metric)]
        else:
            metrics = [metric, task.loss_metric] if where or name == BEST else self.names
        groups = groups_of_rows(len(models[0]), index) if blocks is None else groups_of_blocks(blocks, self.blocks)
        return Pair.of(models, [self.bins.get((each, where)) for each in (OWN, name)], groups, set(metrics))

    def settled(self, found: dict[Any, Any]) -> Judged:
        split, sample = self.split, found["sample"]
        earlier = [replace(each, pair=found.get((name, None))) for name, each in self.earlier.items()]
        # In an order that does not depend on how the pieces were merged.
        candidate, baseline, *_ = *(each.take(np.argsort(sample.keys)) for each in sample.columns), None
        figures = gate.Figures(
            names=self.names,
            own=found[OWN, None],
            earlier=earlier,
            trivial=found[TRIVIAL, None],
            trivial_name=candidate.task.trivial(candidate)[0],
            slices=[
                (column, value, found[key])
                for column, slicing in split.slicings.items()
                for value in slicing.values
                if (key := (self._shown, (column, value))) in found
            ],
            notes=self.notes,
            slice_notes=[each.note for each in split.slicings.values() if each.note],
        )
        curves = candidate.task.plots(candidate, baseline, Counter(found["outcomes"]))
        takes_all = bool(earlier) and not earlier[0].failure
        return Judged(gate.judge(figures, split.rules), curves, split.sample, takes_all)


def _row_sets(piece: Evidence) -> tuple[dict[str, RowSet], tuple[np.ndarray, ...]]:
    """The sets that have rows in this piece, and for each earlier version the counts of `Evidence.shared_with`."""
    candidate, shared = piece.candidate, [piece.shared_with(each) for each in piece.earlier]
    sets = {
        OWN: (piece.unseen, [candidate]),
        TRIVIAL: (piece.unseen, [candidate, candidate.task.trivial(candidate)[1]]),
    }
    for name, earlier, (mask, _) in zip(_EARLIER, piece.earlier, shared, strict=False):
        if earlier.scores is not None:
            sets[name] = mask, [candidate, earlier.scores]
    return {name: each for name, each in sets.items() if each[0].any()}, tuple(counts for _, counts in shared)
