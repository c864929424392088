"""Writes one table in every supported format and form."""

import csv
import gzip
import io
import json
import struct

import google_crc32c
import pyarrow as pa
import pyarrow.parquet as pq


def delimited(rows, delimiter=",", line_end="\n", quote_all=False, decimal=".", missing="", title=False, pad=False):
    def cell(name, value):
        if value is None:
            return missing if name in ("x", "when") else ""
        if isinstance(value, float):
            # An exponent, so that no value is like 1,234, which has two readings.
            return f"{value:.17e}".replace(".", decimal)
        return value.isoformat() if hasattr(value, "isoformat") else value

    text = io.StringIO()
    quoting = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    writer = csv.writer(text, delimiter=delimiter, lineterminator=line_end, quoting=quoting)
    extra = ["", ""] if pad else []
    if title:
        writer.writerows([["Export, final; v2"], []])
    writer.writerow([name.upper() if title else name for name in rows[0]] + extra)
    for row in rows:
        writer.writerow([cell(name, value) for name, value in row.items()] + extra)
        if pad:
            writer.writerow([""] * (len(row) + len(extra)))
    return text.getvalue()


def json_lines(rows):
    sparse = ({name: value for name, value in row.items() if value is not None} for row in rows)
    return "".join(json.dumps(row, default=lambda moment: moment.isoformat()) + "\n" for row in sparse).encode()


def parquet(rows, **options):
    sink = io.BytesIO()
    pq.write_table(rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows), sink, **options)
    return sink.getvalue()


def tfrecords(rows):
    def field(number, content):
        return bytes([number << 3 | 2]) + _varint(len(content)) + content

    def feature(value):
        items = value if isinstance(value, list) else [value]
        if isinstance(items[0], float):
            return field(2, field(1, struct.pack(f"<{len(items)}f", *items)))
        if isinstance(items[0], int):
            return field(3, field(1, b"".join(_varint(item % 2**64) for item in items)))
        return field(1, field(1, (value.isoformat() if hasattr(value, "isoformat") else value).encode()))

    def example(row):
        entries = (
            field(1, name.encode()) + field(2, feature(value)) for name, value in row.items() if value is not None
        )
        return field(1, b"".join(field(1, entry) for entry in entries))

    return b"".join(framed(example(row)) for row in rows)


def framed(record):
    def checked(content):
        crc = google_crc32c.value(content)
        return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return checked(struct.pack("<Q", len(record))) + checked(record)


def compressed(content, codec):
    if codec == "gzip":
        return gzip.compress(content)
    return pa.compress(content, codec, asbytes=True) if codec else content


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
