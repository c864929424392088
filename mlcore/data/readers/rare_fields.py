"""Packs the fields that only the row hash reads, where records have many different ones.

A column for each would cost its rows times their number. The hash of a row is the same either way.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from mlcore.data.readers.names import name_key
from mlcore.data.readers.paths import partition_values
from mlcore.data.readers.rows import check_width
from mlcore.data.readers.settings import ParseSettings
from mlcore.records.data import SourceFile

NUMBERS, TEXTS = PACKED = "\0numbers", "\0texts"
"""Columns in which each cell is a list of names with values."""
_MOST_COLUMNS = 64
# How such a text is read depends on the others in its column: it may be a date, or have a decimal comma.
_NEEDS_COLUMN = re.compile(r"\d[-.,/]|[.,]\d")


def packed(records: list[dict[str, Any]], settings: ParseSettings, file: SourceFile) -> Sequence[Mapping[str, Any]]:
    names = set().union(*records) if settings.reads_every_column and not settings.keeps_source else set()
    if len(names) <= _MOST_COLUMNS:
        return records
    check_width(file, len(names))
    wanted = {name_key(name.partition(".")[0]) for name in (*settings.names, *partition_values(file))}
    kept = {name for name in names if name_key(name.partition(".")[0]) in wanted}
    if not kept:  # The error is going to list the file's own names.
        return records
    kept |= {name for name in names if not name or name.startswith("__index_level_")}
    kept |= {name for record in records for name, value in record.items() if not _is_plain(value)}
    return [_packed(record, kept) for record in records]


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return not _NEEDS_COLUMN.search(value)
    return value is None or (isinstance(value, int | float) and abs(value) < 2**53)


def _packed(record: dict[str, Any], kept: set[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in record.items():
        if name in kept:
            found[name] = value
        elif isinstance(value, str | bool):
            text = value if isinstance(value, str) else str(value).lower()
            found.setdefault(TEXTS, []).append({"name": name_key(name), "value": text})
        elif value is not None:
            found.setdefault(NUMBERS, []).append({"name": name_key(name), "value": float(value)})
    return found
