"""What is recorded from the transform's analysis to the export."""

import datetime as dt
from typing import Any

from mlcore.records.base import Record
from mlcore.records.data import SplitName, SplitRule, TrainedRows
from mlcore.records.model import Design, InputSpec, LabelSpec, ModelSpec, TensorSpec
from mlcore.records.registry import Source

SAVED_BY_RUN_FN = "model"
"""The folder of the train stage's output that holds what a `run_fn` saved."""


EXAMPLES = "examples"
"""The kind of output that holds one partition's examples."""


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
    """Of tf.Transform, with what a later run needs to tell whether it still fits."""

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


class ExampleFile(Record):
    name: str
    rows: int
    output: str | None = None
    attempt: str = ""
    """Set if it lies in an output of the kind EXAMPLES, and not in the transform's own."""
    days: list[dt.date] = []
    """The first and the last day of such a file's rows."""


class Transformed(Record):
    """Beside it lie `graph/`, which is tf.Transform's output, and the files of examples that name no output."""

    rule: SplitRule
    trained_rows: TrainedRows
    files: dict[SplitName, list[ExampleFile]]
    rows: dict[str, int]
    """Examples in `train`, `eval` and `test`, and rows `dropped`."""
    mean_weight: float = 1.0
    inputs: list[InputSpec]
    """What the graph takes."""
    tensors: list[TensorSpec]
    label: LabelSpec
    class_ids: dict[str, int] = {}
    """The id that a TFX module's `preprocessing_fn` gives each class, if it numbers them."""
    choice: AnalysisChoice | None = None
    """Set where a later run may keep the analysis."""
    notes: list[str] = []


class Trial(Record):
    values: dict[str, Any]
    score: float | None
    """None if the trial failed, or its score was not finite."""


class Search(Record):
    values: dict[str, Any]
    """The best hyperparameters."""
    metric: str
    score: float
    trials: list[Trial]


class Tuned(Search):
    date: dt.date
    """Of the run that searched."""
    recipe: str
    code: str | None
    """Digests of the settings and of the module. A later run reuses the search only if it has the same."""


NETWORK = "network"
"""The name of a blend's member that is trained in steps."""


class Member(Record):
    """One of the models in a blend."""

    name: str
    weight: float
    """0 if it was dropped."""
    scores: dict[str, float | None]
    """Its own, on the eval split."""


class Checkpoint(Record):
    step: int
    epoch: float
    loss: float | None
    """Mean training loss since the checkpoint before. None if it was not finite, and 0 if it is not measured."""
    scores: dict[str, float | None]
    """On the eval split."""
    file: str
    digest: str
    members: list[Member] = []
    """Of a blend, whose scores `scores` then are."""


class Trained(Record):
    checkpoints: list[Checkpoint] = []
    metric: str
    """What checkpoints are chosen by."""
    settings: dict[str, Any]
    """The sizes and rates that were used, with defaults filled in."""
    design: Design | None = None
    """None where the user's `run_fn` built the model."""
    cold_steps: int = 0
    """Steps of the cold training that this one is, or descends from."""
    base_model: int | None = None
    """The version that training continued from."""
    start_reason: str = ""
    stop_reason: str = ""
    trained_rows: list[TrainedRows] = []
    """Of this training and all that it continued."""
    members: dict[str, "Trained"] = {}
    """What was planned for each finished member of a blend."""
    teacher: "Teacher | None" = None


TEACHER_CHECKPOINTS = "teacher/checkpoints"
"""Where a teacher's checkpoints lie among its student's."""


class Teacher(Record):
    trained: Trained
    checkpoint: Checkpoint
    """The one that the student learned from."""


class Selected(Record):
    checkpoint: Checkpoint
    reason: str


class Exported(Record):
    """Beside it lies `model/`, the SavedModel."""

    spec: ModelSpec
    identity: str
    """Equal for two exports of the same model, whatever settings led to them."""
    aliases: list[str] = []
    """Other identities of the same model."""
    trained_rows: list[TrainedRows]


class Refitted(Record):
    """Beside it lies `model/`, which is served in place of the export, unless it has a fault."""

    identity: str = ""
    trained_rows: list[TrainedRows] = []
    fault: str | None = None
