"""Finds one day's rows in the pipeline's own source, validates them without their label, and makes them a job."""

import dataclasses
import datetime as dt
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mlcore.config import Pipeline
from mlcore.config.data import Split
from mlcore.config.events import DATE
from mlcore.config.gate import Gate
from mlcore.data.columns.declared import DAY, Column
from mlcore.data.events.needs import Span, logs_read, role_of
from mlcore.data.events.rows import EventRows, Look, rows_on
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.ingest.stored import StoredPartition
from mlcore.data.readers.settings import ParseSettings
from mlcore.data.writers import check_writable_format
from mlcore.errors import ConfigError, DataError, MissingDataError
from mlcore.records.data import Partition, SourceFile
from mlcore.runs.plan import Plan
from mlcore.serving.batch import Predicted, scores_of, write_scores
from mlcore.serving.batch.filling import filling_for
from mlcore.serving.batch.inputs import Shard, find_input
from mlcore.serving.batch.job import Job, input_settings
from mlcore.serving.day_profiles import DayProfiles
from mlcore.serving.model_choice import ChosenModel
from mlcore.serving.score_log import Checked, ScoredDays
from mlcore.storage import locate, locate_given
from mlcore.storage.workspace import Workspace
from mlcore.validation.acceptances import accepted_in
from mlcore.validation.drift import MOST_DAYS, GoodDay
from mlcore.validation.logs import judge_log
from mlcore.validation.schema import check_schema, parse_schema
from mlcore.validation.verdicts import RuleKeys
from mlcore.validation.window import judge_inputs

log = logging.getLogger(__name__)

_ANOMALIES_SHOWN = 5


def predict_day(config: Pipeline, day: dt.date, output: str, model: ChosenModel, keep_formulas: bool) -> Predicted:
    """To a file of the caller's, with all the rows' columns. Such scores do not count as served."""
    check_writable_format(target := locate_given(output))
    with day_job(config, day, model) as (job, _):
        return write_scores(job, *scores_of(job), target, keep_formulas)


@contextmanager
def day_job(config: Pipeline, day: dt.date, model: ChosenModel) -> Iterator[tuple[Job, Checked | None]]:
    """Also gives what `check_day` returned."""
    plan = _plan_for(config, model)
    trained, first = plan.config, plan.config.data.first_day(day) if model.spec.windowing else day
    sources = [] if config.data.each else Look().partitions(trained, "data", Span(first, day))
    rows = _unlabelled_rows(trained, day, Look(planned=sources))
    inputs = check_day(plan, day, rows)

    # Only one process can hand each batch to the log of scores.
    changes = {"predict": config.predict, "beam": config.beam.model_copy(update={"args": []})}
    if inputs == "accepted":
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


def check_day(plan: Plan, day: dt.date, rows: StoredPartition) -> Checked | None:
    """Raises DataError for a broken day. None means that it is broken, and `predict.on_anomaly` is `warn`.

    `plan` is the version's, with today's limits.
    """
    config, workspace = plan.config, Workspace.of(plan.config)
    _check_logs(plan, day)
    days, profiles = ScoredDays(workspace), DayProfiles(config)
    earlier = [
        GoodDay(each.date, known, each.inputs == "accepted")
        for each in islice(days.newest_first(before=day), MOST_DAYS)
        if each.inputs and (known := profiles.on(each.date))
    ]
    columns, profile = profiles.columns, profiles.inputs_in(rows.reading.profile)
    anomalies, _ = judge_inputs(plan, rows.source.date, profile, earlier)
    if file := config.validation.schema_file:
        anomalies += check_schema(parse_schema(locate(file).read_bytes().decode(), file), columns, rows, None)[0]

    source = rows.source.model_copy(update={"date": day})
    source.write(days.checked_rows(day))
    accepted = bool(accepted_in(workspace, [source])) or day in config.validation.expected_dates
    if accepted or not anomalies:
        profiles.keep(day, profile)
        return "accepted" if accepted else "passed"
    found = " ".join(each.message for each in anomalies[:_ANOMALIES_SHOWN])
    if config.predict.on_anomaly == "stop":
        raise DataError(
            f"Validation stopped at the rows of {day}. {found} Nothing was written. Repair the input, or if these rows "
            f"are right, {how_to_accept(config, day)}."
        )
    log.warning("predict: scoring %s in spite of its anomalies. %s", day, found)
    return None


def how_to_accept(config: Pipeline, day: dt.date) -> str:
    return f"run `mlcore accept {config.origin.arguments} --date {day}` and score the day again"


def _check_logs(plan: Plan, day: dt.date) -> None:
    """One broken day of events hardly shows in a history of four weeks."""
    config, rows, yesterday = plan.config, Span(day, day), plan.config.schedule.local_day() - dt.timedelta(days=1)
    needed = logs_read(config, rows, labelled=False)
    for name, events in Look(refresh=False).logs(config, rows, labelled=False).items():
        whole = Span(events.known.first, min(events.known.last, needed[name].last, yesterday))
        used = [each for each in events.partitions if (each.source.date or whole.last) <= whole.last]
        # A day of a file that holds them all is accepted as a partition without files.
        sources = [each.source for each in used] + [
            Partition(date=each, role=role_of(name), files=[]) for each in whole.days
        ]
        accepted = {*accepted_in(Workspace.of(config), sources), *config.validation.expected_dates}
        for warning in judge_log(
            config, dataclasses.replace(events, known=whole, partitions=used), RuleKeys.of(plan), accepted
        ):
            log.warning("predict: %s", warning)
