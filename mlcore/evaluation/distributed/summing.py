"""The third pass: the metrics' sums, and the verdict on them."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlcore.evaluation import gate
from mlcore.evaluation.bootstrap import MAX_GROUPS, Bootstrap
from mlcore.evaluation.curves import confusion_of, curves_of, outcomes_of
from mlcore.evaluation.distributed.split import OWN, TRIVIAL, Rows, Split, Where, lots_of, models_of, sets_of
from mlcore.evaluation.evidence import NO_BASELINE, Evidence, FairRows, not_compared_reason
from mlcore.evaluation.judging import Judged
from mlcore.evaluation.scored import Scored
from mlcore.evaluation.sums import Lowest, ScoreBins, SummedPair

_GROUPS_IN_A_SLICE = 100


@dataclass(frozen=True)
class Summing:
    split: Split
    bins: dict[tuple[Rows, Where], ScoreBins]
    centre: list[float] | None
    own: int
    counts: dict[int, np.ndarray]
    samples: dict[Rows, Lowest]

    @property
    def _shown(self) -> Rows:
        """The rows of the slices and the curves."""
        return 0 if 0 in self.samples else OWN

    def measure(self, index: int) -> dict[Any, Any] | None:
        if not (piece := self.split.read(index)):
            return None
        found: dict[Any, Any] = {}
        for name, evidence in sets_of(*piece).items():
            found[name, None] = self._sums(name, evidence, None, np.arange(len(evidence.candidate)))
            if name == self._shown:
                for where, rows in self.split.slices(evidence):
                    found[name, where] = self._sums(name, evidence, where, rows)
                if evidence.candidate.classifies:
                    found["outcomes"] = outcomes_of(evidence.candidate)
        return found

    def _sums(self, name: Rows, evidence: Evidence, where: Where, rows: np.ndarray) -> SummedPair:
        size = _GROUPS_IN_A_SLICE if where else MAX_GROUPS
        units = lots_of(evidence)[rows] if evidence.blocks is None else pd.util.hash_array(evidence.blocks[rows])
        metrics = [self.split.request.metric[0], gate.stand_in(self.split.label)] if where else self.split.names
        models = [
            (replace(scored.take(rows), centre=self.centre), self.bins.get((model, where)))
            for scored, model in zip(models_of(evidence), (OWN, name), strict=False)
        ]
        return SummedPair.of(models, Bootstrap((units % np.uint64(size)).astype(np.intp), size), metrics)

    def settled(self, found: dict[Any, Any]) -> Judged:
        split, request = self.split, self.split.request
        rivals = [self._rival(place, found) for place in range(len(request.earlier))]
        shared = rivals[0] if rivals else gate.Rival(None, found[OWN, None], NO_BASELINE, self._account(None)[1])
        slices = [
            (name, value, found[self._shown, (name, value)])
            for name, slicing in split.slicings.items()
            for value in slicing.values
            if (self._shown, (name, value)) in found
        ]
        sample = self._sample()
        figures = gate.Figures(
            own=found[OWN, None],
            baseline=shared,
            best=rivals[1] if rivals[1:] else None,
            trivial=gate.Trivial(gate.trivial_predictor(sample[0])[0], found[TRIVIAL, None]),
            slices=slices,
            notes=split.notes,
            slice_notes=[each.note for each in split.slicings.values() if each.note],
        )
        evaluation = gate.judge(figures, request.config.gate, *request.metric, request.skip_gate, request.recorded)
        curves = curves_of(sample[0], sample[1] if sample[1:] else None)
        if "outcomes" in found:
            curves = curves.model_copy(update={"confusion": confusion_of(split.label, Counter(found["outcomes"]))})
        return Judged(evaluation, curves, split.sample, split.baseline_takes_all)

    def _rival(self, place: int, found: dict[Any, Any]) -> gate.Rival:
        version, (why_not, notes) = self.split.request.earlier[place].version, self._account(place)
        if why_not:
            return gate.Rival(version, found[OWN, None], not_compared_reason(version, why_not), notes)
        return gate.Rival(version, found[place, None], "", notes)

    def _account(self, place: int | None) -> tuple[str | None, list[str]]:
        split = self.split
        if place is None or split.faults[place]:
            return None if place is None else split.faults[place], FairRows.account([split.rows, self.own])[1]
        return FairRows.account(
            self.counts[place].tolist(), split.request.earlier[place].version, split.refusals[place]
        )

    def _sample(self) -> list[Scored]:
        ids, *models = self.samples[self._shown].columns
        rows = np.argsort(ids)
        return [each.take(rows) for each in models]
