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
from mlcore.evaluation.evidence import Evidence, FairRows, not_compared_reason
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
    notes: list[str]
    sample: Sample = field(default_factory=Sample)

    def parts(self, evidence: Evidence, sliced: bool) -> Iterator[tuple[Where, np.ndarray | slice]]:
        """All rows, and then those of each slice."""
        yield None, slice(None)
        for name, slicing in self.slicings.items() if sliced else ():
            yield from (((name, value), rows) for value, rows in slicing.rows_in(evidence.slice_columns[name]).items())


@dataclass(frozen=True)
class Survey:
    split: ScoredSplit

    def measure(self, index: int) -> dict[Any, Any] | None:
        if not (evidence := self.split.read(index)):
            return None
        sets, counts = _fair_sets(evidence)
        names = metric_names(evidence.candidate)
        found: dict[Any, Any] = {
            "names": First(index, names),
            "counts": counts,
            "broken": int(np.count_nonzero(~evidence.candidate.finite)),
            "blocks": None if evidence.blocks is None else set(np.unique(evidence.blocks).tolist()),
            "scores": dict(self._score_samples(sets, names, index)),
        }
        for name, rival in _rivals(evidence).items():
            found[name] = {
                "absent": First(index, (rival.version, rival.why_no_baseline)),
                "scored": rival.baseline is not None,
                "refusal": First(index, rival.why_refused) if rival.why_refused else None,
            }
        return found

    def _score_samples(self, sets: dict[str, Evidence], names: list[str], index: int) -> Iterator[tuple[Any, Any]]:
        """Of each class, for each model, in all rows and in each slice."""
        for name, evidence in sets.items():
            scored = _models(evidence)[-1]
            if not scores_by_class(scored, names):
                return
            for where, rows in self.split.parts(evidence, name in (OWN, BASELINE)):
                most = _SCORES_A_CLASS_IN_A_SLICE if where else _SCORES_A_CLASS
                by_class = scores_by_class(scored.take(rows), names)
                yield (name, where), tuple(Lowest.of(most, random_keys(len(each), index), each) for each in by_class)

    def settled(self, found: dict[Any, Any]) -> "Summing | Judged":
        split, names, (rows, own) = self.split, found["names"].value, found["counts"][OWN].tolist()
        rivals = {name: _rival(found[name], found["counts"][name]) for name in (BASELINE, BEST) if name in found}
        if refusal := gate.refuse(rows, found["broken"], rows - own, names, rivals[BASELINE].version, split.rules):
            return Judged(refusal, Curves(), split.sample)
        bins = {key: ScoreBins.of(*(each.columns[0] for each in samples)) for key, samples in found["scores"].items()}
        blocks = np.array(sorted(found["blocks"] or ()))
        return Summing(split, names, rivals, bins, blocks, not found[BASELINE]["refusal"])


@dataclass(frozen=True)
class Summing:
    split: ScoredSplit
    names: list[str]
    rivals: dict[str, gate.Rival]
    bins: dict[tuple[str, Where], ScoreBins]
    blocks: np.ndarray
    baseline_takes_all: bool

    @property
    def _shown(self) -> str:
        """The rows of the slices and the plots."""
        return OWN if self.rivals[BASELINE].why_not else BASELINE

    def measure(self, index: int) -> dict[Any, Any] | None:
        if not (piece := self.split.read(index)):
            return None
        found: dict[Any, Any] = {}
        for name, evidence in _fair_sets(piece)[0].items():
            if name in self.rivals and self.rivals[name].why_not:
                continue
            for where, rows in self.split.parts(evidence, name == self._shown):
                found[name, where] = self._sums(name, evidence, where, rows, index)
            if name == self._shown:
                scored = evidence.candidate
                cells = sum(each[0].size for each in vars(scored).values() if isinstance(each, np.ndarray))
                most = min(_PLOTTED_ROWS, _PLOTTED_CELLS // cells + 1)
                found["sample"] = Lowest.of(most, random_keys(len(scored), index), *_models(evidence))
                found["outcomes"] = scored.task.outcomes(scored)
        return found

    def _sums(self, name: str, evidence: Evidence, where: Where, rows: np.ndarray | slice, index: int) -> Pair:
        models = [each.take(rows) for each in _models(evidence)]
        task, metric = models[0].task, self.split.rules.metric
        if name == TRIVIAL:
            metrics = [gate.trivial_metric(task, each, models[0].extra) for each in (metric, task.loss_metric)]
        else:
            metrics = [metric, task.loss_metric] if where or name == BEST else self.names
        if evidence.blocks is None:
            groups = groups_of_rows(len(models[0]), index)
        else:
            groups = groups_of_blocks(evidence.blocks[rows], self.blocks)
        return Pair.of(models, [self.bins.get((each, where)) for each in (OWN, name)], groups, set(metrics))

    def settled(self, found: dict[Any, Any]) -> Judged:
        split, sample = self.split, found["sample"]
        rivals = {name: replace(each, pair=found.get((name, None))) for name, each in self.rivals.items()}
        # In an order that does not depend on how the pieces were merged.
        candidate, baseline, *_ = *(each.take(np.argsort(sample.keys)) for each in sample.columns), None
        figures = gate.Figures(
            names=self.names,
            own=found[OWN, None],
            baseline=rivals[BASELINE],
            best=rivals.get(BEST),
            trivial=found[TRIVIAL, None],
            trivial_name=candidate.task.trivial(candidate)[0],
            slices=[
                (column, value, found[key])
                for column, slicing in split.slicings.items()
                for value in slicing.values
                if (key := (self._shown, (column, value))) in found
            ],
            notes=split.notes,
            slice_notes=[each.note for each in split.slicings.values() if each.note],
        )
        curves = candidate.task.plots(candidate, baseline, Counter(found["outcomes"]))
        return Judged(gate.judge(figures, split.rules), curves, split.sample, self.baseline_takes_all)


def _rivals(evidence: Evidence) -> dict[str, Evidence]:
    return {BASELINE: evidence} | ({BEST: evidence.against_best} if evidence.against_best else {})


def _fair_sets(evidence: Evidence) -> tuple[dict[str, Evidence], dict[str, np.ndarray]]:
    """The sets that have rows in this piece, and the `FairRows.counts` behind each."""
    fair = {name: FairRows.of(each) for name, each in _rivals(evidence).items()}
    own = replace(fair[BASELINE].own, baseline=None)
    sets = {OWN: own, TRIVIAL: replace(own, baseline=own.candidate.task.trivial(own.candidate)[1])}
    sets |= {name: each.shared for name, each in fair.items()}
    counts = {OWN: fair[BASELINE].counts[:2]} | {name: each.counts for name, each in fair.items()}
    return {name: each for name, each in sets.items() if len(each.candidate)}, counts


def _rival(found: dict[str, Any], counts: np.ndarray) -> gate.Rival:
    version, why_absent = found["absent"].value
    if not found["scored"]:
        return gate.Rival(version, why_absent, FairRows.account(counts[:2].tolist())[1])
    why_not, notes = FairRows.account(counts.tolist(), version, found["refusal"].value if found["refusal"] else "")
    return gate.Rival(version, not_compared_reason(version, why_not) if why_not else "", notes)


def _models(evidence: Evidence) -> list[Scored]:
    return [evidence.candidate] if evidence.baseline is None else [evidence.candidate, evidence.baseline]
