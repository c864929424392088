"""How rows resemble one another: in clumps within a day, and as repeats between days."""

import numpy as np

from mlcore.data.hashing import mixed

_PAIRS = 8192
_ALIKE = 0.4
"""Two rows are alike if they differ in at most this share of the columns in which the average pair does."""


def checksum(cells: np.ndarray, labels: np.ndarray) -> int:
    """Of a column's values, each with its row's label. It is a sum, so the order of rows and files does not matter."""
    return int(mixed(cells * np.uint64(3) + labels).sum())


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
