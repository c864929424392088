"""Reduces a day's scored rows to the figures that are kept."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mlcore.evaluation.evidence import Evidence
from mlcore.evaluation.metrics import metric_names
from mlcore.evaluation.slices import ValueCounts
from mlcore.evaluation.sums import Pair
from mlcore.records.evaluation import Comparison
from mlcore.records.monitoring import SliceScore

_ONE_SIDED = 0.975
_QUANTILES = np.linspace(0, 1, 51)
_FEWEST_ROWS = 20
_SLICES = 20


def labelled_figures(evidence: Evidence, metric: str) -> dict[str, Any]:
    """The fields of a `MonitoredDay` that need labels."""
    unseen = np.flatnonzero(evidence.unseen)
    scored = evidence.candidate.take(unseen)
    names = metric_names(scored)
    found = _measured(evidence, unseen, names)
    return {
        "metrics": {name: each.candidate for name, each in found.items()},
        "margins": {name: each.candidate_margin for name, each in found.items() if each.candidate_margin is not None},
        "slices": list(_slices(evidence, metric)) if metric in names else [],
        **(scored.task.reliability(scored) if scored.finite.all() else {}),
    }


def prediction_quantiles(outputs: np.ndarray) -> list[float]:
    """`outputs` has one number for each row, as `Task.summary` gives."""
    finite = outputs[np.isfinite(outputs)]
    return np.quantile(finite, _QUANTILES, method="lower").tolist() if len(finite) else []


def _measured(evidence: Evidence, rows: np.ndarray, names: Sequence[str]) -> dict[str, Comparison]:
    blocks = None if evidence.blocks is None else evidence.blocks[rows]
    pair = Pair.of_rows([evidence.candidate.take(rows)], names, blocks)
    return {name: pair.compare(name, None, _ONE_SIDED) for name in names}


def _slices(evidence: Evidence, metric: str) -> Iterator[SliceScore]:
    unseen = evidence.unseen
    for name, column in evidence.slice_columns.items():
        slices = {
            value: rows[unseen[rows]] for value, rows in ValueCounts.of(column).slicing(name).rows_in(column).items()
        }
        for value, rows in sorted(slices.items(), key=lambda each: -len(each[1]))[:_SLICES]:
            # The name of a slice of a few rows would come close to keeping those rows.
            if len(rows) >= _FEWEST_ROWS:
                found = _measured(evidence, rows, [metric])[metric]
                yield SliceScore(
                    column=name, value=value, rows=len(rows), score=found.candidate, margin=found.candidate_margin
                )
