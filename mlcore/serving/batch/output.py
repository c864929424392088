"""Scores a day into `predict.output`, keeps those scores for the monitor, and records how it ended."""

import datetime as dt
import logging
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.config.events import DATE
from mlcore.config.monitor import Table
from mlcore.data.columns.cells import simplified
from mlcore.data.readers.paths import on_day
from mlcore.data.sources.connections import output_connection
from mlcore.data.sources.databases import database_at
from mlcore.data.writers import check_writable_format
from mlcore.errors import ConfigError, MlcoreError, StorageError
from mlcore.serving.batch import Predicted, scores_of, write_scores
from mlcore.serving.batch.day import day_job
from mlcore.serving.batch.job import Job
from mlcore.serving.batch.rows import with_added
from mlcore.serving.model_choice import ChosenModel
from mlcore.serving.score_log import ScoredDay, ScoredDays, ScoreLog, Scores
from mlcore.storage import locate
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)


def serve_day(
    config: Pipeline, day: dt.date, model: ChosenModel, *, replace: bool = True, keep_formulas: bool = False
) -> Predicted | None:
    """Without `replace`, as in a backfill, a day that has scores keeps them, and the result is None."""
    output, version, workspace = config.predict.output, model.version, Workspace.of(config)
    if output is None or version is None:
        problem = "A checkpoint's scores are never served" if output else "The pipeline has no `predict.output`"
        raise ConfigError(f"{problem}. Name a file with --output.")
    days, target = ScoredDays(workspace), output if isinstance(output, Table) else locate(on_day(output, day))
    earlier = days.on(day)
    if not isinstance(target, Table):
        check_writable_format(target)
    if not replace and ((earlier and earlier.status == "done") if isinstance(target, Table) else target.exists()):
        return None
    record = ScoredDay(date=day, time=dt.datetime.now(dt.UTC), status="done", version=version)
    try:
        # The scores are kept once they are in the output. Nobody acted on a backfill's, so those are not judged.
        keeping = ScoreLog(workspace).replacing(day) if replace else nullcontext()
        with day_job(config, day, model) as (job, inputs), keeping as keep:
            job.key = config.key
            if keep:
                job.on_outputs = lambda key, named: keep(
                    Scores(version, dict(zip(config.key, key, strict=True)), named)
                )
            if isinstance(target, Table):
                done = _to_table(job, day, target, replace)
            else:
                done = write_scores(job, *_stamped(job, day), target, keep_formulas)
    except MlcoreError as error:
        with suppress(StorageError):
            days.store(record.model_copy(update={"status": "stopped", "reason": str(error)}))
        raise
    if done:
        days.store(record.model_copy(update={"rows": done.rows, "output": done.output, "inputs": inputs}))
        log.info("predict: version %d scored %s rows of %s into %s.", version, f"{done.rows:,}", day, done.output)
    return done


def _stamped(job: Job, day: dt.date) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """The job's scores, with the day after the key and the version last."""
    scored, tables = scores_of(job)
    schema, place = with_added(scored, {DATE: pa.date32(), "version": pa.int64()}), len(job.key or ())
    order = [*range(place), len(scored), *range(place, len(scored)), len(scored) + 1]

    def stamped(table: pa.Table) -> pa.Table:
        added = [pa.repeat(each, len(table)) for each in (day, job.model.version)]
        return pa.table([*map(simplified, table.columns), *added], schema.names).select(order)

    return stamped(scored.empty_table()).schema, map(stamped, tables)


def _to_table(job: Job, day: dt.date, table: Table, replace: bool) -> Predicted | None:
    """The transaction begins only when every row has been scored and checked."""
    from mlcore.data.sources.databases.writing import DayRows

    schema, tables = _stamped(job, day)
    namespace, _, name = table.table.rpartition(".")
    required = [*schema.names[: len(job.key or ()) + 2], "version"]
    with tempfile.TemporaryDirectory(prefix="mlcore-") as folder:
        file, kept = Path(folder, "scores.parquet"), ScoredDays(Workspace.of(job.config)).folder(day)
        done = write_scores(job, schema, tables, locate(file), beside=kept / "input")
        try:
            database = database_at(output_connection(table), job.config.schedule.timezone)
            written = database.write_day(DayRows(namespace or None, name, day, file, required, replace))
        except MlcoreError as error:
            error.args = (str(error).replace("data.connection", "predict.output.connection"),)
            raise
    return done.model_copy(update={"output": table.table}) if written else None
