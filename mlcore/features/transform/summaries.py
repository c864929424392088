"""Summaries of examples. Each day's is stored with its examples, and any number of them can be merged."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from mlcore.data.ingest.pieces import flat_values
from mlcore.records.model import InputSpec, TensorSpec
from mlcore.records.training import Lookups, Moments, Summary


def summary_of(
    table: pa.Table,
    inputs: Sequence[InputSpec],
    outputs: Mapping[str, np.ndarray],
    tensors: Sequence[TensorSpec],
    classes: list[str],
) -> Summary:
    """Numbers are taken raw: one that was constant in the analysis has a z-score of 0 whatever it does later."""
    numbers = {spec.name: _moments(table[spec.name]) for spec in inputs if spec.type == "number"}
    lookups: dict[str, Lookups] = {}
    for spec in (each for each in tensors if each.reserved):
        names = spec.features or [spec.name]
        for name, column in zip(names, outputs[spec.name].reshape(-1, len(names)).T, strict=True):
            total, known = np.count_nonzero(column >= 0), np.count_nonzero(column >= spec.reserved)
            lookups.setdefault(name, Lookups(total=total, unknown=total - known, tokens=spec.kind == "tokens"))
    return Summary(numbers=numbers, lookups=lookups, classes=classes)


def merged(summaries: Sequence[Summary]) -> Summary:
    numbers = {name: _pooled([each.numbers[name] for each in summaries]) for name in summaries[0].numbers}
    lookups = {
        name: Lookups(
            total=sum(each.lookups[name].total for each in summaries),
            unknown=sum(each.lookups[name].unknown for each in summaries),
            tokens=first.tokens,
        )
        for name, first in summaries[0].lookups.items()
    }
    classes = sorted({name for each in summaries for name in each.classes})
    return Summary(numbers=numbers, lookups=lookups, classes=classes)


def _moments(column: pa.ChunkedArray) -> Moments:
    narrowed = flat_values(column).cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    values = narrowed.reshape(len(column), -1)
    present = np.isfinite(values)
    return _weighted(present, np.where(present, values, 0).astype(np.float64), 0.0)


def _pooled(parts: Sequence[Moments]) -> Moments:
    return _weighted(*np.array([(each.count, each.mean, each.variance) for each in parts]).swapaxes(0, 1))


def _weighted(counts: np.ndarray, means: np.ndarray, variances: np.ndarray | float) -> Moments:
    count = counts.sum(axis=0)
    mean = (counts * means).sum(axis=0) / np.maximum(count, 1)
    variance = (counts * (variances + (means - mean) ** 2)).sum(axis=0) / np.maximum(count, 1)
    return Moments(count=count.tolist(), mean=mean.tolist(), variance=variance.tolist())
