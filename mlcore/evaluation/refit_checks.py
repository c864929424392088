"""Whether a refitted model may be served in place of the held-out one that the gate judges.

It has trained on the test rows, so they cannot show that it is good. They can show that it is broken.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from mlcore.config.gate import Gate
from mlcore.data.columns.declared import BLOCK
from mlcore.evaluation import checks
from mlcore.evaluation.evidence import EarlierScores, Evidence
from mlcore.evaluation.gate import Rules
from mlcore.evaluation.importance import Sample
from mlcore.evaluation.judging import decide
from mlcore.evaluation.metric_names import direction_of
from mlcore.evaluation.metrics import metric_value
from mlcore.evaluation.scoring import Scorable, score
from mlcore.evaluation.wording import against, figure
from mlcore.tasks.scored import Scored

_TRAINING_ROWS, _TEST_ROWS = 2000, 10_000
_MOST_PROBABILITY_CHANGE = 0.2
# Two sound models whose errors are independent lie 1.4 times their error apart.
_MOST_ERRORS_APART = 2


def refit_fault(
    refitted: Scorable, held_out: Scorable, training: Iterable[pa.Table], test: Iterable[pa.Table], weight: str | None
) -> str | None:
    """Why the refitted model may not be served, if so. Both models score a random sample of each whole split."""
    samples = Sample.of(training, _TRAINING_ROWS), Sample.of(test, _TEST_ROWS)
    trained_on, unseen = (each.table.combine_chunks() for each in samples)
    on_training, on_test = (
        [score(each, [rows], weight) for each in (refitted, held_out)] for rows in (trained_on, unseen)
    )
    return fault_in_scores(on_training, on_test, unseen[BLOCK].to_numpy() if BLOCK in unseen.column_names else None)


def fault_in_scores(
    on_training: Sequence[Scored], on_test: Sequence[Scored], blocks: np.ndarray | None = None
) -> str | None:
    """Each has the refitted model's scores, and then the held-out one's."""
    for whose, *scores in zip(("Its", "The held-out model's"), on_training, on_test, strict=True):
        if not all(each.finite.all() for each in scores):
            return f"{whose} output is not finite."
    (refitted, held_out), task = on_test, on_test[0].task
    metric = task.main_metric if direction_of(task.main_metric) == "min" else task.loss_metric
    evidence = Evidence(refitted, [EarlierScores(0, held_out)], blocks=blocks)
    comparison = decide(evidence, Rules(Gate(), metric, "min")).comparisons[0]
    if comparison.is_worse(by=checks.tolerance(comparison, Gate())):
        return f"It is worse than the held-out model on the test rows: {against(comparison)}."
    return _disagreement(on_training[0], on_training[1], held_out)


def _disagreement(refitted: Scored, held_out: Scored, held_out_on_test: Scored) -> str | None:
    """On rows that both have trained on. On the others they should differ."""
    if refitted.task.classifies:
        change = float(np.abs(refitted.likelihood - held_out.likelihood).mean())
        is_great, what = change > _MOST_PROBABILITY_CHANGE, "probabilities"
    elif refitted.task.estimates_values:
        change = float(np.sqrt(np.mean(np.square(refitted.outputs - held_out.outputs, dtype=np.float64))))
        error = max(metric_value(each, "rmse") or 0 for each in (held_out, held_out_on_test))
        is_great, what = change > _MOST_ERRORS_APART * error, "predictions"
    else:
        return None
    if is_great:
        return f"It disagrees with the held-out model: their {what} for training rows lie {figure(change)} apart."
    return None
