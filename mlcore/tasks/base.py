"""The interface of a task, in the order in which a run asks it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from mlcore.config import Pipeline
from mlcore.libraries import np, pa, tf
from mlcore.records.base import Record
from mlcore.records.evaluation import Curves
from mlcore.records.model import LabelSpec
from mlcore.tasks.scored import Metric, Scored


class LabelTally(Record):
    """What one piece of the training split shows of the label."""

    rows: int
    classes: dict[str, float] = {}
    """The weight of each."""
    weight: list[float] = []
    mean: list[float] = []
    variance: list[float] = []
    lowest: list[float] = []
    zeros: list[float] = []
    """The weight of the values that are 0."""


class ServedColumn(NamedTuple):
    """A column that a prediction adds to a row."""

    type: pa.DataType
    output: str
    position: int = 0
    """Among the values that this output of the SavedModel has for one row."""


@dataclass(frozen=True)
class Task(ABC):
    """Class methods answer from the settings alone. An instance also knows the label as training found it."""

    label: LabelSpec

    metrics: ClassVar[Mapping[str, Metric]]
    loss_metric: ClassVar[str]
    """Defined on any rows, and better when lower. It is compared where the gate's own metric is undefined."""
    main_output: ClassVar[str] = "prediction"
    """The served output that metrics take."""
    settings: ClassVar[tuple[str, ...]] = ()
    """The settings that only some tasks have, such as `train.loss`."""
    classifies: ClassVar[bool] = False
    """Whether a target is the index of one class, and the outputs are the classes' probabilities."""
    estimates_values: ClassVar[bool] = False
    """Whether the outputs estimate numbers of any size, so that a few wild ones can outweigh the rest in `rmse`."""
    has_windows: ClassVar[bool] = False
    """Whether an example is a window of a series, and not one row."""
    blend_prior: ClassVar[float] = 0
    """How strongly a blend's weights are drawn towards equal ones, however many examples the eval split has."""
    blend_cutoff: ClassVar[float] = math.inf
    """A member whose loss is over so many times the best one's gets no weight."""
    student_temperature: ClassVar[float] = 1
    """How much a student softens its teacher's probabilities."""

    # Settings and labels

    @classmethod
    def label_type(cls, config: Pipeline) -> str:
        """The column type as which the label is read."""
        return "number"

    @classmethod
    def check(cls, config: Pipeline) -> None:
        """Raise a ValueError for settings that do not suit the task."""
        return

    @classmethod
    def needs_own_training(cls, config: Pipeline) -> str | None:
        """The setting that a model from the user's `run_fn` cannot follow, if there is one."""
        return None

    @classmethod
    def key_columns(cls, config: Pipeline) -> list[str]:
        """The columns that say which rows belong together. They are read as text."""
        return []

    @classmethod
    def quantile_levels(cls, config: Pipeline) -> list[float]:
        return []

    @classmethod
    def metric_names(cls, quantiles: Sequence[float]) -> list[str]:
        """The metrics of a model with these quantiles."""
        return list(cls.metrics)

    @classmethod
    def means_no_label(cls, config: Pipeline, marker: str) -> bool:
        """Whether a label that is read as text is missing if it equals this marker of missing numbers, such as `na`."""
        return False

    @classmethod
    def spelling(cls, value: str) -> str:
        """The one form of a label's text by which validation counts it."""
        return value

    @classmethod
    @abstractmethod
    def target_column(cls, config: Pipeline, table: pa.Table) -> pa.Array | pa.ChunkedArray:
        """What each parsed row should predict. The column that `group` names has a number for each group."""

    @classmethod
    @abstractmethod
    def tally(cls, config: Pipeline, column: pa.ChunkedArray, weights: np.ndarray) -> LabelTally: ...

    @classmethod
    @abstractmethod
    def label_spec(cls, config: Pipeline, tallies: Sequence[LabelTally]) -> LabelSpec:
        """Raises a DataError for labels that cannot be learned."""

    def label_warnings(self, tallies: Sequence[LabelTally]) -> list[str]:
        return []

    @abstractmethod
    def targets(self, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """A target column as the array of [rows, *label.shape] that losses and metrics take."""

    def groups(self, targets: np.ndarray) -> np.ndarray | None:
        """Each row's group, if the loss and the metrics compare rows. Batches and samples then keep groups whole."""
        return None

    # Learning

    @property
    @abstractmethod
    def units(self) -> int:
        """How many raw outputs a model computes for each example."""

    @property
    def output_shape(self) -> list[int]:
        """Of what `outputs` gives for one example."""
        return self.label.shape

    @property
    def initial_bias(self) -> float | list[float]:
        """Of all of a network's raw outputs, or of each."""
        return 0.0

    @abstractmethod
    def losses(self, raw: Any, targets: tf.Tensor) -> tf.Tensor:
        """One for each example, from a network's raw outputs."""

    @abstractmethod
    def outputs(self, raw: Any) -> tf.Tensor:
        """What raw outputs stand for: probabilities [batch, classes], or values in the label's own units."""

    def quantiles(self, raw: Any) -> tf.Tensor:
        """[batch, *label.shape, levels], in order, and before any calibration. Asked only if the label has some."""
        raise NotImplementedError

    @abstractmethod
    def tree_objective(self, booster: int) -> dict[str, Any]:
        """LightGBM's options for one column of `tree_targets`. The trees' raw scores must mean what a network's do."""

    @abstractmethod
    def tree_targets(self, targets: np.ndarray) -> np.ndarray:
        """[rows, boosters], with NaN for what is unknown."""

    def blend_terms(self, scored: Scored) -> np.ndarray:
        """All that `blend_losses` needs of a model's outputs, in a form that averages as they do."""
        return scored.outputs.astype(np.float64)

    @abstractmethod
    def blend_losses(self, scored: Scored, terms: np.ndarray) -> np.ndarray:
        """One for each example. `scored` has the targets, and `terms` may be the weighted mean of several models'."""

    # Serving

    def named_outputs(self, outputs: tf.Tensor, threshold: float) -> dict[str, tf.Tensor]:
        """What the SavedModel returns."""
        return {"prediction": outputs}

    @property
    def served_columns(self) -> dict[str, ServedColumn]:
        """By name. It is plain data, so that a model's loader for MLflow can follow it without mlcore."""
        return {"prediction": ServedColumn(pa.float32(), "prediction")}

    @property
    def column_types(self) -> dict[str, pa.DataType]:
        return {name: each.type for name, each in self.served_columns.items()}

    def columns(self, named: Mapping[str, np.ndarray]) -> list[pa.Array]:
        """The served columns, from what the SavedModel returned."""
        flat = {name: each.reshape(len(each), math.prod(each.shape[1:])) for name, each in named.items()}
        return [
            pa.array(flat[output][:, position]).cast(kind) for kind, output, position in self.served_columns.values()
        ]

    def explained(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The main output as scores [rows, n] whose effects add up, and for each row the one that reasons explain."""
        return outputs.reshape(len(outputs), math.prod(outputs.shape[1:])), np.zeros(len(outputs), int)

    # Evaluation

    @property
    def main_metric(self) -> str:
        return next(iter(self.metrics))

    @property
    def default_metric(self) -> str:
        """For selection and the gate. It is the main one, unless that would mislead on this label."""
        return self.main_metric

    @abstractmethod
    def trivial(self, scored: Scored) -> tuple[str, Scored]:
        """The name of a predictor that has learned nothing, and its outputs on the same rows."""

    def condensed(self, scored: Scored) -> Scored:
        return scored

    def thresholded(self, scored: Scored) -> Scored:
        """As a binary task's scores, with a row for each choice that `threshold` makes."""
        return scored

    def for_user_metric(self, scored: Scored) -> tuple[np.ndarray, np.ndarray]:
        """The targets and the predictions that a metric of the user's own gets."""
        return scored.targets, scored.outputs

    def class_rows(self, scored: Scored) -> np.ndarray | None:
        """The rows of each class, if a comparison needs enough of every one."""
        return None

    def mismatch(self, earlier: LabelSpec) -> str | None:
        """Why an earlier model of this task and label predicts something else, if it does."""
        return None

    def label_counts(self, column: pa.ChunkedArray) -> Counter[str]:
        """How often a target column holds each class, as the files spell it."""
        return Counter()

    def new_label_notes(self, counts: Counter[str]) -> list[str]:
        """On the test split's classes that training never saw. Raises a DataError if they show bad data."""
        return []

    def outcomes(self, scored: Scored) -> Counter[Any]:
        """Counts that the plots need of all rows."""
        return Counter()

    @abstractmethod
    def plots(self, candidate: Scored, baseline: Scored | None, outcomes: Counter[Any]) -> Curves:
        """The few points that the report draws. The rows may be a sample."""

    # Monitoring

    def summary(self, outputs: np.ndarray) -> np.ndarray:
        """One number for each row, whose distribution is watched for drift."""
        return np.asarray(outputs.reshape(len(outputs), -1).mean(axis=1))

    def reliability(self, scored: Scored) -> dict[str, Any]:
        """The fields of a `MonitoredDay` that say how far the model's confidence can be trusted."""
        return {}
