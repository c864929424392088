"""Which files a path pattern names."""

import datetime as dt
import fnmatch
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from mlcore.config.data import DATE_PLACEHOLDER
from mlcore.data.readers import delta
from mlcore.errors import DataError, StorageError
from mlcore.records.data import SourceFile
from mlcore.storage import Entry, Location, locate

log = logging.getLogger(__name__)

SUCCESS_MARKER = "_SUCCESS"

# Stands on both sides of a date without leading zeros, so that `day={date:%-d}*` on the 1st leaves out day=10.
_EDGE = "\0"
_WILDCARD = re.compile(r"[*?]")
_TOKENS = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]", _EDGE: r"(?:(?<!\d)|(?!\d))"}
_HIDDEN = re.compile(r"\.|_(?!.*=)|~\$|lost\+found$")
_NOT_DATA = re.compile(
    r".*(\.(crc|lock|tmp|temp|part|partial|crdownload|swp|bak|done|ok|md5|sha256|md|py|ya?ml|pbtxt|_copying_|metadata)"
    r"|~|_\$folder\$)|(readme|licen[cs]e|notice)(\.(txt|rst|html|pdf))?|success|done|thumbs\.db|desktop\.ini"
    # The manifests of Redshift and Athena. `shipping_manifest.csv` is data.
    r"|.*manifest|manifest\.json|[-_0-9a-f]{20,}\w*-manifest\.csv",
    re.IGNORECASE | re.DOTALL,
)
_TABLE_LOGS = {".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
"""What marks a folder in which only a log tells the current files from the replaced ones."""


def on_day(pattern: str, day: dt.date | None, edge: str = "") -> str:
    """The pattern with its date filled in."""

    def filled(placeholder: re.Match[str]) -> str:
        assert day is not None
        layout = placeholder[1] or "%Y-%m-%d"
        return f"{edge}{day:{layout}}{edge}" if "%-" in layout else f"{day:{layout}}"

    return DATE_PLACEHOLDER.sub(filled, pattern) if day else pattern


def partition_values(file: SourceFile | Entry) -> dict[str, str | None]:
    """The columns that a file's place gives to each of its rows."""
    return folder_columns(file.url) | (file.partition_values or {})


def folder_columns(url: str) -> dict[str, str | None]:
    """The values of an address's `key=value` folders."""
    pairs = (folder.partition("=") for folder in url.split("/")[:-1])
    return {
        unquote(key): None if value == delta.NULL_FOLDER else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


class Finder:
    """Expands patterns, and lists each folder once however many days share it."""

    def __init__(self) -> None:
        self._children: dict[str, list[str]] = {}
        self._tables: dict[Location, list[delta.DeltaFile]] = {}

    def files(self, pattern: str, day: dt.date | None = None) -> list[Entry]:
        """The data files that match, sorted. A folder stands for the files in it, at any depth."""
        parts = on_day(pattern, day, _EDGE).split("/")
        fixed = next((index for index, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
        start = locate("/".join(parts[:fixed]).replace(_EDGE, "") or "/")
        # A table is looked for on the way as well, since its log may name files that lie elsewhere than the path says.
        folders: set[Location] = set()
        found = {entry.url: entry for entry in self._walk(start, parts[fixed:], folders)}
        folders |= {locate(url).parent for url in found if url.endswith(".parquet") and url != start.url}
        folders |= set() if start.url in found else {start}
        tables = {table for folder in folders if (table := self._table_above(folder, start))}
        if unread := tables - self._tables.keys():
            self._tables |= {table: delta.delta_files(table) for table in unread}
            # A commit may have come between the listing and the log. A listing after the log has all that it names.
            self._children.clear()
            return self.files(pattern, day)
        for table in tables:
            current = self._current(table, _expression("/".join([start.url, *parts[fixed:]])), found)
            found = {url: entry for url, entry in found.items() if not url.startswith(f"{table}/")} | current
        # Spark writes empty parts, so one is no error. It may also be a failed export, so it is not passed in silence.
        for entry in found.values():
            if not entry.size and "." in entry.url.rpartition("/")[2]:
                log.warning("%s is empty, and is skipped.", entry.url)
        return _without_links_to_the_same([found[url] for url in sorted(found) if found[url].size])

    def marked(self, pattern: str, day: dt.date | None, files: list[Entry]) -> bool:
        """Whether each file has a success marker beside it, or above it within the day's folder."""
        if dates := list(DATE_PLACEHOLDER.finditer(pattern)):
            top = on_day(pattern[: dates[-1].end()], day)
        else:
            top = _WILDCARD.split(pattern)[0].rstrip("/")

        def has_marker(folder: Location) -> bool:
            if SUCCESS_MARKER in self._names_in(folder):
                return True
            return folder.url.count("/") > top.count("/") and has_marker(folder.parent)

        return all(has_marker(locate(entry.url).parent) for entry in files)

    def _current(self, table: Location, wanted: re.Pattern[str], listed: dict[str, Entry]) -> dict[str, Entry]:
        """The files of a Delta table that the pattern names, by the partitions that its log gives them."""
        current = {}
        for file in self._tables[table]:
            if not wanted.fullmatch(file.listed_as):
                continue
            if file.has_deleted_rows:
                raise DataError(
                    f"{file.url} has a deletion vector, so it still holds deleted rows. "
                    "Run `REORG TABLE ... APPLY (PURGE)`, and set `delta.enableDeletionVectors` to false."
                )
            entry = listed.get(file.url) or locate(file.url).stat()
            if entry is None or not entry.size:
                raise DataError(f"The log of the Delta table {table} names {file.url}, which is gone. Restore it.")
            current[file.url] = replace(entry, partition_values=file.partition_values)
        return current

    def _table_above(self, folder: Location, start: Location) -> Location | None:
        """The Delta table that a folder belongs to. A table of another kind is refused."""
        if delta.LOG in self._names_in(folder) and self._names_in(folder / delta.LOG):
            return folder
        for log_path, kind in _TABLE_LOGS.items():
            name, _, inside = log_path.partition("/")
            if name in self._names_in(folder) and fnmatch.filter(self._names_in(folder / name), inside or "*"):
                raise DataError(
                    f"{folder} is {kind} table, which also keeps the files that updates have replaced. Read as a "
                    "folder, it would give old rows too. Export its current rows to plain Parquet files."
                )
        if folder.url.startswith(f"{start.url}/"):
            return self._table_above(folder.parent, start)
        if re.search(r"[^/]/(data|[^/]*=[^/]*)$", folder.url):
            # The path may point into a table, and the user may have no right to list what lies above it.
            with suppress(StorageError):
                return self._table_above(folder.parent, start)
        return None

    def _walk(self, place: Location, parts: list[str], partitioned: set[Location]) -> Iterator[Entry]:
        """`partitioned` collects the folders in which the pattern looks for `key=value` folders."""
        if not parts:
            entry = place.stat()
            if entry:
                yield entry
            # A bucket may hold an empty object under the name of a folder.
            if not (entry and entry.size):
                yield from _data_files(place)
            return
        if "=" in parts[0]:
            partitioned.add(place)
        if "**" in parts[0]:
            wanted = _expression("/".join(parts))
            yield from (entry for entry in _data_files(place) if wanted.fullmatch(place.relative(entry)))
        elif _WILDCARD.search(parts[0]):
            wanted = _expression(parts[0])
            for name in filter(wanted.fullmatch, self._names_in(place)):
                # A file named `success` is a marker, and a folder of that name holds data.
                is_companion = not parts[1:] and _NOT_DATA.fullmatch(name) and ("." in name or (place / name).exists())
                if not (is_companion or _HIDDEN.match(name)):
                    yield from self._walk(place / name, parts[1:], partitioned)
        else:
            yield from self._walk(place / parts[0].replace(_EDGE, ""), parts[1:], partitioned)

    def _names_in(self, folder: Location) -> list[str]:
        if folder.url not in self._children:
            self._children[folder.url] = folder.children()
        return self._children[folder.url]


def _data_files(folder: Location) -> list[Entry]:
    return [entry for entry in folder.files(_HIDDEN.match) if not _NOT_DATA.fullmatch(entry.url.rpartition("/")[2])]


def _without_links_to_the_same(entries: list[Entry]) -> list[Entry]:
    """A file that is also reached through a link, such as `latest`, counts once, under its own address if it can."""
    stamps = Counter(entry.stamp for entry in entries)
    real = {entry.url: os.path.realpath(entry.url) for entry in entries if stamps[entry.stamp] > 1}
    chosen = {real[url]: url for url in sorted(real, key=_links_in, reverse=True)}
    return [entry for entry in entries if entry.url not in real or chosen[real[entry.url]] == entry.url]


def _links_in(url: str) -> int:
    return sum(path.is_symlink() for path in (Path(url), *Path(url).parents))


def _expression(pattern: str) -> re.Pattern[str]:
    """Matches what the pattern names, and all that is inside."""
    tokens = re.findall(r"\*\*/|\*\*|.", pattern.rstrip("/"), re.DOTALL)
    return re.compile("".join(_TOKENS.get(token) or re.escape(token) for token in tokens) + "(/.*)?", re.DOTALL)
