"""Which files a path pattern names."""

import datetime as dt
import fnmatch
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from mlcore.config.data import DATE_PLACEHOLDER
from mlcore.data.readers import delta
from mlcore.errors import DataError, StorageError
from mlcore.storage import Entry, Location, locate

log = logging.getLogger(__name__)

SUCCESS_MARKER = "_SUCCESS"

# Stands on both sides of a date without leading zeros, so that `day={date:%-d}*` on the 1st leaves out day=10.
_EDGE = "\0"
_WILDCARD = re.compile(r"[*?]")
_TOKENS = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]", _EDGE: r"(?:(?<!\d)|(?!\d))"}
_HIDDEN = re.compile(r"\.|_(?!.*=)|~\$")
_NOT_DATA = re.compile(
    r".*(\.(crc|lock|tmp|temp|part|partial|crdownload|swp|bak|done|ok|md5|sha256|md|py|ya?ml|pbtxt|_copying_|metadata)"
    r"|~|_\$folder\$)|(readme|licen[cs]e|notice)(\..*)?|success|done|thumbs\.db|desktop\.ini"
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


def folder_columns(url: str) -> dict[str, str | None]:
    """The values that `key=value` folders give to every row of a file."""
    pairs = (folder.partition("=") for folder in url.split("/")[:-1])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


class Finder:
    """Expands patterns, and lists each folder once however many days share it."""

    def __init__(self) -> None:
        self._children: dict[str, list[str]] = {}
        self._tables: dict[Location, delta.DeltaFiles] = {}

    def files(self, pattern: str, day: dt.date | None = None) -> list[Entry]:
        """The data files that match, sorted. A folder stands for the files in it, at any depth."""
        parts = on_day(pattern, day, _EDGE).split("/")
        fixed = next((index for index, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
        start = locate("/".join(parts[:fixed]).replace(_EDGE, "") or "/")
        found = {entry.url: entry for entry in self._walk(start, parts[fixed:])}
        folders = {locate(url).parent for url in found if url.endswith(".parquet") and url != start.url}
        tables = {table for folder in folders if (table := self._table_above(folder, start))}
        if unread := tables - self._tables.keys():
            self._tables |= {table: delta.delta_files(table) for table in unread}
            # A commit may have come between the listing and the log. A listing after the log has all that it names.
            self._children.clear()
            return self.files(pattern, day)
        for table in tables:
            found = self._current(found, table, folders)
        # Spark writes empty parts, so one is no error. It may also be a failed export, so it is not passed in silence.
        for entry in found.values():
            if not entry.size and "." in entry.url.rpartition("/")[2]:
                log.warning("%s is empty, and is skipped.", entry.url)
        return [found[url] for url in sorted(found) if found[url].size]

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

    def _current(self, found: dict[str, Entry], table: Location, folders: set[Location]) -> dict[str, Entry]:
        files = self._tables[table]
        if unreadable := sorted(found.keys() & files.unreadable):
            raise DataError(f"{unreadable[0]} {files.unreadable[unreadable[0]]}")
        listed = {folder.url: folder for folder in folders}
        for folder, _, name in (url.rpartition("/") for url in files.current - found.keys()):
            if folder in listed and name not in self._names_in(listed[folder]):
                raise DataError(f"The log of the Delta table {table} names {folder}/{name}, which is gone. Restore it.")
        return {url: entry for url, entry in found.items() if url in files.current or not url.startswith(f"{table}/")}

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

    def _walk(self, place: Location, parts: list[str]) -> Iterator[Entry]:
        if not parts:
            entry = place.stat()
            if entry:
                yield entry
            # A bucket may hold an empty object under the name of a folder.
            if not (entry and entry.size):
                yield from _data_files(place)
        elif "**" in parts[0]:
            wanted = _expression("/".join(parts), tail="(/.*)?")
            yield from (entry for entry in _data_files(place) if wanted.fullmatch(place.relative(entry)))
        elif _WILDCARD.search(parts[0]):
            wanted = _expression(parts[0])
            for name in self._names_in(place):
                if wanted.fullmatch(name) and not _HIDDEN.match(name) and (parts[1:] or not _NOT_DATA.fullmatch(name)):
                    yield from self._walk(place / name, parts[1:])
        else:
            yield from self._walk(place / parts[0].replace(_EDGE, ""), parts[1:])

    def _names_in(self, folder: Location) -> list[str]:
        if folder.url not in self._children:
            self._children[folder.url] = folder.children()
        return self._children[folder.url]


def _data_files(folder: Location) -> Iterator[Entry]:
    for entry in folder.files():
        names = folder.relative(entry).split("/")
        if not any(map(_HIDDEN.match, names)) and not _NOT_DATA.fullmatch(names[-1]):
            yield entry


def _expression(pattern: str, tail: str = "") -> re.Pattern[str]:
    tokens = re.findall(r"\*\*/|\*\*|.", pattern, re.DOTALL)
    return re.compile("".join(_TOKENS.get(token) or re.escape(token) for token in tokens) + tail, re.DOTALL)
