"""Trees as plain arrays, so that a stored model depends on no version of LightGBM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

MAX_LEAVES = 31
"""A set of a tree's leaves is the bits of a positive int32, with the leftmost leaf in the lowest bit."""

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

    @classmethod
    def of(cls, dumps: Sequence[Mapping[str, Any]]) -> Self:
        """From LightGBM's `dump_model`. The boosters' outputs lie side by side."""
        splits: list[tuple[Any, ...]] = []
        ids: list[int] = []
        leaves: list[list[float]] = []
        units: list[int] = []

        def visit(node: Mapping[str, Any]) -> int:
            """Add the subtree, and return the set of its leaves."""
            if "leaf_value" in node:
                leaves[-1].append(node["leaf_value"])
                return 1 << (len(leaves[-1]) - 1)
            left, right = visit(node["left_child"]), visit(node["right_child"])
            if node["decision_type"] == "==":
                listed = [int(each) for each in node["threshold"].split("||")]
                threshold, missing_left = 0.0, False
            else:
                listed, threshold = [], _rounded_down(node["threshold"])
                # In a column that had no missing value in training, LightGBM reads one as 0.
                missing_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
            splits.append((len(leaves) - 1, node["split_feature"], threshold, missing_left, left, len(listed)))
            ids.extend(listed)
            return left | right

        for dump in dumps:
            first = max(units, default=-1) + 1
            for index, tree in enumerate(dump["tree_info"]):
                units.append(first + index % dump["num_tree_per_iteration"])
                leaves.append([])
                visit(tree["tree_structure"])
        padded = np.array([each + [0] * (MAX_LEAVES - len(each)) for each in leaves], np.float32)
        return cls(np.array(splits, _SPLIT), np.array(ids, np.int32), padded, np.array(units, np.int32))


def _rounded_down(threshold: float) -> float:
    """The float32 that divides all float32 values as the float64 does."""
    nearest = np.float32(min(threshold, float(np.finfo(np.float32).max)))
    return float(nearest if float(nearest) <= threshold else np.nextafter(nearest, np.float32(-np.inf)))
