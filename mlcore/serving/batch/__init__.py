"""Batch prediction: scores files with a version or a checkpoint."""

import datetime as dt
import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.writers import check_writable_format, write_tables
from mlcore.errors import ConfigError
from mlcore.records.base import Record
from mlcore.serving.batch.filling import filling_for
from mlcore.serving.batch.forecasts import predict_steps
from mlcore.serving.batch.inputs import Shard, find_input, list_bad_rows
from mlcore.serving.batch.job import Job, input_settings
from mlcore.serving.batch.rows import predict_rows
from mlcore.serving.model_choice import ChosenModel, choose_model
from mlcore.storage import Location, locate_given


class Predicted(Record):
    """What `predict_file` returns and `mlcore predict --json` prints."""

    output: str
    rows: int
    bad_rows: int
    version: int | None
    checkpoint: int | None
    model_path: str
    neutralised_cells: int = 0
    """Cells of CSV or TSV output that got a `'` before them, because a spreadsheet would run them."""


def predict_file(
    config: Pipeline,
    input: str | os.PathLike[str],
    output: str | os.PathLike[str],
    model: ChosenModel | None = None,
    *,
    shard: str | None = None,
    keep_formulas: bool = False,
    day: dt.date | None = None,
) -> Predicted:
    """Score `input`, a file, folder or pattern, by default with the live model. `shard` reads `I/N`.

    The model's histories are filled in. `day` is that of rows which do not say.
    """
    target = locate_given(output)
    check_writable_format(target)
    part = Shard.parse(shard)
    files = find_input(locate_given(input).url)
    if any(Path(file.url).resolve() == Path(target.url).resolve() for file in files):
        raise ConfigError(f"The output {target} is also an input. Write it somewhere else.")
    model = model or choose_model(config)
    filling = filling_for(model.settings or config, files, input_settings(config, model.spec), day)
    job = Job(config, files, part, model, filling)
    return write_scores(job, *scores_of(job), target, keep_formulas)


def scores_of(job: Job) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """The output's schema and its batches."""
    return predict_steps(job) if job.spec.windowing else predict_rows(job)


def write_scores(
    job: Job,
    schema: pa.Schema,
    scored: Iterator[pa.Table],
    target: Location,
    keep_formulas: bool = False,
    beside: Location | None = None,
) -> Predicted:
    """Bad rows are listed next to `beside`, or else the target."""
    rows = 0

    def tables() -> Iterator[pa.Table]:
        nonlocal rows
        for table in scored:
            rows += table.num_rows
            yield table
        # The output appears only once this has ended.
        job.check.conclude(job.config.predict.on_anomaly, job.cure)
        list_bad_rows(job.bad_rows, beside or target)

    neutralised = write_tables(target, schema, tables(), keep_formulas)
    return Predicted(
        output=target.url,
        rows=rows,
        bad_rows=len(job.bad_rows),
        version=job.model.version,
        checkpoint=job.model.checkpoint,
        model_path=job.model.location.url,
        neutralised_cells=neutralised,
    )
