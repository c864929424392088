"""The first pass: every model scores each piece."""

import pickle
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from mlcore.evaluation.contenders import Contender, Contest
from mlcore.evaluation.distributed.split import Scores, Split, lots_of
from mlcore.evaluation.distributed.survey import Survey
from mlcore.evaluation.importance import Sample
from mlcore.evaluation.judging import Request
from mlcore.evaluation.metrics import metric_names
from mlcore.evaluation.new_classes import new_class_notes
from mlcore.evaluation.scoring import no_rows
from mlcore.evaluation.seen_rows import BASES
from mlcore.evaluation.slices import ValueCounts
from mlcore.evaluation.sums import Lowest
from mlcore.storage import Location

_SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 2_000_000


@dataclass(frozen=True)
class Scoring:
    request: Request
    folder: Location

    @cached_property
    def _contenders(self) -> list[Contender]:
        """A worker loads each model once."""
        every = (self.request.candidate, *self.request.earlier)
        return [replace(each, load=each.load and cache(each.load)) for each in every]

    def measure(self, index: int) -> dict[str, Any] | None:
        table, file = self.request.pieces[index](), self.folder / f"scores-{index}"
        if not table.num_rows:
            file.write_bytes(pickle.dumps(None))
            return None
        every = [replace(each, seen=each.seen.anew()) for each in self._contenders]
        contest = Contest(every[0], every[1:], self.request.config, {}, self.request.skip_gate)
        contest.add(table)
        alone = replace(contest.evidence(), ids=(index << 32) + np.arange(table.num_rows))
        rivals = [rival.joined_with(alone) for rival in contest.rivals]
        seen = [{basis: each.seen.mask(basis) for basis in BASES} for each in every]
        file.write_bytes(pickle.dumps(Scores(alone, rivals, seen)))
        sample = Sample(seed=index)
        sample.add(table)
        return {
            "first": Lowest.of(1, np.array([index]), alone.candidate),
            "rows": table.num_rows,
            "broken": int(np.count_nonzero(~alone.candidate.finite)),
            "classes": contest.classes,
            "clues": tuple(each.seen.clues() for each in every),
            "faults": tuple(_First.of(index, rival.fault) for rival in contest.rivals),
            "refusals": tuple(_First.of(index, rival.why_refused) for rival in contest.rivals),
            "values": {name: ValueCounts.of(column, lots_of(alone)) for name, column in alone.slice_columns.items()},
            "sample": sample,
        }

    def settled(self, found: dict[str, Any] | None) -> "Survey":
        if found is None:
            raise no_rows()
        request, first = self.request, found["first"].columns[0]
        every = (request.candidate, *request.earlier)
        slicings = {name: counts.slicing(name) for name, counts in found["values"].items()}
        cells = sum(each.size for each in vars(first).values() if isinstance(each, np.ndarray))
        split = Split(
            request=request,
            folder=self.folder,
            label=first.label,
            names=metric_names(first),
            rows=found["rows"],
            broken=found["broken"],
            sample_rows=min(_SAMPLE_ROWS, _SAMPLE_CELLS // cells + 1),
            bases=[each.seen.basis(clues) for each, clues in zip(every, found["clues"], strict=True)],
            faults=[each and each.text for each in found["faults"]],
            refusals=[each.text if each else "" for each in found["refusals"]],
            slicings=slicings,
            notes=new_class_notes(found["classes"], first.label),
            sample=found["sample"],
            baseline_takes_all=bool(request.earlier) and not found["refusals"][0],
        )
        return Survey(split)


@dataclass(frozen=True, order=True)
class _First:
    """A text from the earliest piece that has one."""

    piece: int
    text: str

    @classmethod
    def of(cls, piece: int, text: str | None) -> "_First | None":
        return cls(piece, text) if text else None

    def __add__(self, other: "_First") -> "_First":
        return min(self, other)
