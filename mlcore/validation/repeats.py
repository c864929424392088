"""Notices a stuck export: a day whose rows are those of an earlier day."""

import math
from collections import Counter
from collections.abc import Sequence

from mlcore.data.columns import values_of
from mlcore.data.columns.declared import Column
from mlcore.data.ingest.profiles import ColumnProfile, Profile

_BITS = 30
"""How unlikely it must be that two days agree by chance. Days of a few rows and a few values often do."""
_VARIED_LABELS = 10
_FEWEST_DAYS = 2


def repeats(today: Profile, earlier: Profile, history: Sequence[Profile], columns: list[Column]) -> bool:
    """Whether two days hold the same rows, apart from timestamps and columns that have one value for the whole day."""
    if today.rows != earlier.rows:
        return False
    same = []
    for column in columns:
        now, then = today.columns[column.name], earlier.columns.get(column.name)
        if then is None or not values_of(column.type).is_compared or (now.constant and then.constant):
            continue
        if now.checksum is None or now.checksum != then.checksum:
            return False
        same.append(column)
    # A fixed list of shops is the same every day, and so is a label that is nearly always 0. Neither shows a fault.
    labels = [today.columns[column.name] for column in same if column.role == "label"]
    if all(_rows_off_mode(label) < _VARIED_LABELS for label in labels):
        same = [column for column in same if _changes_daily(column.name, history)]
    return sum(_bits(today.columns[column.name]) for column in same) >= _BITS


def _counts(column: ColumnProfile) -> Counter[str] | Counter[float]:
    return Counter(column.values) or Counter(column.quantiles)


def _rows_off_mode(column: ColumnProfile) -> float:
    counts = _counts(column)
    return column.present * (1 - max(counts.values()) / counts.total()) if counts else 0


def _bits(column: ColumnProfile) -> float:
    """Roughly the surprise that two samples have each value equally often, by the normal approximation of a count."""
    counts = _counts(column)
    rarer = sorted(counts.values())[:-1]
    return sum(math.log2(1 + 4 * math.pi * column.present * count / counts.total()) / 2 for count in rarer)


def _changes_daily(name: str, history: Sequence[Profile]) -> bool:
    days = [frozenset(_counts(day.columns[name]).items()) for day in history if name in day.columns]
    return len(set(days)) == len(days) >= _FEWEST_DAYS
