"""Finds rows that belong together: copies of one row, and the rows of one entity, such as a customer.

A model can look the label of such a row up from its relatives, which it cannot do for a new row. Rows that are equal by
chance, as coarse features often are, have no such relatives: new rows will be equal to them just as often.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from mlcore.data.columns.cells import is_moment, is_numeric
from mlcore.data.hashing import cell_hashes, combined

_BEYOND_CHANCE = 10
"""How many times as often as unrelated rows the relatives have to be equal."""
_FEWEST_ENTITIES = 30
_MOST_ROWS_OF_AN_ENTITY = 100
_SHARED_LABEL = 0.6
"""Relatives' labels differ by at most this share of what the labels of the nearest unrelated rows do."""
_LEAST_GAIN = 0.1
"""And they are closer by at least this share of what any two rows' labels differ by."""
_SAME_LABEL = 0.1
_STANDARD_ERRORS = 4
_FREE_FORM_DENSITY = 0.01
"""Texts, images and lists can take far more values than a sample shows."""
_MOST_SEEDS, _MOST_STEPS = 30, 12
_PAIRS, _QUERIES, _NEIGHBOURS = 5000, 400, 5000


@dataclass(frozen=True)
class Values:
    """One column of a sample of rows in random order."""

    name: str
    hashes: np.ndarray
    ranks: np.ndarray | None
    """From 0 to 1, for values that have an order."""
    shares: np.ndarray
    """For each row, the share of the rows that have its value."""
    density: float
    """The share of the possible values that occur. Where few do, equal values are seldom chance."""
    is_category: bool

    @classmethod
    def of(cls, name: str, values: pa.Array, is_category: bool = False) -> Self:
        hashes, ranks, density = cell_hashes(values), None, 1.0 if is_category else _FREE_FORM_DENSITY
        if is_numeric(values.type) or is_moment(values.type):
            numbers = (values.cast(pa.int64()) if is_moment(values.type) else values).to_numpy(zero_copy_only=False)
            ranks = pd.Series(numbers).rank(na_option="top", pct=True).to_numpy()
            gaps = np.diff(np.unique(numbers[np.isfinite(numbers)]))
            density = float(gaps.min() / np.median(gaps)) if len(gaps) >= _FEWEST_ENTITIES else 1.0
        return cls(name, hashes, ranks, group_sizes(hashes) / len(hashes), density, is_category)

    @property
    def distinct(self) -> int:
        return round((1 / self.shares).sum() / len(self.shares))

    def gaps(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """How far the values of two rows are apart: on average about 1 for any two rows of a varied column."""
        if self.ranks is None:
            return np.asarray(self.hashes[first] != self.hashes[second], np.float32)
        return np.asarray(6 * (self.ranks[first] - self.ranks[second]) ** 2, np.float32)


@dataclass(frozen=True)
class Relatives:
    """Groups of rows, and pairs of rows that are in the same group."""

    columns: Sequence[Values]
    """Those in which a group's rows are equal."""
    groups: np.ndarray
    first: np.ndarray
    second: np.ndarray

    @classmethod
    def equal_in(cls, columns: Sequence[Values], among: np.ndarray | None = None) -> Self:
        groups = _groups(columns)
        rows = np.arange(len(groups)) if among is None else np.flatnonzero(among)
        rows = rows[np.argsort(groups[rows], kind="stable")]
        paired = np.flatnonzero(groups[rows[:-1]] == groups[rows[1:]])
        paired = np.random.default_rng(0).permutation(paired)
        return cls(columns, groups, rows[paired], rows[paired + 1])

    @classmethod
    def beyond_chance(cls, columns: Sequence[Values], chance: np.ndarray | None = None) -> Self | None:
        """Of the rows with rare values, if they are equal far more often than independent columns would make them."""
        sizes = group_sizes(_groups(columns))
        expected = len(sizes) * (_chance(columns) if chance is None else chance)
        # Among the very rare values, a few copies stand out that the chance pairs of the others would hide.
        for limit in (1, 0.01):
            rare = (expected < limit) & ~is_common(sizes)
            if (sizes[rare] - 1).sum() > _BEYOND_CHANCE * max(expected[rare].sum(), 0.1):
                return cls.equal_in(columns, rare)
        return None

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def count(self) -> int:
        """Of the groups with several rows."""
        return len(np.unique(self.groups[self.first]))

    def agreement(self, column: Values) -> float:
        return float((column.hashes[self.first[:_PAIRS]] == column.hashes[self.second[:_PAIRS]]).mean())


def group_sizes(groups: np.ndarray) -> np.ndarray:
    """For each row, the number of rows in its group."""
    _, places, counts = np.unique(groups, return_inverse=True, return_counts=True)
    return np.asarray(counts[places])


def is_common(sizes: np.ndarray) -> np.ndarray:
    """For each row, whether its group is a pattern that many share, such as all zeros, and so no copy or entity."""
    mean_size = len(sizes) / (1 / sizes).sum()
    return np.asarray(sizes > max(20, 0.01 * len(sizes), 10 * mean_size))


def find_copies(features: Sequence[Values], labels: Sequence[Values]) -> Relatives | None:
    """Rows that are equal in every feature and in the label."""
    found = Relatives.beyond_chance(features)
    if found and all(1 - found.agreement(each) <= _SAME_LABEL * (1 - each.shares.mean()) for each in labels):
        return found
    # Coarse features leave it to the label, which has to be a fine measurement to tell.
    sizes = group_sizes(_groups(features))
    measured = all(label.density < 1 / _BEYOND_CHANCE for label in labels)
    return Relatives.beyond_chance([*features, *labels], sizes / len(sizes) * _chance(labels)) if measured else None


def find_entities(features: Sequence[Values], labels: Sequence[Values]) -> Relatives | None:
    """Rows that are equal in some features, such as a customer's age and income, and share their label."""
    candidates = sorted(_identifying_features(features), key=lambda each: -len(each.first))
    return next((each for each in candidates if _share_label(each, each.columns, features, labels)), None)


def names_entities(key: Values, features: Sequence[Values], labels: Sequence[Values]) -> bool:
    """Whether rows with the same key are nearly equal, and share their label."""
    relatives = Relatives.equal_in([key], key.hashes != 0)
    if relatives.count < _FEWEST_ENTITIES:
        return False
    close, others_as_close = [], float(key.distinct)
    for column in features:
        # The share of all rows that are as close to a row as its relative is.
        shares = column.shares[relatives.first]
        if column.ranks is None:
            shares = np.maximum(shares, column.gaps(relatives.first, relatives.second))
        else:
            shares = shares + 2 * np.abs(column.ranks[relatives.first] - column.ranks[relatives.second])
        if (share := float(np.quantile(shares, 0.75))) < 0.25:
            close.append(column)
            others_as_close *= share
    return others_as_close < 1 and _share_label(relatives, close, features, labels)


def _identifying_features(features: Sequence[Values]) -> Iterator[Relatives]:
    """From each fine feature on, adds the one that most often agrees too, until equal rows are no chance."""
    tried: set[frozenset[str]] = set()
    repeating = [each for each in features if 1 < each.distinct < len(each.hashes) - _FEWEST_ENTITIES]
    for seed in sorted(repeating, key=lambda each: -each.distinct)[:_MOST_SEEDS]:
        columns = [seed]
        while len(columns) <= _MOST_STEPS and (names := frozenset(each.name for each in columns)) not in tried:
            tried.add(names)
            others = [each for each in repeating if each.name not in names]
            if found := Relatives.beyond_chance(columns):
                yield found
                break
            pairs = Relatives.equal_in(columns)
            if len(pairs.first) < _FEWEST_ENTITIES:
                break
            excess, best = max(((_excess_agreement(pairs, each), n) for n, each in enumerate(others)), default=(0, 0))
            if not excess:
                break
            columns = [*columns, others[best]]


def _excess_agreement(pairs: Relatives, column: Values) -> float:
    """How much more often the pairs agree in the column than any two rows do, or 0 if that may be luck."""
    chance = float(column.shares.mean())
    excess = pairs.agreement(column) - chance
    error = np.sqrt(chance * (1 - chance) / min(len(pairs.first), _PAIRS))
    return excess / (1 - chance) if excess > _STANDARD_ERRORS * error else 0.0


def _share_label(
    relatives: Relatives, alike: Sequence[Values], features: Sequence[Values], labels: Sequence[Values]
) -> bool:
    """Whether a relative tells more of a row's label than the nearest unrelated row, which any model can learn from."""
    count = relatives.count
    if count < _FEWEST_ENTITIES or len(relatives.first) > _MOST_ROWS_OF_AN_ENTITY * count:
        return False
    rows = relatives.first[:_QUERIES]
    related = _gaps(labels, rows, relatives.second[:_QUERIES])
    # Whoever makes the shop's id a feature expects the same shops again. Only a label that is fixed for each is a leak.
    groups = len(np.unique(relatives.groups))
    has_id = any(
        each.is_category and each.distinct > groups / 2 and relatives.agreement(each) > 0.9 for each in features
    )
    least_gain = _LEAST_GAIN * _gaps(labels, rows, np.roll(rows, 1)).mean()
    for columns in (alike, features):
        unrelated = _gaps(labels, rows, _nearest_unrelated(rows, relatives.groups, columns))
        gain = unrelated - related
        is_clear = gain.mean() > max(_STANDARD_ERRORS * gain.std() / np.sqrt(len(rows)), least_gain)
        if not is_clear or related.mean() > (0 if has_id else _SHARED_LABEL) * unrelated.mean():
            return False
    return True


def _nearest_unrelated(rows: np.ndarray, groups: np.ndarray, columns: Sequence[Values]) -> np.ndarray:
    others = np.arange(min(len(groups), _NEIGHBOURS))
    distances = np.where(groups[rows, None] == groups[others], np.float32(np.inf), np.float32(0))
    for column in columns:
        distances += column.gaps(rows[:, None], others)
    return np.asarray(distances.argmin(axis=1))


def _gaps(columns: Sequence[Values], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(np.mean([column.gaps(first, second) for column in columns], axis=0))


def _groups(columns: Sequence[Values]) -> np.ndarray:
    return combined(column.hashes for column in columns)


def _chance(columns: Sequence[Values]) -> np.ndarray:
    """For each row, the probability that an unrelated row has the same values."""
    return np.asarray(np.prod([column.shares * column.density for column in columns], axis=0))
