"""Writes one day's rows as the model gets them."""

import datetime as dt
import itertools
import logging
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from mlcore.config import Pipeline
from mlcore.config.events import DATE
from mlcore.data.columns.declared import DAY, columns_of
from mlcore.data.events.needs import key_columns
from mlcore.data.events.rows import Look, rows_on
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.writers import check_writable_format, write_tables
from mlcore.pipeline.stages.plan import resolve_date
from mlcore.records.base import Record
from mlcore.storage import locate_given
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)


class WrittenRows(Record):
    """What `mlcore rows --json` prints."""

    date: dt.date
    rows: int
    labelled: int
    output: str


def write_rows(config: Pipeline, date: dt.date | str | None, output: str, keep_formulas: bool = False) -> WrittenRows:
    day, target = resolve_date(config, date), locate_given(output)
    check_writable_format(target)
    built = rows_on(config, day, Look())
    for note in built.notes:
        log.warning("rows: %s", note)
    shards = built.partitions[0].reading.parsed.shards
    rows = labelled = 0

    def tables() -> Iterator[pa.Table]:
        nonlocal rows, labelled
        for shard in shards:
            table = _as_shown(read_shards([(Workspace.of(config).home / shard.path).url]), config, day)
            rows += table.num_rows
            labelled += 0 if config.derives_label else table.select(config.label).drop_null().num_rows
            yield table

    first = next(remaining := tables())
    write_tables(target, first.schema, itertools.chain([first], remaining), keep_formulas)
    return WrittenRows(date=day, rows=rows, labelled=labelled, output=target.url)


def _as_shown(table: pa.Table, config: Pipeline, day: dt.date) -> pa.Table:
    """The keys, the time, the inputs and the label, so that `mlcore predict` can read the file back."""
    table = table.filter(pc.equal(table[DAY], pa.scalar(day)))
    read = sorted(columns_of(config), key=lambda column: column.role == "label")
    columns = {name: table[name] for name in key_columns(config)}
    if config.data.time_column:
        columns[config.data.time_column] = table[config.data.time_column]
    elif config.data.each or DATE not in (column.name for column in read):
        columns[DATE] = table[DAY]
    columns |= {column.name: table[column.name] for column in read if column.name not in columns}
    if config.outcome and config.outcome.take != "sum":
        columns[config.label[0]] = columns[config.label[0]].cast(pa.int64())
    return pa.table(columns)
