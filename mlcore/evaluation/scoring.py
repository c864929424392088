"""Scores an exported model on tables of examples."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import NAIVE, SCALE, TARGET
from mlcore.data.ingest.pieces import flat_values
from mlcore.errors import DataError
from mlcore.records.model import ModelSpec
from mlcore.tasks import task_of
from mlcore.tasks.scored import Scored, UserMetric

_PROBABILITIES_AT_ONCE = 4_000_000


class Scorable(Protocol):
    """What scoring needs of a loaded model."""

    @property
    def spec(self) -> ModelSpec: ...

    def outputs(self, table: pa.Table) -> np.ndarray: ...

    def predict(self, table: pa.Table) -> dict[str, np.ndarray]: ...


def score(
    model: Scorable,
    tables: Iterable[pa.Table],
    weight: str | None = None,
    extra: Mapping[str, UserMetric] | None = None,
) -> Scored:
    """The model's outputs on all the tables, ready for `compute_metrics`. `weight` names the column of row weights."""
    return join_parts([score_table(model, table, weight, extra) for table in tables if table.num_rows])


def score_table(
    model: Scorable, table: pa.Table, weight: str | None = None, extra: Mapping[str, UserMetric] | None = None
) -> Scored:
    """Like `score`, for one table that has rows."""
    label, task = model.spec.label, task_of(model.spec.label)
    size = max(_PROBABILITIES_AT_ONCE // max(len(label.classes), 1), 1)
    parts = [
        Scored(
            label=label,
            targets=task.targets(rows[TARGET]),
            **_outputs(model, rows),
            weights=None if weight is None else rows[weight].fill_null(1.0).to_numpy(),
            threshold=model.spec.threshold,
            naive=task.targets(rows[NAIVE]) if NAIVE in rows.column_names else None,
            scales=flat_values(rows[SCALE]).to_numpy().reshape(len(rows), -1) if SCALE in rows.column_names else None,
            extra=extra or {},
        ).condensed()
        for rows in (table.slice(start, size) for start in range(0, table.num_rows, size))
    ]
    return Scored.joined(parts)


def _outputs(model: Scorable, rows: pa.Table) -> dict[str, Any]:
    if not model.spec.label.quantiles:
        return {"outputs": model.outputs(rows)}
    named = model.predict(rows)
    return {"outputs": named["prediction"], "quantiles": named["quantiles"]}


def join_parts(parts: list[Scored]) -> Scored:
    if not parts:
        raise no_rows()
    return Scored.joined(parts)


def no_rows() -> DataError:
    return DataError("There are no labelled rows to score the model on. Check the data, or enlarge the test split.")
