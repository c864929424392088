"""One batch prediction: its input and its model, and what it finds in the rows on its way."""

import datetime as dt
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns.declared import Column
from mlcore.data.readers.rows import BadRow
from mlcore.data.readers.settings import ParseSettings, prediction_settings
from mlcore.errors import DataError
from mlcore.records.data import SourceFile
from mlcore.records.model import ModelSpec
from mlcore.serving.anomalies import InputCheck
from mlcore.serving.batch.filling import Filling
from mlcore.serving.batch.inputs import Shard
from mlcore.serving.model_choice import ChosenModel


@dataclass
class Job:
    config: Pipeline
    files: list[SourceFile]
    shard: Shard
    model: ChosenModel
    filling: Filling
    only_day: dt.date | None = None
    """The rows of other days are passed over."""
    key: Sequence[str] | None = None
    """The only columns of the input that the output keeps. Default: all."""
    cure: str = "score them with `predict.on_anomaly: warn`"
    """What to do about rows that look broken and are right."""
    on_outputs: Callable[[Sequence[pa.Array], Mapping[str, np.ndarray]], None] = lambda kept, outputs: None
    """Is told each batch's kept columns, and all that the model returned for it."""

    def __post_init__(self) -> None:
        self.spec, self.settings = self.model.spec, self.filling.settings
        self.check = InputCheck(self.spec, self.model.known_values, self.filling.totals)
        self.bad_rows: list[BadRow] = []

    def set_aside(self, rows: Iterable[BadRow]) -> None:
        self.bad_rows += rows
        if len(self.bad_rows) > self.config.data.max_bad_rows:
            raise DataError(f"{self.bad_rows[0]} There are more such rows than `data.max_bad_rows` allows.")


def input_settings(config: Pipeline, spec: ModelSpec) -> ParseSettings:
    """The model says which columns are read, since the pipeline file may have changed since it was made."""
    columns, windowing = {}, spec.windowing
    if windowing:
        kinds = dict.fromkeys(windowing.labels, "number") | {windowing.time_column: "timestamp"}
        kinds |= dict.fromkeys(windowing.keys, "category")
        columns = {name: Column(name=name, type=kind) for name, kind in kinds.items()}
    for each in spec.inputs:
        cell = each.shape[len(windowing.shapes[each.name]) if windowing else 0 :]
        column = Column(name=each.name, type=each.type, shape=cell or None)
        columns[each.name] = column.read_as(config.features.get(each.name))
    settings = prediction_settings(config, list(columns.values()))
    if windowing is None:
        return settings
    return settings.model_copy(
        update={"keeps_source": False, "time_column": windowing.time_column, "requires_time": True}
    )
