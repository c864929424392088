"""One batch prediction: its input and its model, and what it finds in the rows on its way."""

from collections.abc import Iterable

from mlcore.config import Pipeline
from mlcore.data.columns.declared import Column
from mlcore.data.readers.rows import BadRow
from mlcore.data.readers.settings import ParseSettings, prediction_settings
from mlcore.errors import DataError
from mlcore.records.data import SourceFile
from mlcore.records.model import ModelSpec
from mlcore.serving.anomalies import InputCheck
from mlcore.serving.batch.filling import Filling
from mlcore.serving.batch.shards import Shard
from mlcore.storage import Location


class Job:
    def __init__(
        self,
        config: Pipeline,
        files: list[SourceFile],
        shard: Shard,
        model: Location,
        spec: ModelSpec,
        filling: Filling | None = None,
    ) -> None:
        self.config, self.files, self.shard, self.model, self.spec = config, files, shard, model, spec
        self.filling = filling or Filling(input_settings(config, spec))
        self.settings = self.filling.settings
        self.check = InputCheck(spec, model)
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
