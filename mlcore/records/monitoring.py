"""What is known about the served model, day by day."""

import datetime as dt
from typing import Literal

from mlcore.records.base import Record
from mlcore.records.evaluation import Line
from mlcore.records.validation import Anomaly


class Estimate(Record):
    value: float
    error: float
    """Its standard error."""


class Level(Record):
    """A binary model's mean probability, and the share of the rows that were positive."""

    predicted: float
    observed: float


class SliceScore(Record):
    column: str
    value: str
    rows: int
    score: float | None
    """By the day's `metric`."""
    margin: float | None = None


class VersionScore(Record):
    """One version, judged on the scores that it gave on a day."""

    version: int
    trial: int = 0
    """The `position` of the trial during which it gave them, or 0."""
    rows: int
    score: float | None
    """By the day's `metric`."""
    margin: float | None = None


class Traffic(Record):
    """What one version has scored for `mlcore serve`."""

    rows: int = 0
    failed: int = 0
    """Rows that it could not score. The live version answered those."""
    total: float = 0
    """Of `Task.summary` over the rows."""
    calls: int = 0
    seconds: float = 0

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(**{name: value + getattr(other, name) for name, value in self})


class TrialTraffic(Record):
    """As one server process has counted it."""

    versions: dict[int, Traffic]


class TrialSide(Record):
    version: int
    rows: int
    failed: int
    mean: float | None
    """Of a binary model's probability, a multiclass model's highest, or the values."""
    milliseconds: float | None
    """Of a call of the model, on average."""
    labelled: int = 0
    """How many of the rows the monitor has joined with their outcomes."""
    score: float | None = None
    margin: float | None = None
    """The mean of its daily scores, weighted by rows, and half the width of that mean's 95% interval."""


class TrialComparison(Record):
    metric: str
    direction: Literal["min", "max"] | None
    """None until a day has a score."""
    live: TrialSide
    tried: TrialSide


class MonitoredDay(Record):
    """The version that served a day, judged on that day's rows. It holds no raw rows, and outlives retention."""

    json_indent = None

    date: dt.date
    version: int
    kept: bool = False
    """Whether the figures are of the scores that were given. Otherwise the monitor has scored the rows again."""
    rows: int = 0
    metrics: dict[str, float | None] = {}
    """Empty while the labels have not come, or if `note` says why the day has no score."""
    margins: dict[str, float] = {}
    """Half the width of each metric's 95% interval."""
    metric: str
    """The one that the gate judged the version by."""
    direction: Literal["min", "max"]
    slices: list[SliceScore] = []
    versions: list[VersionScore] = []
    """Where several gave scores, or one was on trial. The other figures are of `version`, which gave the most."""
    calibration: Line | None = None
    """Of a binary model: the mean probability and the share of positives in each tenth of the scale."""
    level: Level | None = None
    confidence: dict[str, Estimate] = {}
    """Of a classifier: its calibration `slope`, which should be 1, and the shares of right answers where it is sure."""
    predictions: list[float] = []
    """Quantiles at equal steps: of a binary model's probability, a multiclass model's highest, or the values."""
    drift: float | None = None
    """The Kolmogorov-Smirnov distance of `predictions` from those of the most similar recent day."""
    drifted: bool = False
    """Whether that is more than chance and the usual change from day to day explain."""
    anomalies: list[Anomaly] = []
    """What is wrong with the day's inputs."""
    replayed: bool = False
    """No model was live on that day yet. The version is the one that a replay of the days had live."""
    note: str = ""
    source: str = ""
    content: str = ""
    """Fingerprints of the files that were read, and of this day's rows in them."""

    @property
    def score(self) -> float | None:
        return self.metrics.get(self.metric)

    @property
    def looks_broken(self) -> bool:
        """Odd predictions count only until the labels say how good they were."""
        return bool(self.anomalies) or (self.drifted and not self.metrics)


class Alert(Record):
    kind: Literal["limit", "decay", "input", "drift", "age"]
    metric: str | None = None
    columns: list[str] = []
    """The inputs that are at fault."""
    date: dt.date
    """The newest day that shows it."""
    since: dt.date
    """The first bad day."""
    version: int
    """The one that served on `date`."""
    message: str


class Monitored(Record):
    """What `mlcore monitor --json` prints."""

    date: dt.date
    days: list[MonitoredDay]
    """Oldest first."""
    alerts: list[Alert]
    """Those that stand on `date`."""


class VariantScore(Record):
    name: str
    score: float | None = None
    """The mean of `daily`. None if no model of the variant went live."""
    difference: float | None = None
    margin: float | None = None
    """From the best variant on the same days, and half the width of its 95% interval."""
    daily: list[float] = []
    trainings: int
    failures: list[str]
    """Each night that failed, with its reason."""
    seconds: float
    """What its stages would have taken with no other variant's work to reuse."""


class Backtest(Record):
    """What `mlcore backtest --json` prints."""

    metric: str
    dates: list[dt.date]
    variants: list[VariantScore]
    best: str
    chosen: str
    advice: str
