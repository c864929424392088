"""Hashes cells of several items, such as lists and texts, without a loop over the rows."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa


def hash_sums(lengths: pa.Array, hashed: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """For each cell, the sum of its items' hashes. `hashed` gets every item's position within its cell."""
    counts = lengths.fill_null(0).to_numpy().astype(np.int64)
    starts = np.cumsum(counts) - counts
    places = (np.arange(counts.sum()) - np.repeat(starts, counts)).astype(np.uint64)
    running = np.append(np.uint64(0), np.cumsum(hashed(places), dtype=np.uint64))
    return np.asarray(running[starts + counts] - running[starts])
