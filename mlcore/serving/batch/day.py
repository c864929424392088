"""Finds one day's rows in the pipeline's own source, validates them, and makes them a job."""

import datetime as dt
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mlcore.config import Pipeline
from mlcore.config.data import Split
from mlcore.config.events import DATE
from mlcore.config.gate import Gate
from mlcore.data.columns.declared import DAY, Column
from mlcore.data.events.needs import Span
from mlcore.data.events.rows import EventRows, Look, rows_on
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.ingest.stored import StoredPartition
from mlcore.data.readers.settings import ParseSettings
from mlcore.data.writers import check_writable_format
from mlcore.errors import ConfigError, MissingDataError
from mlcore.records.data import SourceFile
from mlcore.runs.plan import Plan
from mlcore.serving.batch import Predicted, scores_of, write_scores
from mlcore.serving.batch.day_check import check_day, how_to_accept
from mlcore.serving.batch.filling import filling_for
from mlcore.serving.batch.inputs import find_input
from mlcore.serving.batch.job import Job, input_settings
from mlcore.serving.batch.shards import Shard
from mlcore.serving.model_choice import ChosenModel
from mlcore.serving.scored_days import DayInputs
from mlcore.storage import locate_given
from mlcore.storage.workspace import Workspace


def predict_day(config: Pipeline, day: dt.date, output: str, model: ChosenModel, keep_formulas: bool) -> Predicted:
    """To a file of the caller's, with all the rows' columns. Such scores do not count as served."""
    check_writable_format(target := locate_given(output))
    with day_job(config, day, model) as (job, _):
        return write_scores(job, *scores_of(job), target, keep_formulas)


@contextmanager
def day_job(config: Pipeline, day: dt.date, model: ChosenModel) -> Iterator[tuple[Job, DayInputs | None]]:
    """Also gives what `check_day` returned."""
    plan = _plan_for(config, model)
    trained, first = plan.config, plan.config.data.first_day(day) if model.spec.windowing else day
    sources = [] if config.data.each else Look().partitions(trained, "data", Span(first, day))
    rows = _unlabelled_rows(trained, day, Look(planned=sources))
    inputs = check_day(plan, day, rows)

    # Only one process can hand each batch to the log of scores.
    changes = {"predict": config.predict, "beam": config.beam.model_copy(update={"args": []})}
    if inputs and inputs.accepted:
        changes["predict"] = config.predict.model_copy(update={"on_anomaly": "warn"})
    settings = input_settings(config, model.spec).model_copy(update={"where": config.data.where})
    only_day = day if config.data.time_column and not (config.data.dated or model.spec.windowing) else None
    with tempfile.TemporaryDirectory(prefix="mlcore-") as folder:
        files = [file for each in sources for file in each.files] or _saved(trained, rows, Path(folder))
        filling = filling_for(trained, files, _with_days(settings, config) if only_day else settings, day, is_own=True)
        job = Job(config.model_copy(update=changes), files, Shard.parse(None), model, filling, only_day)
        job.cure = how_to_accept(trained, day)
        yield job, inputs


def _plan_for(config: Pipeline, model: ChosenModel) -> Plan:
    """The version says what the columns are, and today's file how strictly they are judged."""
    if not (model.run and model.settings):
        raise ConfigError(f"The plan of version {model.version} is gone. Name another version, or give --input.")
    validation = config.validation.model_copy(update={"on_anomaly": config.predict.on_anomaly})
    settings = model.settings.model_copy(update={"validation": validation, "predict": config.predict})
    # Settings that were passed to another process no longer know their file, and a plan does.
    settings = settings.read_from(config.origin) if config.origin.file else settings
    return Plan.read(model.run / "plan.json").model_copy(update={"config": settings})


def _unlabelled_rows(config: Pipeline, day: dt.date, look: Look) -> StoredPartition:
    """They need none of the columns that only training reads."""
    unread = {"gate": Gate(), "split": Split(test_days=1), "label_inputs": config.label_inputs and {}}
    view = config.model_copy(update=unread | dict.fromkeys(["weight", "group"]))
    if config.has_days:
        return rows_on(view, day, look).partitions[0]
    if not look.planned:
        raise MissingDataError(f"There are no rows to score. Check {config.data.origin}.")
    return EventRows.of_days(view, Span(day, day), look).build([day], keeps_unlabelled=True).partitions[0]


def _saved(config: Pipeline, rows: StoredPartition, folder: Path) -> list[SourceFile]:
    """The rows of `data.each` are in no file of the user's."""
    assert config.data.each
    for number, shard in enumerate(rows.reading.parsed.shards):
        table = read_shards([(Workspace.of(config).home / shard.path).url])
        columns = {name: table[name] for name in config.data.each.by} | {DATE: table[DAY]}
        pq.write_table(
            pa.table(columns | {name: table[name] for name in config.features}), folder / f"{number:06}.parquet"
        )
    return find_input(str(folder))


def _with_days(settings: ParseSettings, config: Pipeline) -> ParseSettings:
    time = Column(name=str(config.data.time_column), type="timestamp", role="other")
    columns = [*{each.name: each for each in (time, *settings.columns)}.values()]
    return settings.model_copy(
        update={"columns": columns, "time_column": time.name, "timezone": config.schedule.timezone}
    )
