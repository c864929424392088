"""Everything that is needed to build a network again."""

from typing import Any

from mlcore.records.base import Record
from mlcore.records.data import Windowing
from mlcore.records.model import LabelSpec, TensorSpec

LABEL = "__label"


class Defaults(Record):
    """A family's values for the settings that the pipeline file leaves out."""

    hidden_units: list[int]
    dropout: float
    learning_rate: float
    steps: int = 3000
    """About how many steps a training needs, however few the rows."""
    min_batch_size: int = 32
    max_batch_size: int = 512


class Scaling(Record):
    mean: list[float]
    scale: list[float]


class Design(Record):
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
