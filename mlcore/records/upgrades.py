"""Brings the fields of a record that an earlier release stored up to the current format, as the record is read.

Stored files are never rewritten. A new field needs no upgrade if its default is true of older records too.
"""

from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 2
Fields = dict[str, Any]

_UPGRADES: dict[tuple[int, str], Callable[[Fields], Fields]] = {
    (1, "Manifest"): lambda fields: fields | {"value_format": 1},
}
"""By the format version that each starts from, and the class of the record that is read."""


def upgraded(record: str, fields: Fields, version: int) -> Fields:
    for step in range(version, FORMAT_VERSION):
        if upgrade := _UPGRADES.get((step, record)):
            fields = upgrade(fields)
    return fields
