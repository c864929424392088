"""The second pass: the ranges into which scores are counted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlcore.evaluation import gate
from mlcore.evaluation.distributed.split import OWN, Rows, Split, lots_of, models_of, sets_of
from mlcore.evaluation.distributed.summing import Summing
from mlcore.evaluation.evidence import Evidence
from mlcore.evaluation.judging import Judged
from mlcore.evaluation.scored import Scored
from mlcore.evaluation.sums import Lowest, ScoreBins
from mlcore.records.evaluation import Curves

_SCORES_A_CLASS = 2048
# There may be hundreds of slices, and each has its own histograms.
_SCORES_A_CLASS_IN_A_SLICE = 512


@dataclass(frozen=True)
class Survey:
    split: Split

    def measure(self, index: int) -> dict[str, Any] | None:
        split = self.split
        if split.broken or not (piece := split.read(index)):
            return None
        own, shared = piece
        sets = sets_of(own, shared)
        found: dict[str, Any] = {
            "own": len(own.candidate),
            "counts": {place: each.counts for place, each in shared.items()},
            "samples": {
                name: Lowest.of(split.sample_rows, lots_of(each), each.ids, *models_of(each))
                for name, each in sets.items()
                if name in (OWN, 0)
            },
        }
        if split.label.task == "binary":
            found["scores"] = dict(self._score_samples(sets))
        return found

    def _score_samples(self, sets: dict[Rows, Evidence]) -> Iterator[tuple[Any, Lowest]]:
        """Of each class, for each model, in all rows and in each slice."""
        for name, evidence in sets.items():
            scored, lots = models_of(evidence)[-1], lots_of(evidence)
            everywhere = (None, np.arange(len(scored)))
            for where, rows in (everywhere, *(self.split.slices(evidence) if name in (OWN, 0) else ())):
                most = _SCORES_A_CLASS_IN_A_SLICE if where else _SCORES_A_CLASS
                for side in (0, 1):
                    chosen = rows[scored.targets[rows] == side]
                    yield (name, where, side), Lowest.of(most, lots[chosen], scored.outputs[chosen, 1])

    def settled(self, found: dict[str, Any] | None) -> "Summing | _Refusal":
        split, request = self.split, self.split.request
        version = request.earlier[0].version if request.earlier else None
        seen = split.rows - found["own"] if found else 0
        refusal = gate.refuse(
            split.rows, split.broken, seen, split.names, version, request.metric[0], request.skip_gate
        )
        if refusal:
            return _Refusal(Judged(refusal, Curves(), split.sample, False))
        assert found
        sample: Scored = found["samples"][OWN].columns[1]
        scores = found.get("scores", {})
        bins = {
            (name, where): ScoreBins.of([scores[name, where, side].columns[0] for side in (0, 1)])
            for name, where, side in scores
            if side
        }
        centre = None if sample.classifies else sample.label_means().tolist()
        kept = {name: found[name] for name in ("own", "counts", "samples")}
        return Summing(split, bins, centre, **kept)


@dataclass(frozen=True)
class _Refusal:
    judged: Judged

    def measure(self, index: int) -> None:
        return None

    def settled(self, found: None) -> Judged:
        return self.judged
