"""Finds the test rows that one model has trained on: by the split rule, and by what the rows hold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import BUCKET, DAY
from mlcore.data.ingest.split_rules import was_trained_on
from mlcore.evaluation.row_digests import RowDigests, digests_of
from mlcore.records.data import SplitRule, TrainedRows

SeenBy = Literal["rule", "digests", "both"]


@dataclass(frozen=True)
class UnseenSample:
    """Of the rows that the split rule takes for unseen: their number, and the digests and days of a sample."""

    rows: int
    digests: list[np.ndarray]
    days: list[np.ndarray]

    def __add__(self, other: Self) -> Self:
        return type(self)(self.rows + other.rows, self.digests + other.digests, self.days + other.days)


@dataclass(frozen=True)
class SeenRows:
    """Takes the test split table by table. Only the whole of it shows whether equal rows are copies."""

    rule: SplitRule
    trained_rows: Sequence[TrainedRows]
    trained: RowDigests | None
    entities: np.ndarray | None = None
    """The split's hashes of the entities that the model has seen, where it was split otherwise."""

    def mask(self, tables: Iterable[pa.Table]) -> np.ndarray:
        """For each row of a whole split, whether the model has trained on it."""
        found = [self.matches(table) for table in tables]
        seen_by = self.seen_by(sum((sample for _, sample in found), UnseenSample(0, [], [])))
        return np.concatenate([np.zeros(0, bool), *(masks[seen_by] for masks, _ in found)])

    def matches(self, table: pa.Table) -> tuple[dict[SeenBy, np.ndarray], UnseenSample]:
        """The table's seen rows by each way of telling them, and its part of what decides between those."""
        if self.entities is None:
            by_rule = was_trained_on(table, self.trained_rows, self.rule)
        else:
            by_rule = np.isin(table[BUCKET].to_numpy(), self.entities)
        unseen = int(np.count_nonzero(~by_rule))
        if not (self.trained and set(self.trained.features) <= set(table.column_names)):
            return {"rule": by_rule}, UnseenSample(unseen, [], [])
        digests, days = digests_of(table, self.trained.features), table[DAY].cast(pa.int32()).fill_null(0).to_numpy()
        held, chosen = self.trained.may_hold(digests), ~by_rule & self.trained.sampled(digests)
        sample = UnseenSample(unseen, [digests[chosen]], [days[chosen]])
        return {"rule": by_rule, "digests": held, "both": by_rule | held}, sample

    def seen_by(self, sample: UnseenSample) -> SeenBy:
        """What tells a seen row, given the sample of the whole split."""
        if self.trained is None or not sample.digests:
            return "rule"
        if not sample.rows:  # The rule changed, and rules out nothing.
            return "digests"
        return (
            "both" if self.trained.has_copies(np.concatenate(sample.digests), np.concatenate(sample.days)) else "rule"
        )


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
