"""How each column goes with the label. A flipped or shuffled label shows here and often nowhere else."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from mlcore.data.columns import values_of
from mlcore.data.columns.declared import Column

_VALUES_PAIRED = 3
_COLUMNS_PAIRED = 100
"""A few are enough to expose a label, however wide the table is."""
_FEWEST_ROWS = 10


def correlations(columns: list[Column], sample: Mapping[str, pa.Array]) -> Iterator[tuple[str, str, float]]:
    """A feature's name, a phrase for what was paired of it and of the label, and their correlation."""
    single = [column for column in columns if not column.shape and column.type != "tags"]
    labels = [column for column in single if column.role == "label"][:_VALUES_PAIRED]
    targets = [signal for label in labels for signal in _signals(label, sample[label.name])]
    for feature in [column for column in single if column.role == "feature" and targets][:_COLUMNS_PAIRED]:
        for phrase, signal in _signals(feature, sample[feature.name]):
            for label, target in targets:
                # einsum, because BLAS would start threads that cost more than this product does.
                yield feature.name, f"{phrase} and {label}", float(np.einsum("r,r", signal, target))


def _signals(column: Column, values: pa.Array) -> Iterator[tuple[str, np.ndarray]]:
    """The rank of a measure, or whether a category has a frequent value, each with mean 0 and length 1."""
    kind, signals = values_of(column.type), {}
    if kind.measure is None:
        encoded = values.dictionary_encode()
        codes = encoded.indices.fill_null(-1).to_numpy()
        counts = np.bincount(codes[codes >= 0])
        for code in np.argsort(-counts, kind="stable")[: min(_VALUES_PAIRED, np.sum(counts >= _FEWEST_ROWS))]:
            signals[f"{column.name!r} = {encoded.dictionary[code].as_py()[:80]!r}"] = codes == code
    elif kind.is_compared:
        # Ranks make the correlation indifferent to outliers. A missing value gets the middle rank.
        ranks = pd.Series(kind.measured(values).to_numpy(zero_copy_only=False)).rank()
        signals[repr(column.name)] = ranks.fillna((ranks.count() + 1) / 2).to_numpy()
    for phrase, signal in signals.items():
        if spread := signal.std():
            yield phrase, (signal - signal.mean()) / (spread * np.sqrt(len(signal)))
