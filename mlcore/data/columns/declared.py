"""The columns that a pipeline reads, and the ones that mlcore adds."""

import re
from typing import Literal

from mlcore.config import Pipeline
from mlcore.config.features import Feature, FeatureType
from mlcore.records.base import Record
from mlcore.tasks import task_class

DAY = "__mlcore_day"
"""date32: the day that the row belongs to, or null."""
MOMENT = "__mlcore_moment"
"""timestamp[us]: the instant of the row's time in the pipeline's zone, or else of its day's start. Only with events."""
LAST_DAY = "__mlcore_last_day"
"""date32: a forecast example's targets run from DAY to this day."""
SLICE = "__mlcore_slice_"
"""Before a column's name: the one value by which a forecast example is sliced."""
BUCKET = "__mlcore_bucket"
"""float64 in [0, 1): the frozen hash of the split key. Present only where the split is by hash."""
TARGET = "__mlcore_target"
"""What an example should predict: a class, a list of tags, or a fixed-size list of float64 (float32 if derived)."""
NAIVE = "__mlcore_naive"
"""A forecast example's seasonal naive forecast, shaped like TARGET."""
SCALE = "__mlcore_scale"
"""For each label of a forecast example, the unit of MASE: its series' mean change over a season, up to the window."""
BLOCK = "__mlcore_block"
"""int64: examples that overlap share a block, and the gate resamples them together."""
GROUP = "__mlcore_group"
"""int64: a hash of the column that `group` names. It is also the row's BLOCK."""

NULL_MARKER = r"\N"
"""How Hive, PostgreSQL and MySQL write NULL. It is a missing value in a column of any type."""
MISSING_MARKERS = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", r"\n", "?", "-", "--", ".")
"""What stands for a missing number or timestamp, in lower case."""
WHOLE_NUMBER = (r"^(-?\d+)\.0+$", r"\1")
TRUTH_VALUES = ((r"^(True|TRUE)$", "true"), (r"^(False|FALSE)$", "false"))
"""Patterns and their replacements, which make one category of what tools spell in several ways. The readers and the
exported graph both apply them."""


class Column(Record):
    """In Arrow, a number is float64, or a fixed-size list of it if it has a shape; a category or a text is a
    string; a timestamp is `timestamp[us]` in UTC; an image is a small PNG; tags are a list of strings. A missing value
    is null, and a missing array a list of nulls."""

    name: str
    type: FeatureType
    shape: list[int] | None = None
    role: Literal["feature", "label", "other"] = "feature"
    folder: str | None = None
    delimiter: str | None = None

    @classmethod
    def of(cls, name: str, feature: Feature, role: Literal["feature", "label", "other"] = "feature") -> "Column":
        return cls(name=name, type=feature.type, shape=feature.shape, role=role).read_as(feature)

    def read_as(self, feature: Feature | None) -> "Column":
        """With the feature's settings of how its cells are written."""
        return self.model_copy(update={"folder": feature.folder, "delimiter": feature.delimiter}) if feature else self


def prefix_of_version(number: int) -> str:
    """Before a column's name: that column as the version takes it, where the run reads it otherwise or not at all."""
    return f"__mlcore_v{number}_"


def name_in_file(name: str) -> str:
    return re.sub(r"^__mlcore_v\d+_", "", name)


def columns_of(config: Pipeline) -> list[Column]:
    """Every column that the pipeline reads, once. A column with two uses takes the type of the first."""
    task = task_class(config.task)
    others: list[tuple[str | None, FeatureType]] = [
        (config.weight, "number"),
        (config.data.time_column, "timestamp"),
        *((name, "category") for name in task.key_columns(config)),
        *((name, "category") for name in config.gate.slices),
    ]
    labels = [] if config.derives_label else config.label
    wanted = [
        *(Column(name=name, type=task.label_type(config), role="label") for name in labels),
        *(Column.of(name, feature) for name, feature in config.features.items()),
        *(Column.of(name, feature, "other") for name, feature in (config.label_inputs or {}).items()),
        *(Column(name=name, type=kind, role="other") for name, kind in others if name),
    ]
    columns: dict[str, Column] = {}
    for column in wanted:
        columns.setdefault(column.name, column)
    return list(columns.values())
