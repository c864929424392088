"""Runs a forest with core TensorFlow ops, by the bit masks of QuickScorer (Lucchese et al., 2015).

A split rules out the leaves on the side that a row does not take, and the row ends in the leftmost leaf that no split
rules out. So a table holds, for each range of each column's values, the leaves that remain in every tree. A row takes
one line of the table for each column, and joins them by AND. TensorFlow copies and joins long lines quickly, whereas
a walk down the trees would gather single numbers, at several nanoseconds each.
"""

import numpy as np

from mlcore.learners.trees.forest import MAX_LEAVES, Forest
from mlcore.libraries import tf

# A block of trees tells few ranges apart, so the table is much smaller if each block has lines of its own.
_BLOCK = 64
# As many masks as stay in the processor's cache.
_MASKS_AT_ONCE = 2**19
_FLOAT_FRACTION_BITS, _FLOAT_EXPONENT_BIAS = 23, 127


class CompiledForest(tf.Module):
    def __init__(self, forest: Forest) -> None:
        super().__init__()
        trees = len(forest.units)
        padding = -trees % _BLOCK
        # A forest with no split still needs a column, to count the rows by.
        columns = np.unique(forest.splits["column"]) if len(forest.splits) else np.zeros(1, np.int32)
        edges, lines = [], []
        table: dict[bytes, int] = {}
        for column in columns.tolist():
            found, masks = _ranges(forest, column, trees + padding)
            edges.append(found)
            lines += [table.setdefault(each.tobytes(), len(table)) for each in masks.reshape(-1, _BLOCK)]
        widest = max(len(each) for each in edges) + 1
        ends = np.cumsum([len(each) + 2 for each in edges], dtype=np.int32)[:, None]

        self._columns = _fixed(columns)
        self._edges = _fixed(np.stack([np.pad(e, (0, widest - len(e)), constant_values=np.inf) for e in edges]))
        self._first_range = _fixed(ends - np.array([[len(each) + 2] for each in edges], np.int32))
        self._missing_range = _fixed(ends - 1)
        self._table = _fixed(np.frombuffer(b"".join(table), np.int32).reshape(-1, _BLOCK))
        # For each range, its line of the table in each block.
        self._lines = _fixed(np.array(lines, np.int32).reshape(ends.max(), -1))
        self._leaves = _fixed(np.pad(forest.leaves, ((0, padding), (0, 0))).reshape(-1))
        self._first_leaf = _fixed(np.arange(trees + padding, dtype=np.int32) * MAX_LEAVES - _FLOAT_EXPONENT_BIAS)
        units = np.eye(forest.units.max() + 1, dtype=np.float32)[forest.units]
        self._units = _fixed(np.pad(units, ((0, padding), (0, 0))))

    def __call__(self, matrix: tf.Tensor) -> tf.Tensor:
        """The sums of the leaves, as [rows, units], for float32 [rows, columns] in which NaN is missing."""
        values = tf.gather(tf.transpose(matrix), self._columns)
        found = tf.searchsorted(self._edges, values) + self._first_range
        ranges = tf.where(tf.math.is_nan(values), self._missing_range, found)
        trees, units = self._units.shape
        size = max(1, _MASKS_AT_ONCE // (trees * self._columns.shape[0]))
        count = tf.shape(matrix)[0] // size + 1
        _, sums = tf.while_loop(
            lambda index, _: index < count,
            lambda index, sums: (
                index + 1,
                sums.write(index, self._sums(ranges[:, index * size : (index + 1) * size])),
            ),
            (0, tf.TensorArray(tf.float32, count, infer_shape=False, element_shape=[None, units])),
            parallel_iterations=4,
        )
        return tf.reshape(sums.concat(), [-1, units])

    def _sums(self, ranges: tf.Tensor) -> tf.Tensor:
        masks = tf.gather(self._table, tf.gather(self._lines, ranges))
        left = tf.reshape(_common_bits(masks, self._columns.shape[0]), [-1, self._units.shape[0]])
        # The lowest bit alone is a power of two, whose exponent as a float is the leaf's number.
        lowest = tf.bitcast(tf.cast(left & -left, tf.float32), tf.int32)
        leaves = tf.bitwise.right_shift(lowest, _FLOAT_FRACTION_BITS) + self._first_leaf
        # For single numbers, `gather` takes twice as long.
        return tf.gather_nd(self._leaves.read_value(), leaves[..., None]) @ self._units


def _common_bits(masks: tf.Tensor, count: int) -> tf.Tensor:
    """AND over the first dimension, for which TensorFlow has no reduction."""
    if count == 1:
        return masks
    first, second, odd = tf.split(masks, [count // 2, count // 2, count % 2])
    common = _common_bits(first & second, count // 2)
    return common & odd if count % 2 else common


def _ranges(forest: Forest, column: int, trees: int) -> tuple[np.ndarray, np.ndarray]:
    """The upper edges of a column's ranges, and the leaves that remain, as [ranges, trees].

    After the ranges that the edges end come two more: the values above them all, and a missing value.
    """
    on_column = forest.splits["column"] == column
    splits, ids = forest.splits[on_column], forest.ids[np.repeat(on_column, forest.splits["ids"])]
    right_leaves = np.broadcast_to(forest.right_leaves, on_column.shape)[on_column]
    # A category is the range from the id before it to its own.
    edges = np.unique(np.concatenate([ids - 1, ids]) if len(ids) else splits["threshold"]).astype(np.float32)
    goes_left = splits["threshold"][:, None] >= np.append(edges, [np.inf, np.inf])
    goes_left[splits["ids"] > 0] = False
    goes_left[np.repeat(np.arange(len(splits)), splits["ids"]), np.searchsorted(edges, ids)] = True
    goes_left[:, -1] = splits["missing_left"]
    masks = np.full((trees, len(edges) + 2), -1, np.int32)
    # A tree's splits lie side by side, so this takes the first of each tree, then the second, and so on.
    places = np.arange(len(splits)) - np.searchsorted(splits["tree"], splits["tree"])
    for each in (places == place for place in np.unique(places)):
        ruled_out = np.where(goes_left[each], right_leaves[each, None], splits["left_leaves"][each, None])
        masks[splits["tree"][each]] &= ~ruled_out
    return edges, masks.T


def _fixed(values: np.ndarray) -> tf.Variable:
    """A constant would be stored once for each signature."""
    return tf.Variable(values, trainable=False)
