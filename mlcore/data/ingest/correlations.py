"""How each column goes with the label. A flipped or shuffled label shows here and often nowhere else."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import Column

_VALUES_PAIRED = 3
_COLUMNS_PAIRED = 100
_FEWEST_ROWS = 10


@dataclass(frozen=True)
class Signal:
    """One number for each row of a sample: the rank of a measure, or whether a category has a certain value."""

    column: Column
    name: str
    values: np.ndarray


def rank_signal(column: Column, measures: np.ndarray) -> Signal:
    """Ranks make the correlation indifferent to outliers. A missing value gets the middle rank."""
    present = ~np.isnan(measures)
    _, inverse, counts = np.unique(measures[present], return_inverse=True, return_counts=True)
    ranks = np.full(len(measures), present.sum() / 2)
    ranks[present] = (np.cumsum(counts) - counts / 2)[inverse]
    return Signal(column, repr(column.name), ranks)


def value_signals(column: Column, values: pa.Array) -> list[Signal]:
    encoded = values.dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy()
    counts = np.bincount(codes[codes >= 0])
    frequent = [code for code in np.argsort(-counts, kind="stable")[:_VALUES_PAIRED] if counts[code] >= _FEWEST_ROWS]
    return [
        Signal(column, f"{column.name!r} = {encoded.dictionary[code].as_py()[:80]!r}", codes == code)
        for code in frequent
    ]


def paired_columns(columns: list[Column]) -> set[str]:
    """The columns worth a signal. A few are enough to expose a label, however wide the table is."""
    single = [column for column in columns if not column.shape and column.type != "tags"]
    labels = [column for column in single if column.role == "label"][:_VALUES_PAIRED]
    features = [column for column in single if column.role == "feature"][:_COLUMNS_PAIRED]
    return {column.name for column in [*labels, *features]} if labels else set()


def correlations(signals: list[Signal]) -> dict[tuple[str, str], float]:
    """Each feature's signals against the label's, by the feature's name and a phrase for the pair."""
    varied = [signal for signal in signals if signal.values.min() != signal.values.max()]
    labels = [signal for signal in varied if signal.column.role == "label"]
    features = [signal for signal in varied if signal.column.role != "label"]
    if not labels or not features:
        return {}
    # einsum, because BLAS would start threads that cost more than this product does.
    matrix = np.einsum("fr,lr->fl", _unit_rows(features), _unit_rows(labels)).tolist()
    return {
        (feature.column.name, f"{feature.name} and {label.name}"): value
        for feature, row in zip(features, matrix, strict=True)
        for label, value in zip(labels, row, strict=True)
    }


def _unit_rows(signals: list[Signal]) -> np.ndarray:
    rows = np.array([signal.values for signal in signals], dtype=np.float64)
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / np.sqrt(np.einsum("sr,sr->s", rows, rows))[:, None]
