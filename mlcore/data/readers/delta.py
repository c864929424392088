"""Which files of a Delta table hold its current rows. The others are ones that updates have replaced."""

import datetime as dt
import functools
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from mlcore.errors import ConfigError, DataError
from mlcore.storage import Location

LOG = "_delta_log"
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_CHECKPOINT = re.compile(r"\d{20}\.checkpoint\.parquet")
_EXPORT = "Read it with `data.query`, or export its current rows to Parquet files."


@dataclass(frozen=True)
class DeltaFile:
    url: str
    partition_values: dict[str, str | None]
    listed_as: str
    """Its address if it lay in the `key=value` folders of its partition. The protocol lets it lie anywhere."""
    has_deleted_rows: bool


def delta_files(table: Location) -> list[DeltaFile]:
    log = table / LOG
    stamps = {name: entry.stamp for entry in log.files() if (name := log.relative(entry))[0] != "."}
    # What precedes the last checkpoint is summed up in it. `_last_checkpoint` and `_sidecars` sort after any number.
    first = max((name[:20] for name in stamps if _CHECKPOINT.fullmatch(name)), default="")
    return _replayed(table, tuple((name, stamp) for name, stamp in stamps.items() if name >= first))


@functools.lru_cache(maxsize=4)
def _replayed(table: Location, log: tuple[tuple[str, str], ...]) -> list[DeltaFile]:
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
            metadata, files = state.metadata(), state.get_add_actions(flatten=False)
        except DeltaError as error:
            cause = str(error).replace(folder, table.url).splitlines()[0]
            raise DataError(f"The log of the Delta table {table} cannot be read: {cause}. {_EXPORT}") from None
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        raise DataError(f"The Delta table {table} uses column mapping, so its files have other column names. {_EXPORT}")
    paths = [unquote(path) for path in files["path"].to_pylist()]
    if any("://" in path or path.startswith(("/", "file:")) for path in paths):
        raise DataError(f"The Delta table {table} names files outside its folder, as a shallow clone does. {_EXPORT}")
    vectors = files["deletion_vector"].to_pylist() if "deletion_vector" in files.column_names else [None] * len(paths)
    partitions: Any = files["partition"].to_pylist() if metadata.partition_columns else [{}] * len(paths)
    found = []
    for path, vector, partition in zip(paths, vectors, partitions, strict=True):
        values = {name: _text((partition or {}).get(name)) for name in metadata.partition_columns}
        *folders, name = path.split("/")
        listed_as = "/".join([table.url, *(_folder(key, value, folders) for key, value in values.items()), name])
        found.append(DeltaFile(f"{table}/{path}", values, listed_as, bool(vector and vector["cardinality"])))
    return found


def _text(value: Any) -> str | None:
    if isinstance(value, dt.datetime):
        return value.isoformat(" ").replace("+00:00", "Z")
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _folder(key: str, value: str | None, folders: list[str]) -> str:
    """The file's own folder keeps its spelling, such as `month=03`, if it agrees with the log."""

    def plain(folder: str) -> str:
        return re.sub(r"(?<==)0+(?=\d)|(?<=:\d\d)(\.0+)?Z?$", "", unquote(folder)).replace("T", " ")

    wanted = f"{key}={NULL_FOLDER if value is None else quote(value, safe=' ')}"
    return next((folder for folder in folders if plain(folder) == plain(wanted)), wanted)
