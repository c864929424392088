"""Scores rows that are in no file: a query's, a DataFrame's or an Arrow table's. They are read as Parquet is."""

import datetime as dt
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mlcore.config import Pipeline
from mlcore.config.loading import with_overrides
from mlcore.data.readers.rows import BATCH_ROWS
from mlcore.data.readers.user_reader import table_of
from mlcore.data.sources.databases import database_of
from mlcore.data.sources.databases.database import Query
from mlcore.data.sources.query import with_rows
from mlcore.data.sources.spool import spooled
from mlcore.errors import ConfigError, DataError
from mlcore.serving.batch import Predicted, predict_file
from mlcore.serving.model_choice import ChosenModel


def predict_query(
    config: Pipeline, query: str, date: dt.date, output: str, model: ChosenModel, keep_formulas: bool = False
) -> Predicted:
    with _scratch_file("the query's result") as file:
        with_rows(database_of(config), Query.on(query, date, config.data.where), lambda rows: rows.write(file))
        return predict_file(_local(config), file, output, model, keep_formulas=keep_formulas, day=date)


class LoadedModel:
    """One version, which stays loaded whatever goes live or is removed afterwards."""

    def __init__(self, config: Pipeline, model: ChosenModel) -> None:
        self._config, self._model, self.version = config, model, model.version
        _ = model.spec, model.predictor, model.known_values

    def predict(self, rows: Any, reasons: int | None = None) -> Any:
        """A pandas DataFrame or an Arrow table, as `rows` is, with what `mlcore predict` gives."""
        changes = {} if reasons is None else {"predict.reasons": reasons}
        return _predict_table(with_overrides(self._config, changes), rows, self._model)


def _predict_table(config: Pipeline, rows: Any, model: ChosenModel) -> Any:
    if not isinstance(rows, pd.DataFrame | pa.Table):
        raise ConfigError(f"rows: expected a pandas DataFrame or an Arrow table, found {type(rows).__name__}.")
    given = rows if isinstance(rows, pa.Table) else table_of(_with_named_index(rows))
    with _scratch_file("`rows`") as file:
        with spooled(given.slice(start, BATCH_ROWS) for start in range(0, len(given) or 1, BATCH_ROWS)) as spool:
            spool.write(file)
        # A row that was set aside would shift every prediction after it.
        strict = with_overrides(_local(config), {"data.max_bad_rows": 0})
        scored = pq.read_table(predict_file(strict, file, file.with_name("scored.parquet"), model).output)
    if model.spec.windowing:
        return scored if isinstance(rows, pa.Table) else scored.to_pandas()
    kept, added = scored.column_names[: given.num_columns], scored.column_names[given.num_columns :]
    if isinstance(rows, pa.Table):
        return pa.table([*rows.columns, *scored.select(added).columns], [*kept, *added])
    renamed = {old: new for old, new in zip(given.column_names, kept, strict=True) if old != new}
    return rows.rename(columns=renamed).assign(**{name: scored[name].to_numpy() for name in added})


def _local(config: Pipeline) -> Pipeline:
    """The rows are in no folder, so an image's relative path starts at the current one."""
    here = {"folder": str(Path.cwd())}
    images = {name: each for name, each in config.features.items() if each.type == "image" and not each.folder}
    features = config.features | {name: each.model_copy(update=here) for name, each in images.items()}
    return with_overrides(config.model_copy(update={"features": features}), {"beam.args": [], "data.reader": None})


def _with_named_index(frame: pd.DataFrame) -> pd.DataFrame:
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise DataError(f"`rows` has two columns named {twice!r}. Leave one out, or rename it.")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


@contextmanager
def _scratch_file(name: str) -> Iterator[Path]:
    """An error about the file calls it `name`."""
    with tempfile.TemporaryDirectory(prefix="mlcore-") as folder:
        file = Path(folder, "rows.parquet")
        try:
            yield file
        except DataError as error:
            raise DataError(str(error).replace(f"{file}, line", f"{name}, row").replace(str(file), name)) from None
