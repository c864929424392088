"""Finds the test rows that one model has trained on: by the split rule, and by what the rows hold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import BUCKET, DAY
from mlcore.data.ingest.split_rules import was_trained_on
from mlcore.evaluation.row_digests import RowDigests, digests_of
from mlcore.records.data import SplitRule, TrainedRows

Basis = Literal["rule", "digests", "both"]
BASES: tuple[Basis, ...] = get_args(Basis)


@dataclass(frozen=True)
class Clues:
    """Of the rows that the split rule takes for unseen: their number, and the digests and days of a sample."""

    rows: int
    digests: list[np.ndarray]
    days: list[np.ndarray]

    def __add__(self, other: Self) -> Self:
        return type(self)(self.rows + other.rows, self.digests + other.digests, self.days + other.days)


class SeenRows:
    """Takes the test split table by table, since only the whole of it shows whether equal rows are copies."""

    def __init__(
        self,
        rule: SplitRule,
        trained_rows: Sequence[TrainedRows],
        trained: RowDigests | None,
        entities: np.ndarray | None = None,
    ) -> None:
        """`entities` are the split's hashes of those that the model has seen, where it was split otherwise."""
        self._rule, self._trained_rows, self._trained, self._entities = rule, trained_rows, trained, entities
        self._by_rule: list[np.ndarray] = []
        self._digests: list[np.ndarray] = []
        self._days: list[np.ndarray] = []

    def add(self, table: pa.Table) -> None:
        if self._entities is not None:
            self._by_rule.append(np.isin(table[BUCKET].to_numpy(), self._entities))
            return
        self._by_rule.append(was_trained_on(table, self._trained_rows, self._rule))
        if self._trained and set(self._trained.features) <= set(table.column_names):
            self._digests.append(digests_of(table, self._trained.features))
            self._days.append(table[DAY].cast(pa.int32()).fill_null(0).to_numpy())

    def anew(self) -> Self:
        """The same test, with no table added."""
        return type(self)(self._rule, self._trained_rows, self._trained, self._entities)

    def clues(self) -> Clues:
        unseen = ~self.mask("rule")
        if self._trained is None or not self._digests:
            return Clues(int(unseen.sum()), [], [])
        digests = np.concatenate(self._digests)
        chosen = unseen & self._trained.sampled(digests)
        return Clues(int(unseen.sum()), [digests[chosen]], [np.concatenate(self._days)[chosen]])

    def basis(self, clues: Clues) -> Basis:
        """What tells a seen row, given the clues of the whole split."""
        if self._trained is None or not clues.digests:
            return "rule"
        if not clues.rows:  # The rule changed, and rules out nothing.
            return "digests"
        return "both" if self._trained.has_copies(np.concatenate(clues.digests), np.concatenate(clues.days)) else "rule"

    def mask(self, basis: Basis | None = None) -> np.ndarray:
        """Without `basis`, the tables are taken for the whole split."""
        basis = basis or self.basis(self.clues())
        seen = np.concatenate([np.zeros(0, bool), *self._by_rule])
        if basis == "rule" or self._trained is None or not self._digests:
            return seen
        held = self._trained.may_hold(np.concatenate(self._digests))
        return held if basis == "digests" else np.asarray(seen | held)


def splits_entities_anew(rule: SplitRule, trained_rows: Sequence[TrainedRows]) -> bool:
    """Whether the rule keeps entities whole, and a model of these rows may know those of its test split."""
    hashed = rule.hashed_rows
    keeps_whole = rule.kind == "hash" and "test" not in rule.ready_made and bool(hashed.key or hashed.grouped_by)
    return keeps_whole and any(each.split_by != hashed.split_by for each in trained_rows)


def seen_entities(
    test: Iterable[pa.Table], rule: SplitRule, trained_rows: Sequence[TrainedRows], trained: RowDigests | None
) -> np.ndarray:
    """The hashes of the test split's entities of which the model may have trained on any row."""
    found = [np.zeros(0)]
    for table in test:
        seen = was_trained_on(table, trained_rows, rule)
        if trained and set(trained.features) <= set(table.column_names):
            seen &= trained.may_hold(digests_of(table, trained.features))
        found.append(np.unique(table[BUCKET].to_numpy()[seen]))
    return np.concatenate(found)
