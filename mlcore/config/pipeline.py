"""The top level of the pipeline file, and the checks that span sections."""

from collections.abc import Collection
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, ValidationInfo, field_validator, model_validator

from mlcore.config.base import Address, ModuleReference, Name, Names, Section
from mlcore.config.data import Data, Split
from mlcore.config.events import DATE, Events, LogName, Outcome, event_faults
from mlcore.config.execution import PLACED_LIKE, STAGE_ORDER, Beam, Placement, StageName
from mlcore.config.features import FeatureSetting, Transform
from mlcore.config.forecast import Forecast, Quantiles
from mlcore.config.gate import Gate, ThresholdTarget
from mlcore.config.history import Features, History, HistoryColumn
from mlcore.config.model_types import ANCHORED, BINNED, MODEL_TYPES
from mlcore.config.monitor import Monitor, Prediction
from mlcore.config.publish import Card, Publish
from mlcore.config.retention import Retention
from mlcore.config.schedule import Schedule
from mlcore.config.tasks import TASKS, TaskName, load_task
from mlcore.config.training import Model, Select, Train
from mlcore.config.tuning import Tune
from mlcore.config.validation import Validation
from mlcore.errors import ConfigError

Threshold = Annotated[
    Annotated[float, Field(ge=0, le=1), Tag("[number]")] | Annotated[ThresholdTarget, Tag("[target]")],
    Discriminator(lambda value: "[target]" if isinstance(value, dict | ThresholdTarget) else "[number]"),
]


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


@dataclass(frozen=True)
class Origin:
    """The file that settings were read from. Equal settings are equal wherever they came from."""

    file: Path | None = field(default=None, compare=False)
    arguments: str = field(default="CONFIG", compare=False)
    """What names the pipeline and its store in a command."""


class Pipeline(Section):
    """One retraining pipeline."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=100)]
    """The DAG's id, and the pipeline's folder under `root`: letters, digits, `_`, `.` and `-`."""
    task: TaskName
    """What the model predicts."""
    label: Annotated[Names, Field(min_length=1)]
    """The column to predict. Regression and forecasts may list several, and a multilabel task its 0/1 columns."""
    positive_label: Annotated[
        str | None, BeforeValidator(_as_text, json_schema_input_type=str | float | bool | None)
    ] = None
    """The positive class of a binary task. Needed unless the labels are 0/1, true/false or yes/no."""
    features: Features
    """The model's inputs: each column's type, or `{type: ..., options}`."""
    label_inputs: dict[Name, FeatureSetting] | None = None
    """Set when your `preprocessing_fn` derives the label: the columns that it needs besides the features."""
    weight: Name | None = None
    """A column of row weights for the loss, the metrics and the gate."""
    threshold: Threshold | None = None
    """The probability from which a binary model predicts the positive class, or a target to fit it to. Default: 0.5,
    or the one with the best F1 score on the eval split if 0.5 flags none of its positive rows. A multilabel task takes
    a number, for all tags."""
    quantiles: Quantiles = []
    """Quantiles that a regression predicts as well, in rising order, such as `[0.1, 0.9]` for an 80% interval."""
    group: Name | None = None
    """For a ranking: the column, such as a search's id, whose rows are put in order among themselves."""
    events: dict[LogName, Events] = {}
    """Logs of events by name, for `data.each`, `outcome` and features of `type: history`."""
    outcome: Outcome | None = None
    data: Data
    split: Split = Field(default_factory=Split)
    validation: Validation = Field(default_factory=Validation, alias="validate")
    transform: Transform = Transform()
    model: Model = Field(default_factory=Model)
    tune: Tune | None = None
    train: Train = Field(default_factory=Train)
    select: Select = Field(default_factory=Select)
    gate: Gate = Field(default_factory=Gate)
    forecast: Forecast | None = None
    schedule: Schedule = Field(default_factory=Schedule)
    monitor: Monitor = Monitor()
    publish: Publish = Publish()
    predict: Prediction = Prediction()
    retention: Retention = Field(default_factory=Retention)
    card: Card = Card()
    module_file: ModuleReference | None = None
    """A Python file, or an import path, that holds your own functions."""
    beam: Beam = Field(default_factory=Beam)
    stages: dict[StageName, Placement] = Field(default_factory=dict)
    """Where each stage runs, by stage name. `default` applies to all."""
    root: Address = Field(default=".mlcore", validate_default=True)
    """Where everything is stored: a folder, or a gs:// or s3:// address."""
    _origin: Origin = Origin()

    @property
    def origin(self) -> Origin:
        return self._origin

    def read_from(self, origin: Origin) -> Self:
        self._origin = origin
        return self

    @property
    def classifies(self) -> bool:
        return bool(load_task(self.task).classifies)

    @property
    def has_windows(self) -> bool:
        """Whether an example is a window of a series, and not one row."""
        return bool(load_task(self.task).has_windows)

    @property
    def spans_partitions(self) -> bool:
        """Whether rows of several partitions may belong together, in a window or a group."""
        return self.has_windows or bool(self.group)

    @property
    def derives_label(self) -> bool:
        return self.label_inputs is not None

    @property
    def has_encoders(self) -> bool:
        return any(each.encoder for each in self.features.values())

    @property
    def fine_tunes(self) -> bool:
        return any(each.fine_tune for each in self.features.values())

    @property
    def histories(self) -> dict[str, History]:
        """The features of `type: history`. `features` has their columns, as numbers."""
        return {each.feature: each.history for each in self.features.values() if isinstance(each, HistoryColumn)}

    @property
    def uses_events(self) -> bool:
        return bool(self.outcome or self.data.each or self.histories)

    @property
    def key(self) -> list[str]:
        """The columns of `predict.key`, or of its default, that tell one day's rows apart. So `date` is left out."""
        return [name for name in self.predict.key or (self.data.each.by if self.data.each else []) if name != DATE]

    @property
    def has_days(self) -> bool:
        """Whether each row belongs to a day."""
        return self.data.dated or self.data.time_column is not None

    @property
    def splits_by_hash(self) -> bool:
        too_few_days = self.data.window_days < 3 and not self.split.names_days and not self.has_windows
        return self.split.names_shares or not self.has_days or too_few_days

    def model_type(self, defined: Collection[str]) -> str:
        """`model.type`, or its default given the names that `module_file` defines."""
        if "trainer_fn" in defined and "run_fn" not in defined and self.model.type in (None, "tfx"):
            raise ConfigError(
                f"{self.module_file} has a trainer_fn, which returns an Estimator, and TensorFlow 2.16 removed "
                "Estimators. Replace it with run_fn(fn_args), which trains a Keras model on fn_args.train_files and "
                "saves it to fn_args.serving_model_dir. preprocessing_fn can stay as it is. See docs/tfx-migration.md."
            )
        if named := self.model.type:
            if (function := MODEL_TYPES[named].function) and function not in defined:
                raise ConfigError(f"model.type is {named}, so {self.module_file} needs {function}.")
            return named
        # Trees see only a summary of a text or an image, so a blend would gain nothing on those alone.
        is_table = any(each.type not in ("text", "image") for each in self.features.values())
        built_in = "auto" if is_table or self.has_windows else "network"
        return next((name for name, each in MODEL_TYPES.items() if each.function in defined), built_in)

    def network_type(self, defined: Collection[str]) -> str:
        """Of the Keras network that is trained, alone or in a blend."""
        if (kind := self.model_type(defined)) != "auto":
            return kind
        return "custom" if "build_model" in defined else ANCHORED if self.has_windows else BINNED

    @property
    def has_small_operations(self) -> bool:
        """Whether the model surely has no convolution, encoder or other large layer."""
        has_images = any(each.type == "image" for each in self.features.values())
        return not (self.has_encoders or has_images or self.module_file or self.model.hidden_units)

    def refits(self, model_type: str) -> bool:
        """`train.refit` or its default, where there are held-out rows to add."""
        data, split = self.data, self.split
        holds_out = not (data.test_path and (data.eval_path or 0 in (split.eval, split.eval_days)))
        return holds_out and (model_type in ("auto", "trees") if self.train.refit is None else self.train.refit)

    def placement(self, stage: str) -> Placement:
        """The settings of `stages.<stage>` over those of `stages.default`."""
        by_name: dict[str, Placement] = {str(name): placement for name, placement in self.stages.items()}
        layers = [by_name[name] for name in ("default", PLACED_LIKE.get(stage), stage) if name in by_name]
        return Placement(**{key: value for layer in layers for key, value in layer if value is not None})

    @model_validator(mode="before")
    @classmethod
    def _sole_timestamp_orders_a_forecast(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "forecast" not in given:
            return given
        data, features = given.get("data"), given.get("features")
        if not isinstance(data, dict) or not isinstance(features, dict) or data.get("time_column"):
            return given
        times = [name for name, each in features.items() if each in ("timestamp", {"type": "timestamp"})]
        return given | {"data": data | {"time_column": times[0]}} if len(times) == 1 else given

    @field_validator("data")
    @classmethod
    def _window_makes_room_for_the_gap(cls, data: Data, info: ValidationInfo) -> Data:
        if not (outcome := info.data.get("outcome")) or "window_days" in data.model_fields_set:
            return data
        return data.model_copy(update={"window_days": data.window_days + outcome.within.most_days("UTC")})

    @model_validator(mode="after")
    def _suits_its_events(self) -> Self:
        if self.uses_events and (fault := next(event_faults(self), None)):
            raise ValueError(fault)
        return self

    @model_validator(mode="after")
    def _suits_the_task(self) -> Self:
        tasks = {name: load_task(name) for name in TASKS}
        for key in sorted({key for task in tasks.values() for key in task.settings}):
            owners, value = [name for name, task in tasks.items() if key in task.settings], attrgetter(key)(self)
            # Any task may spell out the usual threshold.
            if self.task not in owners and value and value != 0.5:
                raise ValueError(f"{key}: only a {' or '.join(owners)} task has it; change the task or remove it")
        tasks[self.task].check(self)
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        examples = "windows" if self.has_windows else "rows"
        leaked = [name for name in self.label if name in self.features and not self.derives_label]
        kind = MODEL_TYPES.get(self.model.type or "")
        fitting = [name for name, each in MODEL_TYPES.items() if examples in each.examples and not each.function]
        faults = [
            (len(set(self.label)) < len(self.label), "label: a column is listed twice; list it once"),
            (leaked and not self.has_windows, f"features: {leaked} is the label; remove it from the features"),
            (self.weight in self.label, "weight: the label cannot be the weight; name another column"),
            (self.weight in self.features, f"weight: {self.weight!r} is no serving input; remove it from features"),
            (
                isinstance(self.threshold, ThresholdTarget) and 0 in (self.split.eval, self.split.eval_days),
                "threshold: a target is fitted on the eval split, which is switched off; give a number",
            ),
            (
                any(each.encoder for each in (self.label_inputs or {}).values()),
                "label_inputs: only a feature takes an `encoder`; remove it",
            ),
            (
                self.fine_tunes and self.model.type == "trees",
                "model.type: `trees` has no network to fine-tune an encoder in; use auto, or remove `fine_tune`",
            ),
            (
                kind and examples not in kind.examples,
                f"model.type: {self.model.type} cannot learn a {self.task} task; use {' or '.join(fitting)}",
            ),
            (
                ((kind and kind.function) or self.derives_label) and not self.module_file,
                "module_file: missing; model.type and label_inputs refer to functions in it",
            ),
            (
                self.split.names_days and not self.has_days,
                "split: days need `{date}` in data.path, `:date` in data.query, or data.time_column; else use shares",
            ),
            (
                self.predict.output and not (self.predict.key or self.data.each or self.has_windows),
                "predict.key: missing; name the columns that say whose score it is, such as [customer]",
            ),
            (
                self.predict.reasons and self.has_windows,
                "predict.reasons: a forecast comes from a series, and no row has features to name; remove it",
            ),
            (
                self.publish.vertex and not self.root.startswith("gs://"),
                "publish.vertex: Vertex AI reads models from Cloud Storage; set root to a gs:// address",
            ),
        ]
        for found, message in faults:
            if found:
                raise ValueError(message)
        for stage in (*STAGE_ORDER, "monitor", "predict") if self.stages else ():
            if fault := self.placement(stage).launcher_settings.fault(self.root):
                raise ValueError(f"stages.{stage}: {fault}")
        return self
