"""Takes a test split to a verdict in this process. `distributed` does the same on Beam."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.evaluation.contenders import Contender, gather
from mlcore.evaluation.curves import curves_of
from mlcore.evaluation.evidence import fair_rows
from mlcore.evaluation.gate import decide
from mlcore.evaluation.importance import Sample
from mlcore.evaluation.metric_names import Direction
from mlcore.evaluation.recorded import Recorded
from mlcore.evaluation.scored import UserMetric
from mlcore.records.evaluation import Curves, Evaluation


@dataclass(frozen=True)
class Request:
    pieces: Sequence[Callable[[], pa.Table]]
    candidate: Contender
    earlier: Sequence[Contender]
    """The baseline, if there is one, and then the best recent version."""
    config: Pipeline
    metric: tuple[str, Direction]
    skip_gate: bool
    recorded: Recorded | None = None
    """Of the baseline."""


@dataclass(frozen=True)
class Judged:
    evaluation: Evaluation
    curves: Curves
    sample: Sample
    """Of the test examples."""
    baseline_takes_all: bool


def judge_here(request: Request, extra: Mapping[str, UserMetric]) -> Judged:
    config, sample = request.config, Sample()
    tables = sample.passing(table for read in request.pieces if (table := read()).num_rows)
    evidence = gather(tables, request.candidate, request.earlier, config, extra, request.skip_gate)
    evaluation = decide(evidence, config.gate, *request.metric, request.skip_gate, request.recorded)
    _, shared, _ = fair_rows(evidence)
    curves = curves_of(shared.candidate, shared.baseline) if evaluation.rows else Curves()
    return Judged(evaluation, curves, sample, evidence.refused is not None and not evidence.refused.any())
