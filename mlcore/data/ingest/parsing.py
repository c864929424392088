"""Parses and profiles partitions on Beam: one small graph, however many days there are."""

import datetime as dt
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
from more_itertools import constrained_batches

from mlcore.config.features import rows_at_once
from mlcore.data.beam import beam, job
from mlcore.data.columns.declared import DAY, Column
from mlcore.data.ingest.day_shards import day_shards
from mlcore.data.ingest.pieces import write_shard
from mlcore.data.ingest.profiles import ProfileSettings, UnusableCells
from mlcore.data.ingest.statistics import Profiler
from mlcore.data.ingest.stored import BAD_ROWS, READING, STATISTICS, Reading, StoredPartition
from mlcore.data.readers.batches import Batch
from mlcore.data.readers.digests import ChangedFile, check_unchanged
from mlcore.data.readers.reading import pieces_of, read_pieces
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import ParseSettings
from mlcore.data.sources.links import check_links
from mlcore.data.sources.source import Day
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
class Ingest:
    """How partitions are read. Of a file that holds every day, only the shards from `since` on are stored."""

    workspace: Workspace
    parsing: ParseSettings
    profiling: ProfileSettings
    since: dt.date

    def run(self, partitions: dict[str, Partition], beam_args: list[str]) -> dict[str, StoredPartition | MlcoreError]:
        """Commit an output for each partition, under its key. That of an unreadable one says why it is.

        An error that the content does not explain is returned and not stored, so that the next run tries again.
        """
        outputs = self.workspace.outputs("partition", ParsedPartition)
        attempts = {key: outputs.attempt(key) for key in partitions}
        tasks = [task for key, each in partitions.items() for task in _tasks(attempts[key], each, self.parsing)]
        with job(beam_args, outputs.folder) as reading:
            parts = reading.calls(partial(_run_task, ingest=self), tasks) | beam.FlatMap(lambda call: call())
            _ = parts | beam.GroupByKey() | beam.MapTuple(_join)
            reading.run()
        return {key: self._committed(attempts[key], partition) for key, partition in partitions.items()}

    def _committed(self, attempt: Location, partition: Partition) -> StoredPartition | MlcoreError:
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
                check_links(file, self.parsing, self.workspace.home)
        except MlcoreError as error:
            attempt.delete()
            return error
        output = self.workspace.outputs("partition", ParsedPartition).commit(attempt, reading.parsed)
        return StoredPartition.of(partition, output) if output.cached else StoredPartition(partition, reading, attempt)


@dataclass(frozen=True)
class _Task:
    """Pieces that one worker reads in order."""

    attempt: Location
    partition: Partition
    number: int = 0
    of: int = 1
    pieces: Sequence[FilePiece] = ()


@dataclass
class _Part:
    """What one task has made."""

    task: _Task
    profiler: Profiler
    shards: list[Shard] = field(default_factory=list)
    read: int = 0
    dropped: int = 0
    days: Counter[dt.date] = field(default_factory=Counter)
    absent: set[frozenset[str]] = field(default_factory=set)
    """What each batch lacks."""
    bad_rows: int = 0
    first_bad: list[str] = field(default_factory=list)
    zoned: bool = False
    unusable: list[tuple[str, UnusableCells]] = field(default_factory=list)
    failure: str | None = None
    """What is wrong with the content. It is stored."""

    def write(self, workspace: Workspace, batches: Iterable[Batch], columns: list[Column], since: Day = None) -> None:
        """With `since`, the shards are divided by day."""
        most = rows_at_once((column.type for column in columns), SHARD_ROWS)
        for number, table in enumerate(_shard_sized(map(self._counted, batches), most)):
            file = self.task.attempt / f"rows-{self.task.number:05}-{number:04}.parquet"
            self.shards += day_shards(workspace, table, since) if since else [write_shard(table, workspace.home, file)]
            self.profiler.add(table)
            self.days.update({day["values"]: day["counts"] for day in table[DAY].drop_null().value_counts().tolist()})

    def _counted(self, batch: Batch) -> pa.Table:
        """Notes what else the batch carries, and sets its bad rows aside."""
        self.read += batch.table.num_rows
        self.dropped += batch.dropped
        self.zoned |= batch.zoned
        self.absent.add(frozenset(batch.absent))
        for name, faults in batch.unusable.items():
            shown = f"{faults[0].shown} {faults[0].reason}. {faults[0].cure}"
            self.unusable.append((name, UnusableCells(counts=Counter(each.reason for each in faults), first=shown)))
        if batch.bad:
            file = self.task.attempt / f"{BAD_ROWS}/{self.task.number:05}-{self.bad_rows:09}.jsonl"
            file.write_bytes("".join(f"{json.dumps(vars(row))}\n" for row in batch.bad).encode())
            self.bad_rows += len(batch.bad)
            self.first_bad += map(str, batch.bad[: _BAD_ROWS_SHOWN - len(self.first_bad)])
        return batch.table


def write_day(
    workspace: Workspace, profiling: ProfileSettings, day: dt.date, batches: Iterable[Batch], attempt: Location
) -> ParsedPartition:
    """Rows that come from no file, as a partition like any that was read from files."""
    part = _Part(_Task(attempt, Partition(date=day, files=[])), Profiler(profiling))
    part.write(workspace, batches, profiling.columns)
    return _finish([part])


def _tasks(attempt: Location, partition: Partition, parsing: ParseSettings) -> list[_Task]:
    """A large file is spread over tasks. Small ones share a task, or each would become a tiny shard."""
    sizes: list[tuple[FilePiece, int]] = []
    for file in partition.files:
        pieces = [FilePiece(file)]
        with suppress(DataError):  # The worker that reads the file will report it.
            pieces = pieces_of(file, parsing)
        sizes += [(piece, file.size // len(pieces)) for piece in pieces]
    groups = constrained_batches(sizes, TASK_BYTES, get_len=lambda each: each[1], strict=False)
    shares = [[piece for piece, _ in group] for group in groups] or [[]]
    header = partition.model_copy(update={"files": []})
    return [_Task(attempt, header, number, len(shares), share) for number, share in enumerate(shares)]


def _run_task(task: _Task, ingest: Ingest) -> list[tuple[str, _Part]]:
    with _reporting_errors(task.attempt):
        part = _parse(task, ingest)
        if task.of > 1:
            return [(task.attempt.url, part)]
        # The local runner keeps all that is shuffled in memory, which a year of days would fill with sketches.
        _finish([part])
    return []


def _join(attempt: str, parts: Iterable[_Part]) -> None:
    with _reporting_errors(locate(attempt)):
        _finish(sorted(parts, key=lambda part: part.task.number))


@contextmanager
def _reporting_errors(attempt: Location) -> Iterator[None]:
    """The driver gets the first, since any later one only follows from it."""
    try:
        yield
    except MlcoreError as error:
        Failure.of(error).create(attempt / _ERROR)


def _parse(task: _Task, ingest: Ingest) -> _Part:
    part, parsing, date = _Part(task, Profiler(ingest.profiling)), ingest.parsing, task.partition.date
    since = ingest.since if parsing.time_column and date is None and task.partition.role == "data" else None
    try:
        part.write(ingest.workspace, read_pieces(task.pieces, parsing, date), parsing.columns, since)
    except ChangedFile:
        raise
    except DataError as error:
        part.failure = str(error)
    return part


def _shard_sized(tables: Iterable[pa.Table], most: int) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    rows = size = 0
    for table in filter(len, tables):
        waiting.append(table)
        rows, size = rows + table.num_rows, size + table.nbytes
        while rows and rows >= (limit := max(1, min(most, SHARD_BYTES * rows // max(size, 1)))):
            joined = pa.concat_tables(waiting)
            yield joined.slice(0, limit)
            waiting = [joined.slice(limit)]
            rows, size = rows - limit, size * (rows - limit) // rows
    if rows:
        yield pa.concat_tables(waiting)


def _finish(parts: list[_Part]) -> ParsedPartition:
    """Writes the partition's statistics and its `Reading`."""
    task, profiler = parts[0].task, parts[0].profiler
    attempt, partition = task.attempt, task.partition
    parsed = ParsedPartition(key=attempt.parent.name, date=partition.date, role=partition.role, shards=[], rows=0)
    if failure := next((part.failure for part in parts if part.failure), None):
        Reading(parsed=parsed, failure=failure).write(attempt / READING)
        return parsed
    profiler.merge([part.profiler for part in parts[1:]])
    profile, statistics = profiler.finish(sum(part.dropped for part in parts))
    shards = [shard for part in parts for shard in part.shards]
    read, written = sum(part.read for part in parts), sum(shard.rows for shard in shards)
    if [part.task.number for part in parts] != list(range(task.of)) or not read == written == profile.rows:
        counts = f"{len(parts)} of {task.of} tasks read {read:,} rows, wrote {written:,}"
        raise _lost(attempt, f"{counts} and profiled {profile.rows:,}")
    counted = {
        "shards": shards,
        "rows": written,
        "dropped": profile.dropped,
        "zoned": any(part.zoned for part in parts),
        "bad_rows": sum(part.bad_rows for part in parts),
        "days": dict(sorted(sum((part.days for part in parts), Counter()).items())),
    }
    unusable: dict[str, UnusableCells] = {}
    for name, cells in (each for part in parts for each in part.unusable):
        unusable[name] = unusable[name] + cells if name in unusable else cells
    absent = [names for part in parts for names in part.absent]
    reading = Reading(
        parsed=parsed.model_copy(update=counted),
        profile=profile.model_copy(update={"unusable": unusable}),
        absent=sorted(frozenset.intersection(*absent)) if absent else [],
        first_bad=[row for part in parts for row in part.first_bad][:_BAD_ROWS_SHOWN],
    )
    with attempt.staged() as folder:
        (folder / STATISTICS).write_bytes(statistics.SerializeToString())
        (folder / READING).write_bytes(reading.to_bytes())
    return reading.parsed


def _lost(attempt: Location, detail: str) -> MlcoreError:
    return MlcoreError(f"Rows were lost on the way to {attempt}: {detail}. Check that Beam's workers can reach `root`.")
