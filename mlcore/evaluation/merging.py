"""Summaries that merge, so that each piece of a split can be measured apart from the others."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mlcore.tasks.scored import Scored


def merged(one: Any, other: Any) -> Any:
    """The sum of two summaries. Dicts merge by key, tuples by position and sets by union. None is an empty summary."""
    if one is None or other is None:
        return other if one is None else one
    if type(one) is dict:
        return {key: merged(one.get(key), other.get(key)) for key in one | other}
    if type(one) is tuple:
        return tuple(merged(*pair) for pair in zip(one, other, strict=True))
    return one | other if type(one) is set else one + other


@dataclass(frozen=True)
class First:
    """The value of the earliest piece that has one."""

    piece: int
    value: Any

    def __add__(self, other: Self) -> Self:
        return self if self.piece < other.piece else other


@dataclass(frozen=True)
class Lowest:
    """The rows with the lowest keys. With random keys they are a fair sample."""

    most: int
    keys: np.ndarray
    columns: list[Any]
    """Each an array or a `Scored`."""

    @classmethod
    def of(cls, most: int, keys: np.ndarray, *columns: Any) -> Self:
        rows = np.argpartition(keys, most)[:most] if len(keys) > most else np.arange(len(keys))
        return cls(most, keys[rows], [each.take(rows) if isinstance(each, Scored) else each[rows] for each in columns])

    def __add__(self, other: Self) -> Self:
        pairs = zip(self.columns, other.columns, strict=True)
        columns = [Scored.joined(pair) if isinstance(pair[0], Scored) else np.concatenate(pair) for pair in pairs]
        return self.of(self.most, np.concatenate([self.keys, other.keys]), *columns)


def random_keys(rows: int, piece: int = 0) -> np.ndarray:
    """For `Lowest`. They depend on nothing but the piece, whichever worker takes it."""
    return np.random.default_rng(piece).random(rows)
