"""Which files of a Delta table hold its current rows. The others are ones that updates have replaced."""

import functools
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from mlcore.errors import ConfigError, DataError
from mlcore.storage import Location

LOG = "_delta_log"
_CHECKPOINT = re.compile(r"\d{20}\.checkpoint\.parquet")
_EXPORT = "Read it with `data.query`, or export its current rows to Parquet files."


@dataclass(frozen=True)
class DeltaFiles:
    current: frozenset[str]
    unreadable: dict[str, str]
    """Of those, the ones that alone do not give their rows, each with the reason."""


def delta_files(table: Location) -> DeltaFiles:
    log = table / LOG
    stamps = {name: entry.stamp for entry in log.files() if (name := log.relative(entry))[0] != "."}
    # What precedes the last checkpoint is summed up in it. `_last_checkpoint` and `_sidecars` sort after any number.
    first = max((name[:20] for name in stamps if _CHECKPOINT.fullmatch(name)), default="")
    return _replayed(table, tuple((name, stamp) for name, stamp in stamps.items() if name >= first))


@functools.lru_cache(maxsize=4)
def _replayed(table: Location, log: tuple[tuple[str, str], ...]) -> DeltaFiles:
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        cure = 'In the folder of mlcore, run `pip install ".[delta]"`.'
        raise ConfigError(f"{table} is a Delta table, which needs the package deltalake. {cure}") from None

    # The library gets a copy of the log, so that only mlcore's own storage needs a bucket's credentials.
    with tempfile.TemporaryDirectory(prefix="mlcore-") as folder:
        for name, _ in log:
            if name != "_last_checkpoint":
                Path(folder, LOG, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, LOG, name).write_bytes((table / LOG / name).read_bytes())
        try:
            state = DeltaTable(folder)
            metadata, files = state.metadata(), state.get_add_actions()
        except DeltaError as error:
            cause = str(error).replace(folder, table.url).splitlines()[0]
            raise DataError(f"The log of the Delta table {table} cannot be read: {cause}. {_EXPORT}") from None
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        raise DataError(f"The Delta table {table} uses column mapping, so its files have other column names. {_EXPORT}")
    paths = [unquote(path) for path in files["path"].to_pylist()]
    if any("://" in path or path.startswith(("/", "file:")) for path in paths):
        raise DataError(f"The Delta table {table} names files outside its folder, as a shallow clone does. {_EXPORT}")
    vectors = files["deletion_vector"].to_pylist() if "deletion_vector" in files.column_names else [None] * len(paths)
    unreadable = {}
    for path, vector in zip(paths, vectors, strict=True):
        if vector and vector["cardinality"]:
            cure = "Run `REORG TABLE ... APPLY (PURGE)`, and set `delta.enableDeletionVectors` to false."
            unreadable[f"{table}/{path}"] = f"has a deletion vector, so it still holds deleted rows. {cure}"
        elif not all(f"/{name}=" in unquote(f"/{path}") for name in metadata.partition_columns):
            unreadable[f"{table}/{path}"] = f"lies in no folder that gives its partition's values. {_EXPORT}"
    return DeltaFiles(frozenset(f"{table}/{path}" for path in paths), unreadable)
