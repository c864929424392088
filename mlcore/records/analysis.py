"""What is recorded about tf.Transform's analysis, so that a later run can tell whether it still fits."""

import datetime as dt

from mlcore.records.base import Record
from mlcore.records.registry import Source


class Moments(Record):
    """Of the values that are present in each of a feature's numbers."""

    count: list[float]
    mean: list[float]
    variance: list[float]


class Lookups(Record):
    """How one feature's values fared in the vocabulary."""

    total: int
    unknown: int
    tokens: bool = False

    @property
    def unknown_share(self) -> float:
        return self.unknown / max(self.total, 1)


class Summary(Record):
    """Of some examples, by feature."""

    numbers: dict[str, Moments] = {}
    lookups: dict[str, Lookups] = {}
    classes: list[str] = []


class Analysis(Record):
    origin: str
    """The key of the transform output that made it."""
    id: str
    """Differs between attempts, so that examples are never used with another graph than the one that made them."""
    date: dt.date
    recipe: str
    """A digest of the settings."""
    libraries: str
    sources: list[Source]
    partitions: dict[str, dt.date]
    """The files that it read, and the keys that they were parsed under."""
    last_day: dt.date
    """Of the rows that it read."""
    summary: Summary


class AnalysisChoice(Record):
    analysis: Analysis
    offered: str | None
    """`Plan.analysis`. It was kept if it is the origin of `analysis`."""
    reason: str
