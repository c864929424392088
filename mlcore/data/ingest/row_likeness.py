"""How rows resemble one another: in clumps within a day, and as repeats between days."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from mlcore.data.columns.cells import is_list
from mlcore.data.readers.hash_sums import hash_sums

_PAIRS = 8192
_ALIKE = 0.4
"""Two rows are alike if they differ in at most this share of the columns in which the average pair does."""


def cell_hashes(values: pa.Array) -> np.ndarray:
    """One uint64 for each row. Stored digests depend on it."""
    if is_list(values.type):
        items = cell_hashes(values.flatten())
        return hash_sums(pc.list_value_length(values), lambda places: hash_array(items + places))
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.int64())
    if pa.types.is_primitive(values.type):
        return np.asarray(hash_array(values.fill_null(0).to_numpy(zero_copy_only=False)))
    encoded = values.fill_null("").dictionary_encode()
    distinct = hash_array(encoded.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    return np.asarray(distinct[encoded.indices.to_numpy()])


def checksum(cells: np.ndarray, labels: np.ndarray) -> int:
    """Of a column's values, each with its row's label. It is a sum, so the order of rows and files does not matter."""
    return int(hash_array(cells * np.uint64(3) + labels).sum())


def alike_pairs(columns: list[np.ndarray]) -> float:
    """The share of pairs of rows that are alike, less the share that would be if the columns were independent."""
    rows = len(columns[0])
    if rows < 2:
        return 0.0
    random = np.random.default_rng(0)
    first = random.integers(rows, size=_PAIRS)
    second = (first + random.integers(1, rows, size=_PAIRS)) % rows
    found, independent = np.zeros((2, _PAIRS), np.int32)
    for place, cells in enumerate(columns):
        differs = cells[first] != cells[second]
        found += differs
        # Each column's differences go to other pairs, which keeps how often it differs and nothing else.
        independent += np.roll(differs, place)
    limit = _ALIKE * found.mean()
    return max(float((found <= limit).mean() - (independent <= limit).mean()), 0.0)
