"""Digests of source files, remembered so that an unchanged file is hashed once."""

import hashlib

from mlcore.errors import DataError, FormatError
from mlcore.records.base import Record
from mlcore.records.data import Partition, SourceFile
from mlcore.storage import Entry, Location, locate
from mlcore.storage.fingerprints import fingerprint


class ChangedFile(DataError):
    """It says nothing about the content that was planned."""


class _DigestCache(Record):
    files: list[SourceFile]


def digested(entries: list[Entry], cache: Location) -> list[SourceFile]:
    """The files with their digests. `cache` keeps them for the next call about the same files."""
    if all(entry.checksum for entry in entries):
        return [_source_file(entry) for entry in entries]
    try:
        before = _DigestCache.read(cache).files
    except (FileNotFoundError, FormatError):
        before = []
    known = {(file.url, file.stamp): file.digest for file in before}
    files = [_source_file(entry, known.get((entry.url, entry.stamp))) for entry in entries]
    if files != before:
        _DigestCache(files=files).write(cache)
    return files


def digest_of(partition: Partition) -> str:
    """The same for the same bytes, wherever they lie."""
    return fingerprint(sorted(file.version for file in partition.files))


def undigested(entry: Entry) -> SourceFile:
    """For a file that is read once and names nothing in the store."""
    return _source_file(entry, "")


def check_unchanged(file: SourceFile) -> bool:
    """Raise unless the file still holds what it held when it was listed. Returns whether it was written again since."""
    entry = locate(file.url).stat()
    if entry is None or (entry.stamp != file.stamp and _source_file(entry).digest != file.digest):
        raise _changed(file.url)
    return entry.stamp != file.stamp


def _source_file(entry: Entry, known: str | None = None) -> SourceFile:
    digest = entry.checksum if known is None else known
    if digest is None:
        location = locate(entry.url)
        try:
            with location.open() as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
        except FileNotFoundError:
            raise _changed(entry.url) from None
        if location.stat() != entry:
            raise _changed(entry.url)
    return SourceFile(
        url=entry.url, size=entry.size, digest=digest, stamp=entry.stamp, partition_values=entry.partition_values
    )


def _changed(url: str) -> ChangedFile:
    return ChangedFile(
        f"{url} changed or vanished while it was being read. Run again (in Airflow, clear the plan task) once it is "
        "complete. `data.success_marker` makes a run wait for that."
    )
