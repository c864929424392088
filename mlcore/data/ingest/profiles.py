"""What is kept of a partition's statistics: enough to judge it, and to judge later days against it."""

from collections import Counter
from collections.abc import Iterable
from typing import Self

from mlcore.config import Pipeline
from mlcore.data.columns.declared import Column, columns_of
from mlcore.records.base import Record

TOP_VALUES = 200


class ProfileSettings(Record):
    columns: list[Column]
    task: str
    """It says which spellings of a label count as one."""
    listed_values: int
    """How many of a category's values TFDV lists. A schema's domain is checked against that list."""

    @classmethod
    def of(cls, config: Pipeline) -> Self:
        listed = 1000 if config.validation.schema_file else TOP_VALUES
        return cls(columns=columns_of(config), task=config.task, listed_values=listed)


class ColumnProfile(Record):
    """A text is measured by its length, a timestamp by its hour of day, and an array by its elements."""

    present: int
    """Rows that have a value. A number that float32 cannot hold counts as missing, as it does for the model."""
    whole: bool = False
    """Whether every value is a whole number, or a category that is spelled as one."""
    sampled: int = 0
    """The rows behind the figures below, which for all but a category come from a sample."""
    quantiles: list[float] = []
    """At equal steps, from the least value to the greatest. Empty for a category."""
    zeros: float = 0.0
    """The share of the values that are zero."""
    log_size: float | None = None
    log_spread: float = 0.0
    """Mean and deviation of ln|x| over the values that are not zero. A change of unit moves only the mean."""
    values: dict[str, int] = {}
    """A category's most frequent values, with their rows."""
    distinct: int = 0
    checksum: int | None = None
    """Equal on two days on which the column holds the same values with the same labels, in any order."""
    items: int = 0
    """Of a list of tags: those of all rows."""
    aspects: dict[str, "ColumnProfile"] = {}
    """Its further measures, such as an image's size."""

    @property
    def constant(self) -> bool:
        return self.quantiles[0] == self.quantiles[-1] if self.quantiles else self.distinct == 1

    @property
    def median(self) -> float:
        return self.quantiles[len(self.quantiles) // 2]

    @property
    def total(self) -> int:
        """What `values` counts the most frequent of."""
        return self.items or self.present

    def share(self, value: str) -> float:
        return self.values.get(value, 0) / self.total


class UnusableCells(Record):
    """Those of a column whose image is lost or broken. The other figures count them as missing."""

    counts: dict[str, int]
    """By reason."""
    first: str
    """One of them, with its cure."""

    def __add__(self, other: "UnusableCells") -> "UnusableCells":
        return UnusableCells(counts=dict(Counter(self.counts) + Counter(other.counts)), first=self.first)

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def __str__(self) -> str:
        counts = (
            f"{count:,} {reason if count == 1 else reason.replace('is', 'are', 1)}"
            for reason, count in self.counts.items()
        )
        return f"{', '.join(counts)}. For example, {self.first}"


class Profile(Record):
    rows: int = 0
    dropped: int = 0
    """Rows without a label, which no other figure counts."""
    alike_pairs: float = 0.0
    """The share of pairs of rows that are nearly the same, beyond chance. A clump of half the rows gives 0.25."""
    columns: dict[str, ColumnProfile] = {}
    correlations: dict[str, dict[str, float]] = {}
    """For each column, its correlations with the label, by a phrase that says what was paired."""
    unusable: dict[str, UnusableCells] = {}


def pooled_values(days: Iterable[ColumnProfile]) -> Counter[str]:
    pooled: Counter[str] = Counter()
    for day in days:
        pooled.update(day.values)
    return pooled
