"""What is recorded about the data, from source files to the rule that splits their rows."""

import datetime as dt
import math
from typing import TYPE_CHECKING, Literal

from mlcore.config.base import listed
from mlcore.config.data import Role as Role
from mlcore.records.base import Record

if TYPE_CHECKING:
    import numpy as np

SplitName = Literal["train", "eval", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "eval", "test")
_UNIT_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800, "mo": 2_629_746, "y": 31_556_952}


class SourceFile(Record):
    url: str
    size: int
    digest: str
    """Of the content."""
    stamp: str
    """The store's stamp when the digest was taken."""
    linked: str | None = None
    """A digest of the files that its cells name, such as images."""
    partition_values: dict[str, str | None] | None = None
    """Columns that a table's log gives to every row. They override those of `key=value` folders."""

    @property
    def version(self) -> str:
        """Changes whenever its rows do."""
        return f"{self.digest}+{self.linked}" if self.linked else self.digest


class Partition(Record):
    """One day's files, or all the files of a path without `{date}`."""

    date: dt.date | None
    role: Role = "data"
    """Which setting found it: `data.path`, `data.eval_path` or `data.test_path`."""
    files: list[SourceFile]


DAY_SHARDS = "shard"
"""The kind of those outputs that are one shard each."""


class Shard(Record):
    """A Parquet file of typed rows, small enough to hold in memory."""

    path: str
    """Relative to the pipeline's folder in the store."""
    rows: int
    last_day: dt.date | None = None
    """Set where the partition holds every day."""
    key: str | None = None
    """Such a shard's own output, from which it gets its path."""


class ParsedPartition(Record):
    """Rows read equal `rows` plus `dropped` plus `bad_rows`."""

    key: str
    date: dt.date | None
    role: Role
    shards: list[Shard]
    rows: int
    dropped: int = 0
    """Rows without a label."""
    bad_rows: int = 0
    """Unreadable rows that were set aside."""
    days: dict[dt.date, int] = {}
    """Rows on each day. Empty where rows have no day."""
    zoned: bool = False
    """Whether `data.time_column` was written with a zone."""


GroupKind = Literal["entities", "copies", "events"]


class Grouping(Record):
    """How a split by hash departs from hashing each whole row."""

    kind: GroupKind
    columns: list[str] = []
    """Rows that are equal in these stay together. With none, even equal rows are spread over the splits."""
    common: list[int] = []
    """The hashes of those values that are too common to mark a group. Their rows are spread too."""


class TrainedRows(Record):
    """Rows that a model has trained on."""

    days: list[tuple[dt.date, dt.date]] | None
    """Inclusive ranges. None means rows of any day, or of none."""
    key: str | None = None
    """The column that was hashed. None is the whole row."""
    hash_version: int = 1
    below: float = 1.0
    """Of those days' rows, the ones whose hash is below this."""
    grouped_by: list[str] = []
    """The features that were hashed in place of the whole row."""

    @property
    def split_by(self) -> tuple[object, ...]:
        """Equal for two splits in which every row has the same hash."""
        return self.key, tuple(self.grouped_by), None if self.key or self.grouped_by else self.hash_version


def last_day_of(rows: list[TrainedRows]) -> dt.date | None:
    return max((last for each in rows for _, last in each.days or []), default=None)


class Step(Record):
    """The time between the rows of a series."""

    count: int
    unit: str

    @property
    def seconds(self) -> int:
        """A month has its mean length."""
        return self.count * _UNIT_SECONDS[self.unit]

    @property
    def months(self) -> int:
        """0 for a step of a fixed length."""
        return self.count * {"mo": 1, "y": 12}.get(self.unit, 0)

    def __str__(self) -> str:
        units = ["mo", "y"] if self.months else ["s", "min", "h", "d", "w"]
        unit = [each for each in units if self.seconds % _UNIT_SECONDS[each] == 0][-1]
        return f"{self.seconds // _UNIT_SECONDS[unit]}{unit}"


class Windowing(Record):
    """How a forecast's rows become windows: its settings, with every default resolved against the data."""

    input_window: int
    horizon: int
    time_column: str
    series_key: str | list[str] | None
    labels: list[str]
    shapes: dict[str, list[int]]
    """For each raw input, the steps that it covers in a window: `[steps]`, or `[]` if it is static."""
    step: Step
    season: int
    max_gap: int
    min_history: int
    spans_years: bool = False
    """Whether the data is long enough to learn the time of year from."""
    timezone: str = "UTC"
    """Whose calendar the steps follow. Times that were written without a zone keep their clock, as UTC."""
    weekdays: list[int] = []
    """The days of the week that have steps, with Monday as 0. Empty if all do."""
    absent_is_zero: bool = False

    @property
    def keys(self) -> list[str]:
        return list(listed(self.series_key) or [])


class WildLabels(Record):
    """The values of one numeric label that lie far beyond all others."""

    column: str
    below: float | None
    above: float | None
    """The nearest wild value on each side that has one."""
    count: int
    farthest: float
    usual: tuple[float, float]
    """The range of all other values."""

    def covers(self, labels: "np.ndarray") -> "np.ndarray":
        low, high = (math.nan if each is None else each for each in (self.below, self.above))
        return (labels <= low) | (labels >= high)

    def __str__(self) -> str:
        which = "1 wild label," if self.count == 1 else f"{self.count:,} wild labels, such as"
        return (
            f"{self.column!r} has {which} {self.farthest:.10g}, where all others lie from {self.usual[0]:.4g} to "
            f"{self.usual[1]:.4g}. Wild labels are left out of training and of the metrics. If they are true values, "
            "set `split.keep_wild_labels: true`."
        )


class SplitRule(Record):
    """The split, resolved against the days that exist."""

    kind: Literal["days", "hash"]
    first_day: dt.date | None = None
    last_day: dt.date | None = None
    """Rows outside these two are in no split."""
    eval_from: dt.date | None = None
    test_from: dt.date | None = None
    """With kind `days`: training rows precede `eval_from`, eval rows precede `test_from`."""
    gap_days: int = 0
    """Rows of this many days before `eval_from` are in no split."""
    key: str | None = None
    hash_version: int = 1
    grouping: Grouping | None = None
    eval_share: float = 0.0
    test_share: float = 0.0
    """With kind `hash`: the highest hashes are test rows, the next eval rows."""
    ready_made: list[SplitName] = []
    """Splits that come from files of their own."""
    has_eval: bool = True
    windowing: Windowing | None = None
    """Set for a forecast, whose examples are windows."""
    partial_horizons: SplitName | None = None
    """The split whose windows may reach past their series' last label in it. The steps beyond have no target."""
    wild_labels: list[WildLabels] = []
    """Their rows are in no split. In a forecast they count as blank."""

    @property
    def hashed_rows(self) -> TrainedRows:
        """All rows, as this rule hashes them."""
        grouped_by = self.grouping.columns if self.grouping else []
        return TrainedRows(days=None, key=self.key, hash_version=self.hash_version, grouped_by=grouped_by)
