"""Scores the candidate and earlier versions on the same test rows."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns.declared import BLOCK, SLICE, TARGET
from mlcore.data.ingest.pieces import flat_values
from mlcore.errors import DataError, MlcoreError
from mlcore.evaluation.evidence import EarlierScores, Evidence
from mlcore.evaluation.scoring import Scorable, join_parts, score_table
from mlcore.evaluation.seen_rows import SeenRows
from mlcore.records.model import ModelSpec
from mlcore.tasks.scored import Scored, UserMetric

logger = logging.getLogger(__name__)

_MOST_REFUSALS = 2000
"""For one table. After that many, a stretch of rows that the baseline refuses is left out whole."""
_WINDOWS_AT_ONCE = 4096


@dataclass(frozen=True)
class ComparedModel:
    load: Callable[[], Scorable] | None
    """None if it cannot be scored."""
    seen: SeenRows
    version: int = 0
    """The candidate has none yet."""
    why_not: str = "its files are gone"


def score_candidate(
    model: Scorable, tables: Iterable[pa.Table], config: Pipeline, extra: Mapping[str, UserMetric]
) -> Evidence:
    """With the columns that slices and intervals need. No table may be empty."""
    sources = {name: SLICE + name if model.spec.windowing else name for name in config.gate.slices} | {BLOCK: BLOCK}
    parts, kept, classes = [], [], Counter[str]()
    for table in tables:
        scored = score_table(model, table, config.weight, extra)
        parts.append(replace(scored, statistical=statistical_baseline(table, model.spec)))
        kept.append(pa.table({name: table[source] for name, source in sources.items() if source in table.column_names}))
        classes.update(scored.task.label_counts(table[TARGET]))
    candidate, joined = join_parts(parts), pa.concat_tables(kept)
    columns = dict(zip(joined.column_names, joined.columns, strict=True))
    blocks = columns.pop(BLOCK).to_numpy() if BLOCK in columns else None
    return Evidence(candidate, blocks=blocks, slice_columns=columns, classes=classes)


def score_earlier(
    earlier: ComparedModel, table: pa.Table, candidate: Scored, weight: str | None, skip_gate: bool
) -> EarlierScores:
    """An unforeseen error fails the stage. It may be transient, and going on could let a worse model through."""
    if earlier.load is None:
        return EarlierScores(earlier.version, None, earlier.why_not)
    try:
        parts, refused, refusal = _score_stretches(earlier.load(), table, weight, candidate.extra)
    except Exception as error:
        cause = f"{type(error).__name__}: {_first_sentence(error)}"
        if not skip_gate:
            raise MlcoreError(
                f"The model cannot be compared with version {earlier.version}, which failed with {cause}. Run the "
                "stage again. If that version is damaged for good, restore its files or use --skip-gate."
            ) from error
        logger.debug("Version %s failed.", earlier.version, exc_info=True)
        return EarlierScores(earlier.version, None, cause)
    # A neighbour stands in for each refused row, which keeps the two models' rows in step.
    scores = Scored.joined(parts).take(np.cumsum(~refused) - 1) if parts else None
    if scores and scores.label.quantiles != candidate.label.quantiles:
        scores = replace(scores, quantiles=None)  # Other quantiles have another loss and cover another share.
    return EarlierScores(earlier.version, scores, refusal, refused)


def _score_stretches(
    model: Scorable, table: pa.Table, weight: str | None, extra: Mapping[str, UserMetric]
) -> tuple[list[Scored], np.ndarray, str]:
    """The scores of the rows that the model takes, a mask of the others, and its first reason to refuse one.

    An error names no row, so a stretch is halved until the model takes it.
    """
    parts, refused, reasons = [], np.ones(table.num_rows, bool), []
    waiting = [slice(0, table.num_rows)]
    while waiting:
        rows = waiting.pop()
        try:
            parts.append(score_table(model, table[rows], weight, extra))
            refused[rows] = False
        except DataError as error:
            reasons.append(_first_sentence(error))
            middle = (rows.start + rows.stop) // 2
            if middle > rows.start and len(reasons) < _MOST_REFUSALS:
                waiting += [slice(middle, rows.stop), slice(rows.start, middle)]
    return parts, refused, reasons[0] if reasons else ""


def _first_sentence(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), "").partition(". ")[0][:200].rstrip(".")


def statistical_baseline(table: pa.Table, spec: ModelSpec) -> np.ndarray | None:
    """What the report shows beside any forecast, shaped like its outputs. None if the table holds no windows."""
    if spec.windowing is None:
        return None
    from mlcore.features.transform.statistical import statistical_forecasts

    columns = [flat_values(table[name]).to_numpy(zero_copy_only=False) for name in spec.windowing.labels]
    history = np.stack(columns, axis=-1).reshape(table.num_rows, -1, len(columns))
    parts = [
        statistical_forecasts(history[start : start + _WINDOWS_AT_ONCE], spec.windowing, spec.label.point == "median")
        for start in range(0, len(history), _WINDOWS_AT_ONCE)
    ]
    values = np.concatenate([each.numpy()[..., 0] for each in parts])
    return np.where(
        (history < 0).any(axis=1, keepdims=True) | ~np.array(spec.label.never_negative or [False]),
        values,
        values.clip(0),
    )
