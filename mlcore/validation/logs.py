"""Judges each day of a log against the days before it. A broken day cannot be left out, since histories span it."""

import datetime as dt
import functools
from collections.abc import Collection
from dataclasses import replace

import pyarrow.compute as pc

from mlcore.config import Pipeline
from mlcore.data.columns.declared import DAY
from mlcore.data.events.index import obtain_all
from mlcore.data.events.logs import Log, title_of
from mlcore.data.events.needs import Span, config_of, role_of
from mlcore.data.events.rows import BuiltRows, EventRows
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.ingest.profiles import ProfileSettings
from mlcore.data.ingest.stored import StoredPartition
from mlcore.data.readers.batches import Batch
from mlcore.errors import DataError, MissingDataError
from mlcore.records.data import ParsedPartition, Partition
from mlcore.runs.plan import Plan
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.workspace import Workspace
from mlcore.validation.verdicts import RuleKeys
from mlcore.validation.window import judge_window

_DAYS_SHOWN = 5


def checked_rows(plan: Plan, accepted: Collection[dt.date]) -> BuiltRows:
    """The days of a run's window whose labels are known, built once the logs have passed."""
    rows = EventRows.of_run(plan.config, plan.partitions, plan.date, plan.code)
    warnings = [
        warning for log in rows.logs.values() for warning in judge_log(plan.config, log, RuleKeys.of(plan), accepted)
    ]
    built = rows.build(rows.labelled_days)
    if not built.partitions:
        covered = " ".join(
            f"{title_of(name)} from {log.known.first} to {log.known.last}," for name, log in rows.logs.items()
        )
        raise MissingDataError(
            f"No day from {rows.days.first} to {rows.days.last} has rows whose history and label are known. The run "
            f"has {covered} so check their paths, run for a later day, or shorten the periods."
        )
    return replace(built, notes=[*warnings, *built.notes])


def judge_log(config: Pipeline, log: Log, rules: RuleKeys, accepted: Collection[dt.date]) -> list[str]:
    """Raises if a day has anomalies that nobody has accepted. Returns warnings about those that are used anyway."""
    view = config_of(config, log.name)
    rules = rules.model_copy(update={"reading": fingerprint(log.name, ProfileSettings.of(view))})
    judged = judge_window(Workspace.of(config), view, _profiled_days(view, log), rules, accepted, None)
    lines = {
        each.partition.source.date: f"{each.partition.source.date}: {each.anomalies[0].message}"
        for each in judged
        if each.warned or not each.good
    }
    if all(each.good for each in judged):
        return [f"Using {title_of(log.name)} in spite of an anomaly on {line}" for line in lines.values()]
    shown = "".join(f"- {line}\n" for line in list(lines.values())[:_DAYS_SHOWN])
    more = f"- and {len(lines) - _DAYS_SHOWN} more days.\n" if len(lines) > _DAYS_SHOWN else ""
    first = next(iter(lines))
    raise DataError(
        f"Validation stopped at {title_of(log.name)}:\n{shown}{more}"
        f"Something is wrong with the events of {first} in {title_of(log.name)}. Correct them or, if the change is "
        f"real, run `mlcore accept {config.origin.arguments} --date {first}`. Then run the day again.",
        day_to_accept=first if view.data.dated else None,
    )


def _profiled_days(view: Pipeline, log: Log) -> list[StoredPartition]:
    """The days that have events, even where one file holds them all. `view` is the log's `config_of`."""
    if view.data.dated or not log.shards:
        dated = (each for each in log.partitions if each.source.date and each.source.date >= log.known.first)
        return [each for each in dated if each.reading.parsed.rows]
    workspace, profiling = Workspace.of(view), ProfileSettings.of(view)
    outputs, groupings = workspace.outputs("partition", ParsedPartition), log.shards[0].indexes
    shards = {day: [each.path for each in log.shards if day in each.days] for day in log.known.days}

    def key_of(day: dt.date) -> str:
        digests = [log.digests(by, Span(day, day)) for by in groupings]
        return fingerprint(library_line(), profiling, day, log.events_in(Span(day, day)), digests)

    work = {key_of(day): (day, paths) for day, paths in shards.items() if paths}
    file, stored = log.partitions[0].source.files[0], []
    for key, output in obtain_all(view, outputs, functools.partial(_write_day, workspace, profiling), work).items():
        # A verdict goes by the digests of a day's files, and the whole file has another one every night.
        source = Partition(date=work[key][0], role=role_of(log.name), files=[file.model_copy(update={"digest": key})])
        stored.append(StoredPartition.of(source, output))
    return stored


def _write_day(
    workspace: Workspace, profiling: ProfileSettings, task: tuple[dt.date, list[str]], folder: Location
) -> ParsedPartition:
    from mlcore.data.ingest.parsing import write_day

    day, paths = task
    tables = (read_shards([workspace.home / path]) for path in paths)
    return write_day(
        workspace, profiling, day, (Batch(each.filter(pc.equal(each[DAY], day))) for each in tables), folder
    )
