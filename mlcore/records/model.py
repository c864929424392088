"""What a model takes, what it predicts, and how its network is built."""

import re
from typing import Any, Literal

from mlcore.config.data import Csv
from mlcore.config.features import FeatureType
from mlcore.config.tasks import TaskName
from mlcore.records.base import Record
from mlcore.records.data import Windowing
from mlcore.records.encoders import EncoderSpec

SPEC_FILE = "assets.extra/mlcore_spec.json"
SETTINGS_FILE = "assets.extra/mlcore_settings.json"
STAND_INS = 32
ValueType = Literal["INT", "FLOAT", "BYTES"]
LABEL = "__label"


class InputProfile(Record):
    """What the training rows held in one input."""

    present: int = 0
    missing: int = 0
    extremes: list[float] = []
    """The least and the greatest of a single number."""
    vocabulary: str = ""
    prefix: str = ""
    """Of a category: the asset that lists its known values, and what their lines start with."""
    known: list[str] = []
    """Its known values, where it has no such asset or fills unknown ones."""
    unknown_share: float = 0.0
    stand_ins: list[int | float | str] = []
    """STAND_INS values spread evenly over the ranks. For an array, the mean of each element."""
    fills_missing: bool = False
    fills_unknown: bool = False
    """Whether training had next to no such value, so that the export puts the stand-ins in its place."""
    max_tokens: int | None = None
    """How much of a text the model reads."""


class InputSpec(Record):
    """One raw input."""

    name: str
    type: FeatureType
    shape: list[int] = []
    """Without the batch dimension."""
    argument: str | None = None
    """Its keyword in Python, where the name cannot be one. TF Serving takes the name itself."""
    profile: InputProfile | None = None


class TensorSpec(Record):
    """One input of the network, as the transform graph makes it."""

    name: str
    kind: Literal["number", "id", "tokens", "tags", "pixels"]
    """float32; int32 indices into an embedding; the indices of a text's tokens or of tags, padded with -1; or an
    image's RGB values, as float32 from 0 to 255."""
    shape: list[int]
    """Without the batch dimension."""
    features: list[str] = []
    """The raw features that it comes from, in the order of its last dimension."""
    mean: list[float] = []
    scale: list[float] = []
    """What was subtracted from each number, and what it was divided by."""
    edges: list[list[float]] = []
    """Set for numbers as they came, with NaN for a missing one: the edges of each one's quantile bins."""
    vocabulary: str = ""
    """Tensors that name the same vocabulary share an embedding."""
    size: int = 0
    """Rows of that embedding."""
    reserved: int = 0
    """Its first rows, which stand for unknown values."""
    buckets: int = 1
    """How many of those belong to each feature."""
    for_head: bool = False
    """It passes the network by, and turns the network's outputs into predictions."""
    for_student: bool = False
    """Its teacher does not read it."""
    encoder: EncoderSpec | None = None
    """Set if it comes from a pretrained encoder, and not from the graph. `mean` and `scale` are then of the encoder's
    final vectors, and the network applies them."""

    @property
    def is_padded(self) -> bool:
        return self.kind in ("tokens", "tags")

    @property
    def holds_ids(self) -> bool:
        return self.kind not in ("number", "pixels")


class LabelSpec(Record):
    """The label, as the training split showed it."""

    task: TaskName
    names: list[str]
    classes: list[str] = []
    """In the order of `probabilities`. For a binary task: the negative class, then the positive."""
    shares: list[float] = []
    """Each class's weighted share of the training split."""
    positive_label: str | None = None
    shape: list[int] = []
    """Of one numeric prediction: [] for one label, [labels] for several, [horizon, labels] for a forecast."""
    mean: list[float] = []
    scale: list[float] = []
    """Mean and standard deviation of each numeric label."""
    never_negative: list[bool] = []
    """For each numeric label, whether the training split has no negative value."""
    loss: str = "squared"
    """Of a regression."""
    point: Literal["median", "mean"] = "median"
    """Of a forecast."""
    quantiles: list[float] = []
    near_zero: list[float] = []
    """For each label of a regression with quantiles: the size below which one is served as 0."""
    band_factors: list[list[float]] = []
    """In an export, for each label and quantile: what calibration multiplied its distance from the median by."""

    @property
    def levels(self) -> list[float]:
        """The quantiles that a model learns. It needs the median, to calibrate the others around it."""
        return sorted({*self.quantiles, 0.5}) if self.quantiles else []

    @property
    def numbered(self) -> bool:
        """Whether every class is a whole number, so that `prediction` is an int64 and not text."""
        return all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", each) for each in self.classes)


class UserCall(Record):
    """How to call a signature that the user's `run_fn` wrote, and how to read its output."""

    takes: Literal["examples", "tensors", "stacked"]
    """Serialized tf.Examples; a tensor for each input; or one tensor with the inputs along its last dimension."""
    types: dict[str, ValueType] = {}
    """Of each input within an example."""
    logits: bool = False
    columns: list[int] = []
    """For each of the label's classes, its column in the output."""


class Spelling(Record):
    """Those of the `data.csv` settings that bear on how an export reads a request."""

    missing: list[str] = []
    decimal: str = "."
    """Of the numbers among `missing`."""
    date_format: str | None = None

    @classmethod
    def of(cls, csv: Csv) -> "Spelling":
        return cls(missing=csv.missing, decimal=(csv.missing and csv.decimal) or ".", date_format=csv.date_format)


class ModelSpec(Record):
    family: str
    inputs: list[InputSpec]
    label: LabelSpec
    threshold: float = 0.5
    windowing: Windowing | None = None
    """For a forecast: how rows become its inputs."""
    spelling: Spelling = Spelling()
    encoders: dict[str, EncoderSpec] = {}
    """By feature: those that the export holds."""
    signature: str = "serving_default"
    output: str | None = None
    """Set for a model that the user's `run_fn` saved: the output that holds its prediction."""
    call: UserCall | None = None


class Defaults(Record):
    """A family's values for the settings that the pipeline file leaves out."""

    hidden_units: list[int]
    dropout: float
    learning_rate: float
    steps: int = 3000
    """About how many steps a training needs, however few the rows."""
    min_epochs: int = 3
    min_batch_size: int = 32
    max_batch_size: int = 512


class Scaling(Record):
    mean: list[float]
    scale: list[float]


class Design(Record):
    """Everything that is needed to build a network again."""

    type: str
    tensors: list[TensorSpec]
    label: LabelSpec
    hidden_units: list[int]
    dropout: float
    embedding_sizes: dict[str, int]
    """By vocabulary."""
    members: int = 1
    """Networks side by side, whose outputs are averaged."""
    temperature: float = 0.0
    """Set for a student, whose targets are its teacher's outputs. Probabilities are softened by it."""
    hyperparameters: dict[str, Any] = {}
    code: str | None = None
    """For a custom model, the digest of its module."""
    forecast: Windowing | None = None
    examples: int = 1
    """In the training split."""
    scaling: dict[str, Scaling] = {}
    """The scaling that the weights expect of each tensor, and of LABEL. After a warm start it is the base model's."""
