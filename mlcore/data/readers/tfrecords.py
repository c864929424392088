"""TFRecord files of tf.Example, read without TensorFlow."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import google_crc32c
import pyarrow as pa
from more_itertools import constrained_batches

from mlcore.data.columns.cells import as_text, simplified
from mlcore.data.readers import rows
from mlcore.data.readers.names import name_key, rows_of_records
from mlcore.data.readers.rows import BadRow, FilePiece, Format, RawRows, cut_short
from mlcore.data.readers.settings import ParseSettings
from mlcore.data.readers.streams import opened
from mlcore.records.data import SourceFile

_HEADER = struct.Struct("<QI")


def read(piece: FilePiece, settings: ParseSettings) -> Iterator[RawRows]:
    from tfx_bsl.coders.example_coder import ExampleToNumpyDict

    file, lists = piece.file, {name_key(column.name) for column in settings.columns if column.type == "tags"}
    groups = constrained_batches(_records(file), rows.BLOCK_BYTES, get_len=lambda each: len(each[1]) + 16, strict=False)
    for group in groups:
        records, origins, bad = [], [], []
        floats: set[str] = set()
        for number, content in group:
            try:
                records.append(_features(ExampleToNumpyDict(content), floats, lists))
                origins.append((number, content))
            except (RuntimeError, UnicodeDecodeError):
                bad.append(BadRow.at(file, number, "the record is no tf.Example. Write the file again.", content))
        for raw in rows_of_records(records, origins, bad, settings, file):
            columns = {name: _as_stored(simplified(raw.table[name]), name in floats) for name in raw.table.column_names}
            yield replace(raw, table=pa.table(columns))


def _as_stored(values: pa.Array, is_float: bool) -> pa.Array:
    """Python widened the floats, which would turn the category 0.1 into 0.10000000149."""
    if is_float and pa.types.is_float64(values.type):
        return values.cast(pa.float32())
    if pa.types.is_binary(values.type) and (text := as_text(values)).null_count == values.null_count:
        return text
    return values


def _features(example: dict[str, Any], floats: set[str], lists: set[str]) -> dict[str, Any]:
    """A lone value is no list, except in the columns that `lists` names."""
    # The order of a protobuf map is arbitrary.
    arrays = {name: example[name] for name in sorted(example) if example[name] is not None}
    floats.update(name for name, values in arrays.items() if values.dtype.kind == "f")
    return {
        name: values.item() if len(values) == 1 and name_key(name) not in lists else values.tolist() or None
        for name, values in arrays.items()
    }


def _records(file: SourceFile) -> Iterator[tuple[int, bytes]]:
    """Each with its number."""
    number = 0
    with opened(file) as stream:
        while header := stream.read(_HEADER.size):
            number += 1
            if not _is_header(header):
                raise cut_short(file, f"record {number} has no valid TFRecord header")
            length, _ = _HEADER.unpack(header)
            if length > rows.MAX_ROW_BYTES:
                raise cut_short(file, f"record {number} is over the limit of {rows.MAX_ROW_BYTES >> 20} MiB")
            content = stream.read(length)
            if stream.read(4) != struct.pack("<I", _checksum(content)):
                raise cut_short(file, f"record {number} does not match its checksum")
            yield number, content


def _is_header(head: bytes) -> bool:
    return len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == _checksum(head[:8])


def _checksum(content: bytes) -> int:
    crc = int(google_crc32c.value(content))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


FORMAT = Format(read, suffixes=(".tfrecord", ".tfrecords", ".tfr"), recognises=_is_header)
