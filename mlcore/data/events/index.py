"""A shard's keys, times and values, sorted by a hash of the key, so that a worker reads only its range of keys."""

import datetime as dt
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mlcore.config import Pipeline
from mlcore.config.events import has_two_classes
from mlcore.config.history import OWN_ROWS
from mlcore.data.columns.cells import content_of, mask
from mlcore.data.columns.declared import MOMENT
from mlcore.data.columns.timestamp.clock import local_days
from mlcore.data.events.needs import REVISION, KeyedLog, Span, groupings_of
from mlcore.data.events.windows import SortedEvents
from mlcore.data.hashing import combined, mixed
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.ingest.wild_labels import obviously_wild
from mlcore.records.base import Record
from mlcore.records.data import ParsedPartition
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import Output, Outputs, R
from mlcore.storage.workspace import Workspace
from mlcore.tasks.binary import is_positive

KEY, TIME, PLACE = "key", "time", "place"
VALUE, TEXT = "value of ", "text of "
BLANK = 0
"""The key of a row in which one of the key's columns is blank. It matches no other."""
_GROUP_ROWS = 16_384
_LARGEST = float(np.finfo(np.float32).max)


class IndexSettings(Record):
    by: tuple[str, ...]
    timezone: str
    values: list[str] = []
    keeps_text: bool = False
    """Whether the key's columns are kept as they are written, for the rows of `data.each`."""
    positive_of: dict[str, str | None] = {}
    """The positive class of a binary label among the values, which becomes 1."""
    screened: list[str] = []
    """The numeric labels among the values. One that is wild among those of its day counts as missing."""


class Index(Record):
    json_indent = None

    path: str
    """Relative to the pipeline's folder."""
    days: dict[dt.date, int]
    """The rows of each local day."""
    digests: dict[dt.date, int]
    """Of each day's rows that have a key. It is a sum, so the shards of a day add up."""


@dataclass(frozen=True)
class IndexedShard:
    name: str
    """The same in any store for the same rows."""
    path: str
    date: dt.date | None
    """Its partition's."""
    indexes: dict[tuple[str, ...], Index]

    @property
    def days(self) -> dict[dt.date, int]:
        return next(iter(self.indexes.values())).days


class KeyRange(NamedTuple):
    first: int = 0
    last: int = 2**64 - 1

    @classmethod
    def parts(cls, count: int) -> list["KeyRange"]:
        return [cls(2**64 * number // count, 2**64 * (number + 1) // count - 1) for number in range(count)]


def settings_for_log(config: Pipeline, log: str, *, is_built: bool = False) -> list[IndexSettings]:
    """The pipeline's own rows have their outcome only once they are built."""
    lacking = config.label if log == OWN_ROWS and config.outcome and not is_built else []
    listed = config.data.each and KeyedLog.of(config.data.each)
    labels = {config.label[0]: config.positive_label} if log == OWN_ROWS and has_two_classes(config) else {}
    zone = config.schedule.timezone
    is_screened = log == OWN_ROWS and not (config.classifies or config.outcome or config.split.keep_wild_labels)
    return [
        IndexSettings(
            by=each.by,
            timezone=zone,
            values=[name for name in values if name not in lacking],
            keeps_text=each == listed,
            positive_of=labels,
            screened=[name for name in values if is_screened and name in config.label],
        )
        for each, values in groupings_of(config).items()
        if each.log == log
    ]


def settings_for_rows(config: Pipeline) -> list[IndexSettings]:
    keys = dict.fromkeys(each.by for each in groupings_of(config))
    return [IndexSettings(by=by, timezone=config.schedule.timezone) for by in keys]


def indexed(
    config: Pipeline, partitions: Iterable[ParsedPartition], settings: list[IndexSettings]
) -> list[IndexedShard]:
    """The partitions' shards. Each is indexed once, on Beam."""
    workspace, seen, shards = Workspace.of(config), Counter[str](), []
    readings = [(fingerprint(REVISION, each), each) for each in settings]
    for parsed in partitions:
        for shard in parsed.shards:
            # Two shards of one file may hold the same rows, and both count.
            seen[name := shard.key or parsed.key] += 1
            shards.append((f"{name}-{seen[name]}", shard.path, parsed.date))
    # By path, since an index names its rows by their place in the file.
    work = {fingerprint(path, reading): (path, each) for _, path, _ in shards for reading, each in readings}
    found = obtain_all(config, workspace.outputs("index", Index), functools.partial(_index, workspace.home), work)
    return [
        IndexedShard(name, path, date, {each.by: found[fingerprint(path, reading)].value for reading, each in readings})
        for name, path, date in shards
    ]


def obtain_all(
    config: Pipeline, outputs: Outputs[R], make: Callable[[Any, Location], R], work: Mapping[str, Any]
) -> dict[str, Output[R]]:
    """The output of each key. Where there is none, a worker calls `make` with the key's item and a folder."""
    found = {key: output for key in work if (output := outputs.find(key))}
    new = [(key, item) for key, item in work.items() if key not in found]
    found |= {each.key: each for each in on_beam(config, functools.partial(_obtain, outputs, make), new)}
    return {key: found[key] for key in work}


def _obtain(outputs: Outputs[R], make: Callable[[Any, Location], R], task: tuple[str, Any]) -> Output[R]:
    return outputs.obtain(task[0], functools.partial(make, task[1]))


def on_beam(config: Pipeline, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Results pass through a folder among the outputs, so that retention removes what a killed run has left."""
    from mlcore.data.beam import run_each

    return run_each(function, items, config.beam.args, Workspace.of(config).outputs("index", Index).folder)


def _index(home: Location, task: tuple[str, IndexSettings], folder: Location) -> Index:
    path, settings = task
    return write_index(
        read_shards([home / path], list({MOMENT, *settings.by, *settings.values})), settings, home, folder
    )


def write_index(table: pa.Table, settings: IndexSettings, home: Location, folder: Location) -> Index:
    keys, times = keys_of(table, settings.by), moments_of(table)
    values = {VALUE + name: _numbers(table[name].combine_chunks(), name, settings) for name in settings.values}
    days = local_days(times, settings.timezone).astype(np.int32)
    by_day = np.argsort(days, kind="stable")
    numbers, starts, counts = np.unique(days[by_day], return_index=True, return_counts=True)
    for labels in (values[VALUE + name] for name in settings.screened):
        for rows in np.split(by_day, starts[1:]):
            if wild := obviously_wild(labels[rows]):
                labels[rows[wild.covers(labels[rows])]] = np.nan
    texts = {TEXT + name: table[name] for name in settings.by if settings.keeps_text}
    places = np.arange(len(keys), dtype=np.int32)
    in_order = pa.table({KEY: keys, TIME: times, PLACE: places, **values, **texts}).take(np.lexsort((times, keys)))
    with folder.staged() as local:
        plain = {"compression": "none", "use_dictionary": False, "write_statistics": [KEY]}
        pq.write_table(in_order, local / "index.parquet", _GROUP_ROWS, version="2.6", **plain)

    hashes = combined(column.view(np.uint64) for column in (keys, times, *values.values()))
    sums = np.add.reduceat(np.where(keys == BLANK, np.uint64(0), hashes)[by_day], starts)
    dates = numbers.astype("datetime64[D]").tolist()
    return Index(
        path=home.relative(folder / "index.parquet"),
        days=dict(zip(dates, counts.tolist(), strict=True)),
        digests=dict(zip(dates, sums.tolist(), strict=True)),
    )


def keys_of(table: pa.Table, by: Sequence[str]) -> np.ndarray:
    """Hashes of 64 bits. The chance that any two of a million keys share one is 1 in 37 million."""
    columns = [table[name].combine_chunks() for name in by]
    is_blank = np.any([mask(column.is_null()) for column in columns], axis=0)
    return np.where(is_blank, np.uint64(BLANK), combined(map(_text_hashes, columns)))


def _text_hashes(text: pa.Array) -> np.ndarray:
    """Eight bytes at a time. `cell_hashes` makes a Python string of each value, which would cost more than all else."""
    sizes = pc.binary_length(text).fill_null(0).to_numpy().astype(np.int64)
    content = content_of(text.fill_null("")) + bytes(8)
    words: np.ndarray = np.ndarray(len(content) - 7, "<u8", content, strides=(1,))
    hashes, starts, rows = mixed(sizes.astype(np.uint64)), np.cumsum(sizes) - sizes, np.flatnonzero(sizes)
    for done in range(0, sizes.max(initial=0), 8):
        rows = rows[sizes[rows] > done]
        beyond_end = (8 * np.maximum(done + 8 - sizes[rows], 0)).astype(np.uint64)
        hashes[rows] = mixed(hashes[rows] ^ (words[starts[rows] + done] << beyond_end))
    return hashes


def moments_of(table: pa.Table) -> np.ndarray:
    return np.asarray(table[MOMENT].cast(pa.int64()).to_numpy())


def _numbers(column: pa.Array, name: str, settings: IndexSettings) -> np.ndarray:
    """NaN for a missing value. A category becomes 53 bits of its hash, which is all that `distinct` needs."""
    if name in settings.positive_of:
        encoded = column.dictionary_encode()
        sides = [is_positive(value, settings.positive_of[name]) for value in encoded.dictionary.to_pylist()]
        column = pa.array(sides, pa.bool_()).cast(pa.float64()).take(encoded.indices)
    if pa.types.is_string(column.type):
        return np.where(mask(column.is_valid()), _text_hashes(column) >> np.uint64(11), np.nan)
    values = column.to_numpy(zero_copy_only=False)
    # As for any feature, a number that float32 cannot hold is missing. Adding 0 makes -0 a plain 0.
    return np.where(np.abs(values) <= _LARGEST, values + 0.0, np.nan)


def paths_in(shards: Iterable[IndexedShard], by: tuple[str, ...], days: Span) -> list[str]:
    """Of the indexes that have rows of these days."""
    return [shard.indexes[by].path for shard in shards if any(map(days.holds, shard.days))]


def read_index(file: Location, columns: list[str], keys: KeyRange) -> pa.Table:
    with file.open() as stream:
        parquet = pq.ParquetFile(stream)
        bounds = [parquet.metadata.row_group(number).column(0).statistics for number in range(parquet.num_row_groups)]
        groups = [number for number, each in enumerate(bounds) if each.min <= keys.last and keys.first <= each.max]
        table = parquet.read_row_groups(groups, [KEY, *columns], use_threads=False)
    found = table[KEY].to_numpy()
    first = np.searchsorted(found, np.uint64(keys.first))
    return table.slice(first, np.searchsorted(found, np.uint64(keys.last), "right") - first)


def read_events(home: Location, paths: Sequence[str], columns: list[str], keys: KeyRange) -> pa.Table:
    """The events in the range that have a key, with their times and `columns`."""
    keyed = keys._replace(first=max(keys.first, BLANK + 1))
    if not paths:
        empty = {name: pa.array([], pa.string() if name.startswith(TEXT) else pa.float64()) for name in columns}
        return pa.table({KEY: pa.array([], pa.uint64()), TIME: pa.array([], pa.int64()), **empty})
    return pa.concat_tables(read_index(home / path, [TIME, *columns], keyed) for path in paths)


def timeline_of(events: pa.Table) -> SortedEvents:
    names = [name for name in events.column_names if name.startswith(VALUE)]
    values = {name.removeprefix(VALUE): events[name].to_numpy() for name in names}
    return SortedEvents(events[KEY].to_numpy(), events[TIME].to_numpy(), values)
