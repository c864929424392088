"""Checks a request's values, and parses them into the columns that a file's would give.

Requests are scored together, so none may bear on how another is read. That is why a number has to be a JSON number:
a file's reader infers units and decimal marks from the other cells.
"""

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.config.data import Csv
from mlcore.data.columns import tensors_of, values_of
from mlcore.data.columns.declared import NULL_MARKER, Column, name_in_file
from mlcore.data.columns.image.cells import JPEG, PNG
from mlcore.data.columns.values import AmbiguousCell, Converted, OpenFile
from mlcore.errors import DataError

Rows = dict[str, list[Any]]
"""By input, one value for each row."""
UNNAMED = ""
"""The name of the only input, where a request gives none."""


def row_count(rows: Rows) -> int:
    counts = {name: len(values) for name, values in rows.items()}
    if not any(counts.values()):
        raise DataError("The request has no rows.")
    least, most = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
    if counts[least] != counts[most]:
        raise DataError(f"The input {least!r} has {counts[least]} rows, and {most!r} has {counts[most]}.")
    return counts[most]


def checked(column: Column, values: list[Any]) -> list[Any]:
    """The values of all rows in one list, with None for what is missing."""
    try:
        if tensors_of(column.type).takes_lists:
            return [_tags(value) for value in values]
        if column.shape or list in map(type, values):
            values = _flattened(values, column.shape or [])
        return list(map({"number": _number, "image": _image}.get(column.type, as_text), values))
    except (ValueError, OverflowError) as error:
        raise DataError(f"The input {name_in_file(column.name)!r} is wrong: {error}.") from None


def parsed(column: Column, cells: list[Any], csv: Csv) -> Converted:
    """Of what `checked` gave for any number of requests. An input with a shape stays flat."""
    kind = {"number": pa.float64(), "image": pa.binary()}.get(column.type, pa.string())
    source = pa.array(cells, pa.list_(kind) if tensors_of(column.type).takes_lists else kind)
    file = OpenFile("", csv, [*csv.missing, NULL_MARKER], [], lambda names: iter(()))
    flat, name = column.model_copy(update={"shape": None}) if column.shape else column, name_in_file(column.name)
    try:
        converted = values_of(column.type)(file, [flat]).convert(flat, source)
    except AmbiguousCell as cell:
        raise DataError(f"The input {name!r} holds {cells[cell.row]!r:.80}. Write the year first.") from None
    if converted.failed is not None and converted.failed.any():
        raise DataError(
            f"The input {name!r} holds {cells[converted.failed.argmax()]!r:.80}, which {converted.complaint}"
        )
    for fault in converted.unusable.values():
        raise DataError(f"The input {name!r} holds {fault.shown}, which {fault.reason}. {fault.cure}")
    return converted


def decoded(value: Any) -> Any:
    """With bytes in place of each `{"b64": ...}`."""
    if isinstance(value, list):
        return list(map(decoded, value))
    is_encoded = isinstance(value, dict) and isinstance(value.get("b64"), str)
    return base64.b64decode(value["b64"]) if is_encoded else value


def as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int | float):
        is_whole = isinstance(value, float) and value.is_integer()
        return None if value != value else str(int(value) if is_whole else value).lower()
    if isinstance(content := decoded(value), bytes):
        return content.decode()
    raise ValueError(f"expected a string, found {value!r:.80}")


def _number(value: Any) -> float | None:
    if value is None or isinstance(value, int | float):
        return None if value is None else float(value)
    raise ValueError(f"expected a number or null, found {value!r:.80}")


def _tags(value: Any) -> list[str | None] | None:
    if value is None or isinstance(value, list):
        return value and list(map(as_text, value))
    raise ValueError(f"expected a list of tags for each row, found {value!r:.80}")


def _image(value: Any) -> bytes | None:
    """In a file's cell anything else is an address, and a caller must not have the server open one."""
    content = decoded({"b64": value} if isinstance(value, str) and value.startswith(("/9j/", "iVBOR")) else value)
    if content in (None, "", b""):
        return None
    if isinstance(content, bytes) and content.startswith((JPEG, PNG)):
        return content
    raise ValueError('expected a JPEG or PNG, as {"b64": ...}')


def _flattened(values: list[Any], shape: Sequence[int]) -> list[Any]:
    """Dimensions of size 1 are free, since many clients send a single value as [rows, 1]."""
    size, dimensions, cells = math.prod(shape), tuple(each for each in shape if each != 1), []
    for value in values:
        array = np.array([None] * size if value is None else value, object)
        if array.squeeze().shape not in (dimensions, (size,)):
            raise ValueError(f"expected the shape {list(shape)} for each row, found {list(array.shape)}")
        cells += array.ravel().tolist()
    return cells
