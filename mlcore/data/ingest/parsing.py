"""Parses and profiles partitions on Beam: one small graph, however many days there are."""

import datetime as dt
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from mlcore.config.features import rows_at_once
from mlcore.data.beam import beam, pipeline
from mlcore.data.columns.declared import DAY
from mlcore.data.ingest.day_shards import day_shards
from mlcore.data.ingest.profiles import ProfileSettings, UnusableCells
from mlcore.data.ingest.statistics import Profiler
from mlcore.data.ingest.stored import BAD_ROWS, READING, STATISTICS, Reading, StoredPartition
from mlcore.data.readers.batches import Batch
from mlcore.data.readers.digests import ChangedFile, check_unchanged
from mlcore.data.readers.reading import pieces_of, read_pieces
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import ParseSettings
from mlcore.data.sources.links import check_links
from mlcore.errors import DataError, MlcoreError
from mlcore.records.data import ParsedPartition, Partition, Shard
from mlcore.records.run import Failure
from mlcore.storage import Location, locate
from mlcore.storage.workspace import Workspace

SHARD_ROWS = 250_000
SHARD_BYTES = 32 << 20
TASK_BYTES = 16 << 20
_BAD_ROWS_SHOWN = 5
_ERROR = "error.json"


@dataclass(frozen=True)
class _Task:
    """Pieces that one worker reads in order."""

    attempt: str
    partition: Partition
    number: int
    of: int
    pieces: list[FilePiece]
    failure: str | None = None


@dataclass
class _Part:
    """What one task has made."""

    task: _Task
    profiler: Profiler
    shards: list[Shard] = field(default_factory=list)
    read: int = 0
    dropped: int = 0
    days: Counter[dt.date] = field(default_factory=Counter)
    absent: set[str] | None = None
    bad_rows: int = 0
    first_bad: list[str] = field(default_factory=list)
    zoned: bool = False
    unusable: list[tuple[str, UnusableCells]] = field(default_factory=list)
    failure: str | None = None
    """What is wrong with the content. It is stored."""
    fault: Failure | None = None
    """Any other error. The next try reads again."""


def ingest(
    workspace: Workspace,
    partitions: dict[str, Partition],
    parsing: ParseSettings,
    profiling: ProfileSettings,
    beam_args: list[str],
    since: dt.date,
) -> dict[str, StoredPartition | MlcoreError]:
    """Commit an output for each partition, under its key. That of an unreadable one says why it is.

    An error that the content does not explain is returned and not stored, so that the next run tries again.
    """
    outputs = workspace.outputs("partition", ParsedPartition)
    attempts = {key: outputs.attempt(key) for key in partitions}
    tasks = [task for key, partition in partitions.items() for task in _tasks(attempts[key], partition, parsing)]
    with pipeline(beam_args) as root:
        _ = (
            root
            | beam.Create(tasks)
            | beam.FlatMap(_run_task, workspace.home.url, parsing, profiling, since)
            | beam.GroupByKey()
            | beam.MapTuple(_finish)
        )
    return {key: _outcome(workspace, attempts[key], partition, parsing) for key, partition in partitions.items()}


def _outcome(
    workspace: Workspace, attempt: Location, partition: Partition, parsing: ParseSettings
) -> StoredPartition | MlcoreError:
    try:
        reading = Reading.read_if_present(attempt / READING)
        if reading is None:
            Failure.raise_if_stored(attempt / _ERROR)
            raise _lost(attempt, "no worker reported on it")
        # A failure is stored under the planned content's key, so it must be that content's.
        if reading.failure and sum(map(check_unchanged, partition.files)):
            # A file that was written again with the same bytes may have been read halfway through that.
            attempt.delete()
            return StoredPartition(partition, reading, attempt)
        for file in partition.files:
            check_links(file, parsing, workspace.home)
    except MlcoreError as error:
        attempt.delete()
        return error
    output = workspace.outputs("partition", ParsedPartition).commit(attempt, reading.parsed)
    return StoredPartition.of(partition, output) if output.cached else StoredPartition(partition, reading, attempt)


def _tasks(attempt: Location, partition: Partition, parsing: ParseSettings) -> list[_Task]:
    """A large file is spread over tasks. Small ones share a task, or each would become a tiny shard."""
    header = partition.model_copy(update={"files": []})
    groups: list[list[FilePiece]] = []
    room = 0.0
    for file in partition.files:
        try:
            pieces = pieces_of(file, parsing)
        except DataError as error:
            return [_Task(attempt.url, header, 0, 1, [], str(error))]
        for piece in pieces:
            size = file.size / len(pieces)
            if not groups or size > room:
                groups.append([])
                room = TASK_BYTES
            groups[-1].append(piece)
            room -= size
    groups = groups or [[]]
    return [_Task(attempt.url, header, number, len(groups), pieces) for number, pieces in enumerate(groups)]


def _run_task(
    task: _Task, home: str, parsing: ParseSettings, profiling: ProfileSettings, since: dt.date
) -> list[tuple[str, _Part]]:
    part = _parse(task, home, parsing, profiling, since)
    if task.of > 1:
        return [(task.attempt, part)]
    # The local runner keeps all that is shuffled in memory, which a year of days would fill with sketches.
    _finish(task.attempt, [part])
    return []


def _parse(task: _Task, home: str, parsing: ParseSettings, profiling: ProfileSettings, since: dt.date) -> _Part:
    part = _Part(task, Profiler(profiling), failure=task.failure)
    attempt = locate(task.attempt)
    batches = read_pieces(task.pieces, parsing, task.partition.date)
    holds_every_day = parsing.time_column and task.partition.date is None and task.partition.role == "data"
    most = rows_at_once((column.type for column in parsing.columns), SHARD_ROWS)
    try:
        for number, table in enumerate(_shard_sized(_counted(batches, part), most)):
            if holds_every_day:
                part.shards += day_shards(Workspace(locate(home)), table, since)
            else:
                name = f"rows-{task.number:05}-{number:04}.parquet"
                path = locate(home).relative(attempt / name)
                part.shards.append(Shard(path=path, rows=_write(table, attempt, name)))
            part.profiler.add(table)
            days = table[DAY].drop_null().value_counts()
            part.days.update({day["values"]: day["counts"] for day in days.to_pylist()})
    except MlcoreError as error:
        if isinstance(error, DataError) and not isinstance(error, ChangedFile):
            part.failure = str(error)
        else:
            part.fault = Failure.of(error)
    return part


def _counted(batches: Iterable[Batch], part: _Part) -> Iterator[pa.Table]:
    """The batches' tables. What else they carry goes into `part`, and their bad rows into files."""
    for number, batch in enumerate(batches):
        part.read += batch.table.num_rows
        part.dropped += batch.dropped
        part.zoned |= batch.zoned
        part.absent = set(batch.absent) if part.absent is None else part.absent & set(batch.absent)
        for name, faults in batch.unusable.items():
            first = f"{faults[0].shown} {faults[0].reason}. {faults[0].cure}"
            part.unusable.append((name, UnusableCells(counts=Counter(each.reason for each in faults), first=first)))
        if batch.bad:
            part.bad_rows += len(batch.bad)
            part.first_bad += map(str, batch.bad[: _BAD_ROWS_SHOWN - len(part.first_bad)])
            file = locate(part.task.attempt) / f"{BAD_ROWS}/{part.task.number:05}-{number:05}.jsonl"
            file.write_bytes("".join(f"{json.dumps(vars(row))}\n" for row in batch.bad).encode())
        yield batch.table


def _shard_sized(tables: Iterable[pa.Table], most: int) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        if not table.num_rows:
            continue
        waiting.append(table)
        rows, size = rows + table.num_rows, size + table.nbytes
        while rows and rows >= (limit := max(1, min(most, SHARD_BYTES * rows // max(size, 1)))):
            joined = pa.concat_tables(waiting)
            yield joined.slice(0, limit)
            waiting = [joined.slice(limit)]
            rows, size = rows - limit, size * (rows - limit) // rows
    if rows:
        yield pa.concat_tables(waiting)


def _write(table: pa.Table, attempt: Location, name: str) -> int:
    """Returns the rows that the file holds, by its own account."""
    with attempt.staged() as folder:
        pq.write_table(table, folder / name, write_statistics=False)
        return int(pq.read_metadata(folder / name).num_rows)


def _finish(url: str, made: Iterable[_Part]) -> None:
    attempt, parts = locate(url), sorted(made, key=lambda part: part.task.number)
    partition = parts[0].task.partition
    parsed = ParsedPartition(key=attempt.parent.name, date=partition.date, role=partition.role, shards=[], rows=0)
    if fault := next((part.fault for part in parts if part.fault), None):
        fault.write(attempt / _ERROR)
        return
    if failure := next((part.failure for part in parts if part.failure), None):
        Reading(parsed=parsed, failure=failure).write(attempt / READING)
        return
    dropped = sum(part.dropped for part in parts)
    parts[0].profiler.merge([part.profiler for part in parts[1:]])
    profile, statistics = parts[0].profiler.finish(dropped)
    shards = [shard for part in parts for shard in part.shards]
    read, written = sum(part.read for part in parts), sum(shard.rows for shard in shards)
    if [part.task.number for part in parts] != list(range(parts[0].task.of)) or not read == written == profile.rows:
        counts = f"{len(parts)} of {parts[0].task.of} tasks read {read:,} rows, wrote {written:,}"
        Failure.of(_lost(attempt, f"{counts} and profiled {profile.rows:,}")).write(attempt / _ERROR)
        return
    counted = {
        "shards": shards,
        "rows": written,
        "dropped": dropped,
        "zoned": any(part.zoned for part in parts),
        "bad_rows": sum(part.bad_rows for part in parts),
        "days": dict(sorted(sum((part.days for part in parts), Counter()).items())),
    }
    unusable: dict[str, UnusableCells] = {}
    for name, cells in (each for part in parts for each in part.unusable):
        unusable[name] = unusable[name] + cells if name in unusable else cells
    absent = [part.absent for part in parts if part.absent is not None]
    reading = Reading(
        parsed=parsed.model_copy(update=counted),
        profile=profile.model_copy(update={"unusable": unusable}),
        absent=sorted(set.intersection(*absent)) if absent else [],
        first_bad=[row for part in parts for row in part.first_bad][:_BAD_ROWS_SHOWN],
    )
    with attempt.staged() as folder:
        (folder / STATISTICS).write_bytes(statistics.SerializeToString())
        (folder / READING).write_bytes(reading.to_bytes())


def _lost(attempt: Location, detail: str) -> MlcoreError:
    return MlcoreError(f"Rows were lost on the way to {attempt}: {detail}. Check that Beam's workers can reach `root`.")
