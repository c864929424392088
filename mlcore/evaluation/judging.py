"""Takes a test split to a verdict, piece by piece, in this process or on Beam's workers.

Which rows count depends on the whole split, so there are three passes. The first, which is here, scores each piece and
keeps the scores. The other two are in `summing.py`. Each pass measures every piece and merges what it finds.
"""

import functools
import pickle
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns.declared import prefix_of_version
from mlcore.data.ingest.pieces import unprefixed
from mlcore.evaluation.evidence import Evidence
from mlcore.evaluation.gate import Rules
from mlcore.evaluation.importance import Sample
from mlcore.evaluation.merging import merged
from mlcore.evaluation.piece_scores import ComparedModel, score_candidate, score_earlier
from mlcore.evaluation.scoring import no_rows
from mlcore.evaluation.seen_rows import SeenBy
from mlcore.evaluation.slices import ValueCounts
from mlcore.evaluation.summing import Judged, ScoredSplit, Survey
from mlcore.records.evaluation import Evaluation
from mlcore.storage import Location, locate
from mlcore.tasks.scored import UserMetric

Scores = tuple[Evidence, Sequence[dict[SeenBy, np.ndarray]]]
"""Of one piece, with each model's seen rows by each way of telling them. The whole split shows which way holds."""


@dataclass(frozen=True)
class Request:
    pieces: Sequence[Callable[[], pa.Table]]
    candidate: ComparedModel
    earlier: Sequence[ComparedModel]
    """The baseline, if there is one, and then the best recent version."""
    config: Pipeline
    rules: Rules
    extra: Mapping[str, UserMetric] = field(default_factory=dict)


def judge_here(request: Request) -> Judged:
    """The scores wait on disk, except with the user's metrics, which cannot be pickled and need all rows at once."""
    with tempfile.TemporaryDirectory(prefix="mlcore-") as folder:
        store: _Store = {} if request.extra else _StoredScores(locate(folder))
        return _in_turn(_Scoring(request, store), 3, len(request.pieces))


def judge_on_beam(request: Request, folder: Location) -> Judged:
    """No worker holds more than one piece. `folder` is for the scores, and is removed at the end."""
    from mlcore.data.beam import run_passes

    first = _Scoring(request, _StoredScores(folder))
    try:
        return cast(Judged, run_passes(first, 3, len(request.pieces), merged, request.config.beam.args, folder))
    finally:
        folder.delete()


def decide(evidence: Evidence, rules: Rules) -> Evaluation:
    """The verdict on rows that have been scored already."""
    slicings = {name: ValueCounts.of(column).slicing(name) for name, column in evidence.slice_columns.items()}
    return _in_turn(Survey(ScoredSplit(lambda _: evidence, rules, slicings)), 2, 1).evaluation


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
    def _models(self) -> list[ComparedModel]:
        """A worker loads each model once."""
        every = (self.request.candidate, *self.request.earlier)
        return [replace(each, load=each.load and functools.cache(each.load)) for each in every]

    def measure(self, index: int) -> dict[str, Any] | None:
        request, table = self.request, self.request.pieces[index]()
        if not table.num_rows:
            self.store[index] = None
            return None
        views = [(each, unprefixed(table, prefix_of_version(each.version))) for each in self._models]
        assert self._models[0].load
        evidence = score_candidate(self._models[0].load(), [table], request.config, request.extra)
        weight, skip = request.config.weight, request.rules.skip
        earlier = [score_earlier(each, rows, evidence.candidate, weight, skip) for each, rows in views[1:]]
        masks, unseen = zip(*(each.seen.matches(rows) for each, rows in views), strict=True)
        self.store[index] = replace(evidence, earlier=earlier), masks
        values = {name: ValueCounts.of(column, index) for name, column in evidence.slice_columns.items()}
        return {"unseen": unseen, "values": values, "sample": Sample.of([table], first_piece=index)}

    def settled(self, found: dict[str, Any] | None) -> Survey:
        if found is None:
            raise no_rows()
        every = (self.request.candidate, *self.request.earlier)
        seen_by = [each.seen.seen_by(sample) for each, sample in zip(every, found["unseen"], strict=True)]
        slicings = {name: counts.slicing(name) for name, counts in found["values"].items()}
        read = functools.partial(_read, self.store, seen_by)
        return Survey(ScoredSplit(read, self.request.rules, slicings, found["sample"]))


def _read(store: _Store, seen_by: list[SeenBy], index: int) -> Evidence | None:
    if (scores := store[index]) is None:
        return None
    evidence, masks = scores
    ours, *theirs = (each[way] for each, way in zip(masks, seen_by, strict=True))
    earlier = [replace(each, seen=seen) for each, seen in zip(evidence.earlier, theirs, strict=True)]
    return replace(evidence, seen=ours, earlier=earlier)
