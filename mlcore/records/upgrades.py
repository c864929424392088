"""Brings the fields of a record that an earlier release stored up to the current format, as the record is read.

Stored files are never rewritten, and no other module knows of older formats. A new field needs no step here if its
default is true of older records too. A field that is renamed, moved or read differently needs one.
"""

from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 3
Fields = dict[str, Any]
Step = Callable[[Fields], Fields]


def _renamed(old: str, new: str) -> Step:
    return lambda fields: {new if name == old else name: value for name, value in fields.items()}


def _unset_threshold(plan: Fields) -> Fields:
    """A plan held 0.5 where the pipeline file gave no threshold."""
    config = plan["config"]
    return plan | {"config": config | {"threshold": None}} if config["threshold"] == 0.5 else plan


_STEPS: list[tuple[int, str, Step]] = [
    (1, "Manifest", lambda fields: fields | {"value_format": 1}),
    (2, "Transformed", _renamed("exposure", "trained_rows")),
    (2, "Trained", _renamed("exposures", "trained_rows")),
    (2, "Exported", _renamed("exposures", "trained_rows")),
    (2, "Version", _renamed("exposures", "trained_rows")),
    (2, "Plan", _unset_threshold),
]
"""The last format that needs each step, and the class of the records that it applies to, wherever they are nested.
Oldest first."""


def upgraded(record: str, fields: Fields, version: int) -> Fields:
    for last_format, name, step in _STEPS:
        if name == record and version <= last_format:
            fields = step(fields)
    return fields
