"""What Beam's workers do to build rows. The first two passes are divided by key, and the last by day."""

import datetime as dt
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.config import Pipeline
from mlcore.config.events import DATE
from mlcore.data.columns.declared import DAY, MOMENT
from mlcore.data.columns.timestamp.clock import day_starts, local_days
from mlcore.data.columns.timestamp.timestamps import INSTANT
from mlcore.data.events import index
from mlcore.data.events.definitions import TOO_EARLY, Measures
from mlcore.data.events.index import KEY, PLACE, TEXT, TIME, VALUE, KeyRange, read_events, read_index, timeline_of
from mlcore.data.events.needs import KeyedLog, Span, groupings_of
from mlcore.data.ingest.pieces import read_shards, write_shard
from mlcore.data.ingest.profiles import ProfileSettings
from mlcore.data.readers.batches import Batch
from mlcore.records.data import ParsedPartition
from mlcore.storage import Location
from mlcore.storage.workspace import Workspace

_SHARD_ROWS = 250_000


@dataclass(frozen=True)
class KeyTask:
    """One range of the keys of a grouping. Paths are relative to the pipeline's folder."""

    grouping: KeyedLog
    keys: KeyRange
    events: list[str]
    known: Span
    output: str


@dataclass(frozen=True)
class DayTask:
    day: dt.date
    shards: dict[int, str]
    """Those with rows of the day, by their number among all that were measured."""
    measured: list[str]
    """The files with the new columns."""
    times: Span
    """The days on which a row's own time may lie."""
    dropped: int = 0


def list_entities(config: Pipeline, days: list[dt.date], task: KeyTask) -> list[index.IndexedShard]:
    """Writes the rows of `data.each`, and returns their shards."""
    home, by = Workspace.of(config).home, task.grouping.by
    events = read_events(home, task.events, [TEXT + name for name in by], task.keys)
    measures = Measures(config, task.grouping, timeline_of(events), task.known)
    one_event = pc.index_in(pa.array(measures.timeline.keys), events[KEY].combine_chunks())
    entities = pa.table({name: events[TEXT + name].take(one_event) for name in by})
    shards: list[index.IndexedShard] = []
    for day in days:
        start = int(day_starts(np.array([day], "datetime64[D]"), config.schedule.timezone)[0])
        active = entities.filter(pa.array(measures.active_keys(start)))
        midnight = dt.datetime.combine(day, dt.time(), dt.UTC)
        for name, value, kind in ((DATE, midnight, INSTANT), (DAY, day, pa.date32()), (MOMENT, start, INSTANT)):
            active = active.append_column(name, pa.repeat(pa.scalar(value, kind), active.num_rows))
        for first in range(0, active.num_rows, _SHARD_ROWS):
            table, folder = active.slice(first, _SHARD_ROWS), home / f"{task.output}/{len(shards)}"
            indexes = {
                each.by: index.write_index(table, each, home, folder / str(number))
                for number, each in enumerate(index.settings_for_rows(config))
            }
            path = write_shard(table, home, folder / "rows.parquet").path
            shards.append(index.IndexedShard(path, path, day, indexes))
    return shards


def measure(config: Pipeline, rows: dict[tuple[str, ...], list[str]], task: KeyTask) -> list[int]:
    """Writes the new columns of the rows in the range, in one batch for each of their indexes.

    Returns how many rows have a key and how many of these find it among the events, and the same for the events.
    """
    home, values = Workspace.of(config).home, groupings_of(config)[task.grouping]
    parts = [read_index(home / path, [TIME, PLACE], task.keys) for path in rows[task.grouping.by]]
    table = pa.concat_tables(parts)
    events = read_events(home, task.events, [VALUE + name for name in values], task.keys)
    wanted = events.filter(pc.is_in(events[KEY], table[KEY].unique()))
    totals = [events.num_rows, wanted.num_rows]
    timeline = timeline_of(wanted)
    del events, wanted

    # Rows in the order of their keys search the events from one end to the other, and not all over memory.
    order = np.argsort(table[KEY].to_numpy(), kind="stable")
    keys, back = table[KEY].to_numpy()[order], np.empty_like(order)
    back[order] = np.arange(len(order))
    found = Measures(config, task.grouping, timeline, task.known).columns(keys, table[TIME].to_numpy()[order])
    batch = pa.RecordBatch.from_pydict({PLACE: table[PLACE].to_numpy()} | {name: found[name][back] for name in found})
    output, ends = home / task.output, np.cumsum([part.num_rows for part in parts])
    with output.parent.staged() as folder, pa.ipc.new_file(str(folder / output.name), batch.schema) as writer:
        for part, end in zip(parts, ends, strict=True):
            writer.write_batch(batch.slice(end - part.num_rows, part.num_rows))
    return [int((keys != index.BLANK).sum()), int((timeline.numbers_of(keys) >= 0).sum()), *totals]


def assemble(
    config: Pipeline, profiling: ProfileSettings, keeps_unlabelled: bool, task: DayTask, folder: Location
) -> ParsedPartition:
    """Writes the day's rows with their new columns."""
    from mlcore.data.ingest.parsing import write_day

    def batches() -> Iterator[Batch]:
        yield Batch(pa.table({}), task.dropped)
        for table, usable in _completed(config, Workspace.of(config).home, task):
            kept = table if keeps_unlabelled or usable.all() else table.filter(pa.array(usable))
            yield Batch(kept, table.num_rows - kept.num_rows)

    return write_day(Workspace.of(config), profiling, task.day, batches(), folder)


def _completed(config: Pipeline, home: Location, task: DayTask) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """The day's rows of each shard with all their columns, and which of them have a whole history and a label."""
    for number, path in task.shards.items():
        table = read_shards([home / path])
        added: dict[str, np.ndarray] = {}
        days = local_days(index.moments_of(table), config.schedule.timezone).astype("datetime64[D]")
        usable = (np.datetime64(task.times.first) <= days) & (days <= np.datetime64(task.times.last))
        for batch in map(functools.partial(_batch, home, number), task.measured):
            places = batch[PLACE].to_numpy()
            usable[places] &= batch[TOO_EARLY].to_numpy() == 0
            for name in (name for name in batch.schema.names if name not in (PLACE, TOO_EARLY)):
                added.setdefault(name, np.full(table.num_rows, np.nan))[places] = batch[name].to_numpy()
        columns = {name: pa.array(values, mask=np.isnan(values) | ~usable) for name, values in sorted(added.items())}
        if config.outcome:
            label = config.label[0]
            usable &= ~np.isnan(added[label])
            if config.classifies:
                columns[label] = columns[label].cast(pa.int8()).cast(pa.string())
        table = pa.table([*table.columns, *columns.values()], [*table.column_names, *columns])
        is_own = pc.equal(table[DAY], pa.scalar(task.day)).to_numpy()
        yield table if is_own.all() else table.filter(pa.array(is_own)), usable[is_own]


def _batch(home: Location, number: int, path: str) -> pa.RecordBatch:
    with (home / path).open() as stream:
        return pa.ipc.open_file(stream).get_batch(number)
