"""Finds the test rows that one model has trained on: by the split rule, and by digests of what the rows hold.

The rule alone cannot tell: a stuck export repeats rows under a new date, and a change to a column that no model uses
gives every row another hash.
"""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from mlcore.data.columns.declared import BUCKET, DAY, TARGET
from mlcore.data.hashing import row_hashes
from mlcore.data.ingest.split_rules import was_trained_on
from mlcore.records.data import SplitRule, TrainedRows

_MOST_KEPT = 500_000
_LABEL_BITS = np.uint64(0xFFFF)
_FEWEST_COPIES = 10
_FEWEST_OTHER_LABELS = 4
SeenBy = Literal["rule", "digests", "both"]


@dataclass(frozen=True)
class DigestCounts:
    """Of a large split only the lowest digests are kept, which are a fair sample."""

    digests: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, table: pa.Table, features: Sequence[str]) -> Self:
        return cls(*np.unique(digests_of(table, features), return_counts=True)) if table.num_rows else cls()

    def __add__(self, other: Self) -> Self:
        low = other.digests <= self.digests[-1] if len(self.digests) == _MOST_KEPT else slice(None)
        digests, places = np.unique(np.concatenate([self.digests, other.digests[low]]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([self.counts, other.counts[low]]))
        return type(self)(digests[:_MOST_KEPT], counts[:_MOST_KEPT])


@dataclass(frozen=True)
class RowDigests:
    features: list[str]
    digests: np.ndarray
    """Distinct and sorted. The high bits of each come from a row's features, and the low ones from its label."""
    repeated: float
    """The share of training rows that equal another."""

    @classmethod
    def of(cls, tables: Iterable[pa.Table], features: Sequence[str]) -> Self:
        return cls.counted(sum((DigestCounts.of(table, features) for table in tables), DigestCounts()), features)

    @classmethod
    def counted(cls, found: DigestCounts, features: Sequence[str]) -> Self:
        counts = found.counts
        return cls(list(features), found.digests, float(counts[counts > 1].sum() / max(float(counts.sum()), 1)))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = np.load(io.BytesIO(content))
        return cls(arrays["features"].tolist(), arrays["digests"], float(arrays["repeated"]))

    def to_bytes(self) -> bytes:
        np.savez(content := io.BytesIO(), features=self.features, digests=self.digests, repeated=self.repeated)
        return content.getvalue()

    def joined(self, other: "RowDigests | None") -> Self:
        """With the other's rows too. `repeated` stays as it is."""
        if other is None or other.features != self.features:
            return self
        return replace(self, digests=np.union1d(self.digests, other.digests)[:_MOST_KEPT])

    def may_hold(self, digests: np.ndarray) -> np.ndarray:
        """For each row, whether a training row has its features, or the sample cannot tell."""
        return np.asarray(_among(digests | _LABEL_BITS, self.digests | _LABEL_BITS) | ~self.sampled(digests))

    def has_copies(self, digests: np.ndarray, days: np.ndarray) -> bool:
        """Whether more of these rows equal a training row than chance explains. Coarse features often match."""
        rows = pd.DataFrame({"features": digests | _LABEL_BITS, "day": days})[self.sampled(digests)]
        equal = rows.groupby(["features", "day"])["day"].transform("size")
        rare = digests[equal.index[equal == 1]]
        matched = rare[self.may_hold(rare)]
        if len(matched) < _FEWEST_COPIES:
            return False
        # Two estimates of how often a row that is alone in its day has an equal by chance. Repeated days spoil the
        # first, and clumps of equal rows the second, which is Good-Turing's. Either can only come out too high.
        days_of_training = len(self.digests) * rows["day"].nunique() / len(rows)
        chance = min(self.repeated, ((equal == 2).sum() + 2) / len(rare) * days_of_training)
        if len(matched) < 2 * chance * len(rare):
            return False
        # The same shops may come back each day with new labels. Only a copy brings its label along.
        shuffled = matched & ~_LABEL_BITS | np.random.default_rng(0).permutation(matched) & _LABEL_BITS
        new, new_if_shuffled = (int(np.count_nonzero(~_among(each, self.digests))) for each in (matched, shuffled))
        return bool(new_if_shuffled >= max(_FEWEST_OTHER_LABELS, 10 * new))

    def sampled(self, digests: np.ndarray) -> np.ndarray:
        return np.asarray((digests <= self.digests[-1]) | (len(self.digests) < _MOST_KEPT))


def digests_of(table: pa.Table, features: Sequence[str]) -> np.ndarray:
    return np.asarray(
        row_hashes(table[name] for name in features) & ~_LABEL_BITS | row_hashes([table[TARGET]]) & _LABEL_BITS
    )


def _among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return np.asarray(ordered[np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)] == values)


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
