"""A log's days with their profiles, for validation, even where one file holds them all."""

import datetime as dt
import functools

import pyarrow as pa
import pyarrow.compute as pc

from mlcore.config import Pipeline
from mlcore.data.columns.declared import DAY
from mlcore.data.events.index import on_beam
from mlcore.data.events.logs import Log
from mlcore.data.events.needs import Span, role_of
from mlcore.data.events.passes import store_day
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.ingest.profiles import ProfileSettings
from mlcore.data.ingest.stored import StoredPartition
from mlcore.records.data import ParsedPartition, Partition, SourceFile
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.workspace import Workspace


def profiled_days(view: Pipeline, log: Log) -> list[StoredPartition]:
    """The days that have events. `view` is the log's `config_of`."""
    if view.data.dated or not log.shards:
        dated = (each for each in log.partitions if each.source.date and each.source.date >= log.known.first)
        return [each for each in dated if each.reading.parsed.rows]
    workspace, profiling = Workspace.of(view), ProfileSettings.of(view)
    outputs, groupings = workspace.outputs("partition", ParsedPartition), log.shards[0].indexes
    shards = {day: [each.path for each in log.shards if day in each.days] for day in log.known.days}
    keys = {
        day: fingerprint(
            library_line(),
            profiling,
            day,
            log.events_in(one := Span(day, day)),
            [log.digests(by, one) for by in groupings],
        )
        for day in shards
        if shards[day]
    }
    new = [(day, key, shards[day]) for day, key in keys.items() if outputs.find(key) is None]
    on_beam(view, functools.partial(_profile, workspace, profiling), new)
    file = log.partitions[0].source.files[0]
    return [
        StoredPartition.of(Partition(date=day, role=role_of(log.name), files=[_as_day(file, key)]), output)
        for day, key in keys.items()
        if (output := outputs.find(key))
    ]


def _as_day(file: SourceFile, key: str) -> SourceFile:
    """A verdict goes by the digests of a day's files, and the whole file has another one every night."""
    return file.model_copy(update={"digest": key})


def _profile(workspace: Workspace, profiling: ProfileSettings, task: tuple[dt.date, str, list[str]]) -> None:
    day, key, paths = task
    tables = (read_shards([(workspace.home / path).url]) for path in paths)
    store_day(
        workspace, key, day, profiling, ((each.filter(pc.equal(each[DAY], pa.scalar(day))), 0) for each in tables)
    )
