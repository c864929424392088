"""Trees as plain arrays, so that a stored model depends on no version of LightGBM."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

MAX_LEAVES = 31
"""A set of a tree's leaves is the bits of a positive int32, with the leftmost leaf in the lowest bit."""
PART_LEAVES = MAX_LEAVES - 1
"""A larger tree is stored as several, with so many of its leaves each. Their last leaf is 0, for the others' rows."""

_SPLIT = np.dtype(
    [("tree", "i4"), ("column", "i4"), ("threshold", "f4"), ("missing_left", "?"), ("left_leaves", "i4"), ("ids", "i4")]
)


@dataclass(frozen=True, eq=False)
class Forest:
    splits: np.ndarray
    """A number goes left if it is at most `threshold`. Where `ids` is above 0, that many categories go left instead."""
    ids: np.ndarray
    """Those categories, in the order of the splits."""
    leaves: np.ndarray
    """[trees, MAX_LEAVES]"""
    units: np.ndarray
    """The output that each tree adds to: its class or its label."""
    right_leaves: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int32))
    """Of each split. Only the parts of a larger tree need them."""

    @classmethod
    def of(cls, dumps: Sequence[Mapping[str, Any]]) -> Self:
        """From LightGBM's `dump_model`. The boosters' outputs lie side by side."""
        splits, ids, leaves, units, rights = [], [], list[list[float]](), list[int](), []
        for dump in dumps:
            first = max(units, default=-1) + 1
            for index, tree in enumerate(dump["tree_info"]):
                values, nodes = list[float](), list[tuple[Any, ...]]()
                _visit(tree["tree_structure"], values, nodes)
                size = MAX_LEAVES if len(values) <= MAX_LEAVES else PART_LEAVES
                for start in range(0, len(values), size):
                    part, own = values[start : start + size], (2**size - 1) << start
                    for left, right, rule, listed in (each for each in nodes if (each[0] | each[1]) & own):
                        splits.append((len(leaves), *rule, (left & own) >> start, len(listed)))
                        rights.append((right & own) >> start)
                        ids += listed
                    leaves.append(part + [0] * (MAX_LEAVES - len(part)))
                    units.append(first + index % dump["num_tree_per_iteration"])
        ids32, units32, rights32 = (np.array(each, np.int32) for each in (ids, units, rights))
        return cls(np.array(splits, _SPLIT), ids32, np.array(leaves, np.float32), units32, rights32)

    def followed_by(self, added: Self) -> Self:
        """The forest that gives the sum of both."""
        splits = added.splits.copy()
        splits["tree"] += len(self.units)
        pairs = zip(vars(self).values(), vars(replace(added, splits=splits)).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))


def _visit(node: Mapping[str, Any], leaves: list[float], splits: list[tuple[Any, ...]]) -> int:
    """Add a subtree's leaves and splits to the lists, and return the set of its leaves."""
    if "leaf_value" in node:
        leaves.append(node["leaf_value"])
        return 1 << (len(leaves) - 1)
    left, right = _visit(node["left_child"], leaves, splits), _visit(node["right_child"], leaves, splits)
    if node["decision_type"] == "==":
        listed, threshold, missing_left = [int(each) for each in node["threshold"].split("||")], 0.0, False
    else:
        listed, threshold = [], _rounded_down(node["threshold"])
        # In a column that had no missing value in training, LightGBM reads one as 0.
        missing_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
    splits.append((left, right, (node["split_feature"], threshold, missing_left), listed))
    return left | right


@functools.lru_cache(4096)
def _rounded_down(threshold: float) -> float:
    """The float32 that divides all float32 values as the float64 does."""
    nearest = np.float32(min(threshold, float(np.finfo(np.float32).max)))
    return float(nearest if float(nearest) <= threshold else np.nextafter(nearest, np.float32(-np.inf)))
