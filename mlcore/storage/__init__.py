"""Disks and buckets behind one interface, with records, fingerprints and atomic commits."""

import os
import pkgutil
from pathlib import Path

from mlcore.config.stores import NOT_AN_ADDRESS, STORES, bucket_scheme
from mlcore.errors import ConfigError
from mlcore.storage.local import LocalLocation
from mlcore.storage.location import Entry, Location

_LONGEST_NAME, _LONGEST_PATH = 255, 1024


def locate(url: str | os.PathLike[str]) -> Location:
    """The location for a local path or a bucket's address."""
    text = os.fspath(url)
    return pkgutil.resolve_name(STORES[scheme])(text) if (scheme := bucket_scheme(text)) else LocalLocation(text)


def locate_given(path: str | os.PathLike[str]) -> Location:
    """Like `locate`, for a path that a person typed, which starts at the current folder if it is relative."""
    text = os.fspath(path)
    if "://" in text and not bucket_scheme(text):
        raise ConfigError(f"{text!r} {NOT_AN_ADDRESS}. Copy the file to one of those.")
    return locate(text if "://" in text else os.path.normpath(Path(text).expanduser().absolute()))


def entry_of(address: str) -> Entry | None:
    """The file that a table's cell names. None also for a text that cannot be the address of a file."""
    content = address.encode()
    if len(content) > _LONGEST_PATH or max(map(len, content.split(b"/"))) > _LONGEST_NAME or b"\0" in content:
        return None
    return locate(address).stat() if address.startswith("/") or bucket_scheme(address) else None


__all__ = ["Entry", "Location", "entry_of", "locate", "locate_given"]
