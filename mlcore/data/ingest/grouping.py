"""Decides which rows a split by hash has to keep together, so that a test score is one that new rows will get."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.config.features import COLUMN_TYPES
from mlcore.data.columns.cells import as_text, simplified
from mlcore.data.columns.declared import BUCKET, Column
from mlcore.data.hashing import row_hashes
from mlcore.data.ingest.entities import Values, find_copies, find_entities, group_sizes, is_common, names_entities
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.ingest.sample import shuffled
from mlcore.data.readers.names import flattened, name_key
from mlcore.data.readers.reading import read_pieces
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import DataError
from mlcore.records.data import Grouping, GroupKind, ParsedPartition, SourceFile
from mlcore.storage import Location

_SAMPLE_ROWS, _SAMPLE_CELLS = 50_000, 2_000_000
_FEWEST_ROWS = 20
_ROWS_READ, _SHARDS_READ = 2_000_000, 64
_ANYWAY = "If new rows will be of the same entities, set `split.find_entities: false`."


def find_grouping(
    config: Pipeline,
    home: Location,
    partitions: Sequence[ParsedPartition],
    files: Sequence[SourceFile],
    parsing: ParseSettings,
) -> Grouping | None:
    """None where the hash of each whole row will do. Raises if only a column that is not read tells the entities."""
    if not config.splits_by_hash or config.split.key or config.group or config.data.test_path:
        return None
    limit = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // len(parsing.columns), 2000))
    rows = _sample_of_shards(home, partitions, limit)
    if rows is None:
        return None
    features, labels = _features_and_labels(config, parsing.columns, rows)
    if config.split.find_entities:
        if entities := find_entities(features, labels):
            return _grouping("entities", entities.names, rows)
        _refuse_unread_key(config, files, parsing, limit)
    buckets = rows[BUCKET].to_numpy()
    sizes = group_sizes(buckets)
    has_clumps = is_common(sizes).any() or (1 / sizes).sum() < len(sizes) / 2
    copies = find_copies(features, labels)
    if copies and (has_clumps or (buckets[copies.first] != buckets[copies.second]).any()):
        return _grouping("copies", copies.names, rows)
    return Grouping(kind="events") if has_clumps else None


def described(grouping: Grouping) -> str:
    columns = " and ".join(map(repr, grouping.columns))
    return {
        "entities": f"Rows that are equal in {columns} share their label, as the rows of one customer do. Each such "
        f"group stays in one split. If a column names the entity, set `split.key` to it. {_ANYWAY}",
        "copies": "Some rows are copies of others, apart from unused columns. Copies stay in one split.",
        "events": "Many rows are equal by chance. They count as separate events, and are spread over the splits.",
    }[grouping.kind]


def _grouping(kind: GroupKind, columns: list[str], rows: pa.Table) -> Grouping:
    groups = row_hashes(rows[name] for name in columns)
    return Grouping(kind=kind, columns=columns, common=np.unique(groups[is_common(group_sizes(groups))]).tolist())


def _features_and_labels(
    config: Pipeline, columns: Sequence[Column], rows: pa.Table
) -> tuple[list[Values], list[Values]]:
    values = {each.name: Values.of(each.name, simplified(rows[each.name]), each.type == "category") for each in columns}
    labels = [values[name] for name in config.label_inputs or config.label if name in values]
    features = [values[name] for name in config.features if name in values]
    return features, labels or features


def _sample_of_shards(home: Location, partitions: Sequence[ParsedPartition], limit: int) -> pa.Table | None:
    """From all over the data, since an entity's rows may lie months apart."""
    shards = [shard for each in partitions if each.role == "data" for shard in each.shards]
    total = sum(shard.rows for shard in shards)
    if total < _FEWEST_ROWS:
        return None
    shards = shards[:: max(-(-total // _ROWS_READ), -(-len(shards) // _SHARDS_READ))]
    share = limit / sum(shard.rows for shard in shards)
    parts = [shuffled(read_shards([home / each.path]), round(share * each.rows)) for each in shards]
    return shuffled(pa.concat_tables(parts), limit)


def _refuse_unread_key(config: Pipeline, files: Sequence[SourceFile], parsing: ParseSettings, limit: int) -> None:
    """Rows of an entity that are close, and equal in nothing, can only be told by its id. The files may have one."""
    columns = [each for each in parsing.columns if not COLUMN_TYPES[each.type].has_links]
    settings = parsing.model_copy(update={"columns": columns, "by_hash": False, "keeps_source": True})
    parts = list(_with_unread_columns(files, settings, limit))
    if not parts:
        return
    shared = [name for name in parts[0].column_names if all(name in part.column_names for part in parts)]
    rows = shuffled(pa.concat_tables(part.select(shared) for part in parts), limit)
    features, labels = _features_and_labels(config, columns, rows)
    for name in shared[len(columns) :]:
        if names_entities(Values.of(name, simplified(rows[name]), True), features, labels):
            raise DataError(
                f"Rows with the same {name!r} are nearly equal and share their label. A split by row would put them "
                f"on both sides, and report a score that new rows will not get. Set `split.key: {name}`. {_ANYWAY}"
            )


def _with_unread_columns(files: Sequence[SourceFile], settings: ParseSettings, limit: int) -> Iterator[pa.Table]:
    """The first rows of the files, if they have columns that the pipeline does not read. Those come last, as text."""
    read = {name_key(each.name) for each in settings.columns}
    for batch in read_pieces([FilePiece(file) for file in files], settings, None):
        assert batch.source is not None
        source = flattened(batch.source)
        cells = zip(source.column_names, source.columns, strict=True)
        unread = {name: each for name, each in cells if name and name_key(name) not in read}
        if not unread:
            return
        texts = {name: as_text(simplified(each)) for name, each in itertools.islice(unread.items(), 200)}
        yield pa.table({each.name: batch.table[each.name] for each in settings.columns} | texts)
        if (limit := limit - batch.table.num_rows) <= 0:
            return
