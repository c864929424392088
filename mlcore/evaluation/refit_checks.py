"""Whether a refitted model may be served in place of the held-out one that the gate judges.

It has trained on the test rows, so they cannot show that it is good. They can show that it is broken.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from mlcore.config.gate import Gate
from mlcore.data.columns.declared import BLOCK
from mlcore.evaluation import checks
from mlcore.evaluation.evidence import Evidence, FairRows
from mlcore.evaluation.importance import Sample
from mlcore.evaluation.metric_names import direction_of
from mlcore.evaluation.metrics import metric_value
from mlcore.evaluation.scoring import Model, score
from mlcore.evaluation.sums import Pair
from mlcore.evaluation.wording import against, figure
from mlcore.tasks.scored import Scored

_SAMPLE_ROWS = 20_000
_MOST_PROBABILITY_CHANGE = 0.2
# Two sound models whose errors are independent lie 1.4 times their error apart.
_MOST_ERRORS_APART = 2


def refit_fault(
    refitted: Model, held_out: Model, training: Iterable[pa.Table], test: Iterable[pa.Table], weight: str | None
) -> str | None:
    """Why the refitted model may not be served, if so. Both models score a random sample of each whole split."""
    trained_on, unseen = _sample(training), _sample(test)
    on_training = score(refitted, [trained_on], weight), score(held_out, [trained_on], weight)
    blocks = unseen[BLOCK].to_numpy() if BLOCK in unseen.column_names else None
    on_test = Evidence(score(refitted, [unseen], weight), score(held_out, [unseen], weight), blocks=blocks)
    return fault_in_scores(on_training, on_test)


def _sample(tables: Iterable[pa.Table]) -> pa.Table:
    sample = Sample(_SAMPLE_ROWS)
    for table in tables:
        sample.add(table)
    return sample.table.combine_chunks()


def fault_in_scores(on_training: tuple[Scored, Scored], on_test: Evidence) -> str | None:
    """Each has the refitted model's scores first, or as the candidate, and then the held-out one's."""
    if not (on_training[0].finite.all() and on_test.candidate.finite.all()):
        return "Its output is not finite."
    assert on_test.baseline
    if not (on_training[1].finite.all() and on_test.baseline.finite.all()):
        return "The held-out model's output is not finite."
    test, gate = FairRows.of(on_test).shared, Gate()
    assert test.baseline
    task = test.candidate.task
    metric = task.main_metric if direction_of(task.main_metric) == "min" else task.loss_metric
    pair = Pair.of_rows([test.candidate, test.baseline], [metric], test.blocks)
    comparison = pair.compare(metric, "min", gate.confidence)
    if comparison.is_worse(by=checks.tolerance(comparison, gate)):
        return f"It is worse than the held-out model on the test rows: {against(comparison)}."
    return _disagreement(*on_training, test.baseline)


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
