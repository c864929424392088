"""Takes a test split to a verdict, piece by piece, in this process or on Beam's workers.

Which rows count depends on the whole split, so there are three passes. The first, which is here, scores each piece and
keeps the scores. The other two are in `summing.py`. Each pass measures every piece and merges what it finds.
"""

import functools
import pickle
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.evaluation.contenders import Contender, Contest
from mlcore.evaluation.evidence import Evidence
from mlcore.evaluation.gate import Rules
from mlcore.evaluation.importance import Sample
from mlcore.evaluation.merging import First, merged
from mlcore.evaluation.scoring import no_rows
from mlcore.evaluation.seen_rows import BASES, Basis
from mlcore.evaluation.slices import ValueCounts
from mlcore.evaluation.summing import Judged, ScoredSplit, Survey
from mlcore.records.evaluation import Evaluation
from mlcore.storage import Location
from mlcore.tasks.scored import UserMetric

Scores = tuple[Evidence, list[dict[Basis, np.ndarray]]]
"""Of one piece, with the rows that each contender has trained on by each basis. The whole split shows which holds."""


@dataclass(frozen=True)
class Request:
    pieces: Sequence[Callable[[], pa.Table]]
    candidate: Contender
    earlier: Sequence[Contender]
    """The baseline, if there is one, and then the best recent version."""
    config: Pipeline
    rules: Rules
    extra: Mapping[str, UserMetric] = field(default_factory=dict)


def judge_here(request: Request) -> Judged:
    return _in_turn(_Scoring(request, {}), 3, len(request.pieces))


def judge_on_beam(request: Request, folder: Location) -> Judged:
    """No worker holds more than one piece. `folder` is for the scores, and is removed at the end."""
    from mlcore.data.beam import run_passes

    first = _Scoring(request, _StoredScores(folder))
    return cast(Judged, run_passes(first, 3, len(request.pieces), merged, request.config.beam.args, folder))


def decide(evidence: Evidence, rules: Rules) -> Evaluation:
    """The verdict on rows that have been scored already."""
    slicings = {name: ValueCounts.of(column).slicing(name) for name, column in evidence.slice_columns.items()}
    return _in_turn(Survey(ScoredSplit(lambda _: evidence, rules, slicings, evidence.notes)), 2, 1).evaluation


def _in_turn(step: Any, passes: int, pieces: int) -> Judged:
    for _ in range(passes):
        step = step.settled(functools.reduce(merged, map(step.measure, range(pieces)), None))
    return cast(Judged, step)


@dataclass(frozen=True)
class _StoredScores:
    folder: Location

    def __setitem__(self, index: int, scores: Scores | None) -> None:
        (self.folder / f"scores-{index}").write_bytes(pickle.dumps(scores))

    def __getitem__(self, index: int) -> Scores | None:
        try:
            return cast(Scores | None, pickle.loads((self.folder / f"scores-{index}").read_bytes()))
        except FileNotFoundError as error:
            raise OSError(f"{error}. Check that Beam's workers share that folder") from None


_Store = dict[int, Scores | None] | _StoredScores


@dataclass(frozen=True)
class _Scoring:
    request: Request
    store: _Store

    @functools.cached_property
    def _contenders(self) -> list[Contender]:
        """A worker loads each model once."""
        every = (self.request.candidate, *self.request.earlier)
        return [replace(each, load=each.load and functools.cache(each.load)) for each in every]

    def measure(self, index: int) -> dict[str, Any] | None:
        request, table = self.request, self.request.pieces[index]()
        if not table.num_rows:
            self.store[index] = None
            return None
        every = [replace(each, seen=each.seen.anew()) for each in self._contenders]
        contest = Contest(every[0], every[1:], request.config, request.extra, request.rules.skip)
        contest.add(table)
        evidence = contest.evidence()
        self.store[index] = evidence, [{basis: each.seen.mask(basis) for basis in BASES} for each in every]
        sample = Sample(seed=index)
        sample.add(table)
        return {
            "task": First(index, evidence.candidate.task),
            "classes": contest.classes,
            "clues": tuple(each.seen.clues() for each in every),
            "values": {name: ValueCounts.of(column, index) for name, column in evidence.slice_columns.items()},
            "sample": sample,
        }

    def settled(self, found: dict[str, Any] | None) -> Survey:
        if found is None:
            raise no_rows()
        every = (self.request.candidate, *self.request.earlier)
        bases = [each.seen.basis(clues) for each, clues in zip(every, found["clues"], strict=True)]
        slicings = {name: counts.slicing(name) for name, counts in found["values"].items()}
        notes = found["task"].value.new_label_notes(Counter(found["classes"]))
        read = functools.partial(_read, self.store, bases)
        return Survey(ScoredSplit(read, self.request.rules, slicings, notes, found["sample"]))


def _read(store: _Store, bases: list[Basis], index: int) -> Evidence | None:
    if (scores := store[index]) is None:
        return None
    evidence, seen = scores
    return evidence.with_seen([masks[basis] for masks, basis in zip(seen, bases, strict=True)])
