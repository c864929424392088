"""Reads a set of `data.eval_sets` as if it were a ready-made test split."""

import datetime as dt
import logging
import uuid
from collections import Counter
from pathlib import Path

from mlcore.config import Pipeline
from mlcore.data.columns.declared import DAY
from mlcore.data.ingest.pieces import write_shard
from mlcore.data.readers.digests import undigested
from mlcore.data.readers.paths import Finder, on_day
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import DataError, MissingDataError
from mlcore.records.data import ParsedPartition, Shard, SourceFile
from mlcore.storage import locate

log = logging.getLogger(__name__)


def files_of_set(config: Pipeline, name: str, date: dt.date) -> list[SourceFile]:
    pattern = config.data.eval_sets[name]
    files = [undigested(entry) for entry in Finder().files(pattern, date)]
    if not files:
        raise MissingDataError(f"No file with content matches {on_day(pattern, date)}. Check `data.eval_sets.{name}`.")
    return files


def parse_eval_set(
    config: Pipeline, name: str, date: dt.date, settings: ParseSettings, folder: Path
) -> ParsedPartition:
    """The set's rows, as shards whose paths start at `folder`."""
    shards: list[Shard] = []
    days: Counter[dt.date] = Counter()
    dropped = bad_rows = 0
    for file in files_of_set(config, name, date):
        for batch in read_piece(FilePiece(file), settings):
            if batch.absent:
                raise DataError(
                    f"{file.url} lacks {', '.join(map(repr, batch.absent))}. A set needs the columns of the training "
                    "data: add each, and leave it blank where there is no value."
                )
            dropped, bad_rows = dropped + batch.dropped, bad_rows + len(batch.bad)
            if bad_rows > config.data.max_bad_rows:
                raise DataError(f"{batch.bad[0]} There are more such rows than `data.max_bad_rows` allows.")
            shards.append(write_shard(batch.table, locate(folder), locate(folder) / f"{uuid.uuid4().hex}.parquet"))
            counts = batch.table[DAY].drop_null().value_counts().to_pylist()
            days.update({each["values"]: each["counts"] for each in counts})
    if dropped or bad_rows:
        log.warning("score: %s has %d rows without a label and %d unreadable ones", name, dropped, bad_rows)
    rows = sum(shard.rows for shard in shards)
    return ParsedPartition(
        key=name, date=None, role="test", shards=shards, rows=rows, dropped=dropped, bad_rows=bad_rows, days=days
    )
