"""Names for things, computed from what made them."""

import functools
import hashlib
from importlib import metadata
from typing import Any

from pydantic_core import to_json


def fingerprint(*parts: Any) -> str:
    """A digest of settings, records and plain values. The order within mappings counts.

    That of settings or a record changes when a release adds a field, which is harmless for a cache key. A name that
    has to last, such as that of accepted files or of a query's snapshots, is made of plain values alone.
    """
    return hashlib.sha256(to_json(parts, by_alias=True)).hexdigest()[:24]


@functools.cache
def library_line() -> str:
    """TensorFlow's minor version, read without importing it."""
    return ".".join(metadata.version("tensorflow").split(".")[:2])
