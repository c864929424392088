"""What the evaluate stage hands on."""

from typing import Literal

from mlcore.records.base import Record

CURVES_FILE = "curves.json"
DIGESTS_FILE = "row_digests.npz"
Outcome = Literal["passed", "failed", "not judged"]
IMPORTANCE_FILE = "importance.json"
"""In the output of the evaluate stage."""


class Comparison(Record):
    """One metric of two models on the same rows. A margin is how far the bootstrap's bounds lie from a value."""

    metric: str
    direction: Literal["min", "max"] | None = None
    """None for a metric of the user's own that nothing is decided by."""
    candidate: float | None
    other: float | None = None
    candidate_margin: float | None = None
    other_margin: float | None = None
    margin: float | None = None
    """Of the difference."""
    other_error: float | None = None
    """The standard error of `other`."""

    @property
    def difference(self) -> float | None:
        return None if self.candidate is None or self.other is None else self.candidate - self.other

    @property
    def gain(self) -> float | None:
        """The difference, positive where the candidate is better."""
        if self.difference is None or self.direction is None:
            return None
        return self.difference if self.direction == "max" else -self.difference

    def is_better(self) -> bool:
        """Whether the candidate is better with confidence."""
        return self.gain is not None and self.margin is not None and self.gain - self.margin > 0

    def is_worse(self, by: float = 0.0) -> bool:
        """Whether, with confidence, the candidate is worse by more than this."""
        return self.gain is not None and self.margin is not None and self.gain + self.margin < -by


class SliceResult(Record):
    column: str
    value: str
    rows: int
    comparison: Comparison
    outcome: Outcome
    note: str = ""
    """Why it was not judged."""


class Check(Record):
    name: str
    outcome: Outcome
    text: str


class Served(Record):
    """A model as it would be served, measured where the evaluate stage ran."""

    metrics: dict[str, float | None]
    size: int
    """Of the SavedModel, in bytes."""
    latency: float
    """Median seconds for one row."""
    rows_a_second: float


class Evaluation(Record):
    """Beside it lie `curves.json` and, but for a forecast, the digests of the rows that the model trained on."""

    passed: bool
    reason: str
    gate_skipped: bool = False
    metric: str
    """The one that the gate compared."""
    metrics: dict[str, float | None]
    """Of the exported model on the test split. None where a metric is undefined."""
    student: Served | None = None
    teacher: Served | None = None
    baseline: int | None = None
    best: int | None = None
    """The best recent version, if that is not the candidate itself."""
    checks: list[Check] = []
    confidence: float = 0.95
    """Of each bound by itself."""
    rows: int = 0
    """Test rows behind `metrics`."""
    compared_rows: int = 0
    """Those of them on which the baseline was compared."""
    comparisons: list[Comparison] = []
    """Every metric, with the baseline's where one was compared."""
    slices: list[SliceResult] = []
    notes: list[str] = []
    request: str | None = None
    """The JSON body of a TF Serving request for one test row."""


class Line(Record):
    x: list[float]
    y: list[float]


class BinaryCurves(Record):
    roc: Line
    precision_recall: Line
    calibration: Line


class Confusion(Record):
    classes: list[str]
    has_rest: bool
    """Whether a last row and column hold all other classes."""
    counts: list[list[int]]
    """A row for each true class, a column for each predicted one."""


class TagScore(Record):
    tag: str | None
    """None stands for all tags that training never saw."""
    rows: int
    """That have it."""
    pr_auc: float | None
    precision: float | None
    recall: float | None
    f1: float | None


class Residuals(Record):
    label: str
    actual: list[float]
    predicted: list[float]


class ForecastSample(Record):
    label: str
    rank: str
    """Where this window's error lies among all."""
    actual: list[float | None]
    predicted: list[float | None]
    naive: list[float | None]
    statistical: list[float | None] = []
    quantiles: dict[str, list[float | None]] = {}
    """By name, such as p10, in rising order."""


class Curves(Record):
    """What the report plots. Each is small, however many rows were scored."""

    candidate: BinaryCurves | None = None
    baseline: BinaryCurves | None = None
    confusion: Confusion | None = None
    tags: list[TagScore] = []
    grades: Line | None = None
    """Of a ranking: the mean grade at each of the first positions."""
    residuals: list[Residuals] = []
    forecasts: list[ForecastSample] = []


class Importance(Record):
    metric: str
    rows: int
    """The test examples that it was measured on."""
    importance: dict[str, float]
    """How much worse the metric gets when the feature is shuffled among the examples. The largest comes first."""
    unmeasured: int = 0
    """Features that are left out, because time allowed only for shuffling them in groups, or not at all."""
    baseline: int | None = None
    baseline_importance: dict[str, float] = {}
    """Of that version, on the same examples."""

    def largest_changes(self, count: int) -> list[tuple[str, float]]:
        """Features and how much they gained on the baseline. Those that hardly moved are left out."""
        changes = {name: self.importance[name] - before for name, before in self.baseline_importance.items()}
        least = 0.02 * max(map(abs, self.importance.values()))
        moved = [(name, change) for name, change in changes.items() if abs(change) > least]
        return sorted(moved, key=lambda each: -abs(each[1]))[:count]
