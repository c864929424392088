"""Hashes of cells and rows, computed a column at a time. Snapshots and the gate store them, so they never change."""

import functools
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from mlcore.data.columns.cells import as_text, is_binary, is_list, is_moment, is_numeric, mask


def row_hashes(columns: Iterable[pa.Array | pa.ChunkedArray]) -> np.ndarray:
    """One uint64 for each row."""
    arrays = (column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column for column in columns)
    return combined(map(cell_hashes, arrays))


def combined(columns: Iterable[np.ndarray]) -> np.ndarray:
    """The hash of each row, from those of its cells."""
    return functools.reduce(lambda rows, cells: mixed(rows + cells), columns, np.zeros(1, np.uint64))


def cell_hashes(values: pa.Array) -> np.ndarray:
    """One uint64 for each cell, and zero for a missing one."""
    kind, count = values.type, len(values)
    if is_list(kind):
        items = cell_hashes(values.flatten()) + np.uint64(1)
        hashes = hash_sums(pc.list_value_length(values), lambda places: mixed(items + places))
    elif values.null_count == count:
        hashes = np.zeros(count, np.uint64)
    elif pa.types.is_boolean(kind):
        hashes = mask(values).astype(np.uint64)
    elif is_numeric(kind) or is_moment(kind) or pa.types.is_decimal(kind):
        width = kind.bit_width // 8
        words = np.frombuffer(values.buffers()[1], f"u{min(width, 8)}", count * -(-width // 8), values.offset * width)
        hashes = np.zeros(count, np.uint64)
        for word in words.reshape(count, -1).T:
            hashes = mixed(hashes + word)
    else:
        encoded = (values if is_binary(kind) else as_text(values)).dictionary_encode()
        distinct = hash_array(encoded.dictionary.to_numpy(zero_copy_only=False), categorize=False)
        hashes = distinct[encoded.indices.fill_null(0).to_numpy()]
    return np.where(mask(values.is_valid()), hashes + np.uint64(1), np.uint64(0))


def hash_sums(lengths: pa.Array, hashed: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """For each cell of several items, the sum of their hashes. `hashed` gets every item's position within its cell."""
    counts = lengths.fill_null(0).to_numpy().astype(np.int64)
    starts = np.cumsum(counts) - counts
    places = (np.arange(counts.sum()) - np.repeat(starts, counts)).astype(np.uint64)
    running = np.append(np.uint64(0), np.cumsum(hashed(places), dtype=np.uint64))
    return np.asarray(running[starts + counts] - running[starts])


def mixed(words: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ (words >> np.uint64(31)))


def unit_interval(hashes: np.ndarray) -> np.ndarray:
    """Each hash as a number in [0, 1)."""
    return np.asarray((mixed(hashes) >> np.uint64(11)) / 2.0**53)
