"""Images, as PNG thumbnails that also record the brightness and the size of the original."""

import struct
import zlib
from collections.abc import Callable, Mapping
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.declared import Column
from mlcore.data.columns.image.cells import BASE64, MAX_FILE_BYTES, MAX_PIXELS, cells_of
from mlcore.data.columns.values import ColumnValues, Converted, Guess, Sampled, Unusable
from mlcore.storage import entry_of, locate
from mlcore.storage.threads import in_threads

_THREADS = 4
"""Each may hold a whole decoded image."""
_HEADER_END = 33
_FIGURES = struct.Struct(">dd")
_LUMA = (0.299, 0.587, 0.114)
_PATH = r"(?i)\.(jpe?g|png)$"
_BROKEN = "is not a whole JPEG or PNG"


def _recorded(values: pa.Array, place: int) -> pa.Array:
    found = (png and _FIGURES.unpack_from(png, _HEADER_END + 8)[place] for png in values.to_pylist())
    return pa.array(found, pa.float64())


class ImageValues(ColumnValues):
    precedence = -1
    measure = "brightness"
    least_factor = 1.5
    aspects: ClassVar[Mapping[str, Callable[[pa.Array], pa.Array]]] = {
        "size in pixels": lambda values: _recorded(values, 1)
    }

    def convert(self, column: Column, source: pa.Array) -> Converted:
        return self.parse(column, source)

    def parse(self, column: Column, source: pa.Array) -> Converted:
        cells = self._cells(column, source)
        distinct = list(dict.fromkeys(filter(None, cells)))
        parsed = dict(zip(distinct, in_threads(_parsed, distinct, _THREADS), strict=True))
        found = [parsed[cell] if cell else None for cell in cells]
        unusable = {row: each for row, each in enumerate(found) if isinstance(each, Unusable)}
        values = pa.array([each if isinstance(each, bytes) else None for each in found], pa.binary())
        return Converted(values, unusable=unusable)

    def links(self, column: Column, source: pa.Array) -> list[str]:
        return [cell for cell in self._cells(column, source) if isinstance(cell, str)]

    @staticmethod
    def measured(values: pa.Array) -> pa.Array:
        return _recorded(values, 0)

    @staticmethod
    def recognise(column: Sampled) -> Guess | None:
        share = pc.mean(pc.match_substring_regex(column.present, f"{_PATH}|^{BASE64}")).as_py()
        if not share or share < 0.9:
            return None
        is_web = pc.any(pc.match_substring_regex(column.present, "^https?://")).as_py()
        unfit = "holds web addresses of images; download them, and give their paths" if is_web else None
        return Guess(column.name, "image", column.text, unfit=unfit)

    def _cells(self, column: Column, source: pa.Array) -> list[bytes | str | None]:
        return cells_of(source, self.file.markers, column.folder or self.file.url.rpartition("/")[0])


def _parsed(cell: bytes | str) -> bytes | Unusable:
    from mlcore.data.columns.image.decoding import TOO_LARGE, compiled_thumbnail, tf

    if isinstance(cell, bytes):
        content, shown = cell, f"a cell of {len(cell):,} bytes"
    else:
        entry, shown = entry_of(cell), cell[:300]
        if entry is None:
            return Unusable("is not found", shown, "Correct the path, or set the feature's `folder`.")
        if entry.size > MAX_FILE_BYTES:
            return Unusable(f"is over the limit of {MAX_FILE_BYTES >> 20} MiB", shown, "Shrink it.")
        content = locate(cell).read_bytes()
    try:
        image, pixels = compiled_thumbnail()(tf.constant(content))
    except tf.errors.InvalidArgumentError as error:
        if TOO_LARGE in error.message:
            return Unusable(f"is over the limit of {MAX_PIXELS:,} pixels", shown, "Shrink it.")
        return Unusable(_BROKEN, shown, "Save it again in one of those formats.")
    png = tf.io.encode_png(image, compression=1).numpy()
    # A private chunk, which decoders pass over.
    chunk = b"mlCo" + _FIGURES.pack(image.numpy().mean(axis=(0, 1)) @ _LUMA, int(pixels))
    framed = struct.pack(">I", _FIGURES.size) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return bytes(png[:_HEADER_END] + framed + png[_HEADER_END:])
