"""Arrow columns of any stored type, brought to the few kinds that conversion knows, with null for what is missing."""

import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.declared import MISSING_MARKERS

MAX_FIELDS = 1_000
"""Objects with more keys among them are maps, and a column for each key would fill the memory with nulls."""
NO_TEXT = pa.scalar(None, pa.string())


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def mask(flags: pa.Array) -> np.ndarray:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def how_many(flags: pa.Array) -> int:
    # `true_count` crashes pyarrow 10 on the result of a kernel.
    return int(pc.sum(flags).as_py() or 0)


def simplified(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """One array without dictionary encoding or extension type."""
    if isinstance(column, pa.ChunkedArray):
        chunks = [simplified(chunk) for chunk in column.chunks] or [simplified(pa.nulls(0, column.type))]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    if pa.types.is_dictionary(column.type):
        return column.dictionary_decode()
    if pa.types.is_float16(column.type):
        return pa.array(column.to_numpy(zero_copy_only=False).astype(np.float32))
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def content_of(text: pa.Array) -> bytes:
    """The bytes of all cells, joined. One search in them is far quicker than a search in each."""
    _, offsets, data = text.buffers()
    if data is None or not len(text):
        return b""
    bounds = np.frombuffer(offsets, np.int32, text.offset + len(text) + 1)
    return bytes(data[int(bounds[text.offset]) : int(bounds[-1])].to_pybytes())


def unwrapped(values: pa.Array) -> pa.Array:
    """The item of each list that has exactly one, and null for the others."""
    single = mask(pc.equal(pc.list_value_length(values), 1))
    items = values.filter(pa.array(single)).flatten()
    return items.take(pa.array(np.cumsum(single) - 1, mask=~single))


def as_text(values: pa.Array) -> pa.Array:
    """Each value as a CSV file would hold it, whole numbers without decimals. Null for bytes that are no text."""
    if pa.types.is_floating(values.type):
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        integers = pc.if_else(whole, values, pa.scalar(0, values.type)).cast(pa.int64(), safe=False)
        text = pc.if_else(whole, integers.cast(pa.string()), values.cast(pa.string()))
        return pc.if_else(pc.is_nan(values), pa.scalar(None, pa.string()), text)
    if pa.types.is_timestamp(values.type):
        # Arrow's own spelling depends on its version.
        micros = values.cast(pa.timestamp("us", values.type.tz), safe=False).cast(pa.int64())
        instants = micros.fill_null(0).to_numpy().view("datetime64[us]")
        spelled = np.datetime_as_string(instants, timezone="UTC" if values.type.tz else "naive")
        return pc.replace_substring(pa.array(spelled, pa.string(), mask=mask(values.is_null())), ".000000", "")
    if not pa.types.is_decimal(values.type):
        try:
            return values.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    return pa.array(map(_text, values.to_pylist()), pa.string())


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """For a column whose stored type differs from one batch to the next."""
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    if {first, second} == {pa.int64(), pa.float64()}:
        return pa.float64()
    if pa.types.is_list(first) and pa.types.is_list(second):
        items = common_type(first.value_type, second.value_type)
        return pa.list_(items) if items == pa.float64() else pa.string()
    return pa.string()


def cast_to(column: pa.ChunkedArray | pa.Array, kind: pa.DataType) -> pa.Array:
    """`kind` is a `common_type` of the column's own."""
    if pa.types.is_null(column.type):
        return pa.nulls(len(column), kind)
    if column.type == kind:
        return column
    return as_text(simplified(column)) if kind == pa.string() else column.cast(kind, safe=False)


def array_of(values: Sequence[Any]) -> pa.Array:
    """An array of Python values. Where their types differ or would lose digits, an array of their text."""
    kinds = set(map(type, values)) - {type(None)}
    is_map = kinds & {dict, list} and len(set(_keys(values))) > MAX_FIELDS
    if (len(kinds) <= 1 or kinds == {int, float}) and not is_map:
        try:
            array = pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
        else:
            return array
    return pa.array(map(_text, values), pa.string())


def _keys(values: Iterable[Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for value in values:
        if isinstance(value, dict):
            for key, item in value.items():
                yield (*path, key)
                if isinstance(item, dict | list):
                    yield from _keys([item], (*path, key))
        elif isinstance(value, list) and value and not isinstance(value[0], int | float | str):
            yield from _keys(value, path)


def _text(value: Any) -> str | None:
    if value is None or value != value:
        return None
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return None
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=plain_text)
    return str(value.isoformat()) if hasattr(value, "isoformat") else plain_text(value)


def plain_text(value: Any) -> str:
    """A decimal is written as the number that it is, whatever its scale: `0` and `1.5`, not `0E-9` and `1.500`."""
    if not isinstance(value, Decimal):
        return str(value)
    digits = f"{value or abs(value):f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def blanked(text: pa.Array, markers: Sequence[str] = (), any_case: Sequence[str] = ()) -> pa.Array:
    """Trimmed text, with null for blanks and markers. `any_case` holds markers in lower case."""
    text = pc.utf8_trim_whitespace(text)
    missing = pc.is_in(text, marker_set(tuple(markers), tuple(any_case)))
    return pc.if_else(missing, NO_TEXT, text) if how_many(missing) else text


@functools.cache
def marker_set(markers: tuple[str, ...], any_case: tuple[str, ...]) -> pa.Array:
    # Listing the spellings is quicker than lowering every cell.
    cases = [form for marker in any_case for form in (marker, marker.upper(), marker.title())]
    mixed = [marker for marker in ("NaN", "NaT") if marker.lower() in any_case]
    return pa.array(["", *markers, *cases, *mixed])


def unmarked(text: pa.Array, markers: Sequence[str] = ()) -> pa.Array:
    """For numbers and times, in which words such as NA are markers too."""
    return blanked(text, markers, MISSING_MARKERS)
