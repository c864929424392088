"""What an image column's cell holds: the image itself, or where it lies."""

import base64
import binascii
import os
import re

import pyarrow as pa

from mlcore.data.columns.cells import as_text, is_binary, is_list, simplified, unmarked, unwrapped

JPEG = b"\xff\xd8\xff"
PNG = b"\x89PNG\r\n\x1a\n"
MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 64 << 20
BASE64 = r"(?:data:image/\w+;base64,)?((?:/9j/|iVBORw0KGgo)[A-Za-z0-9+/=\s]+)$"
"""How a text file holds the bytes of a JPEG or PNG."""


def cells_of(source: pa.Array, markers: list[str], folder: str) -> list[bytes | str | None]:
    """Bytes, an address, or None for a blank. A relative path starts at `folder`."""
    if is_list(source.type):
        return cells_of(simplified(unwrapped(source)), markers, folder)
    if pa.types.is_struct(source.type) and {"bytes", "path"} <= {field.name for field in source.type}:
        # As Hugging Face's data sets store an image.
        fields = dict(zip((field.name for field in source.type), source.flatten(), strict=True))
        held, named = (cells_of(simplified(fields[name]), markers, folder) for name in ("bytes", "path"))
        return [content or address for content, address in zip(held, named, strict=True)]
    text = as_text(source)
    cells = [cell and _from_text(cell, folder) for cell in unmarked(text, markers).to_pylist()]
    if not is_binary(source.type):
        return cells
    return [cell if spelled.is_valid else raw.as_py() for cell, spelled, raw in zip(cells, text, source, strict=True)]


def _from_text(text: str, folder: str) -> bytes | str:
    if encoded := re.match(BASE64, text):
        try:
            return base64.b64decode(encoded[1] + "==")
        except binascii.Error:
            return text.encode()
    path = text.removeprefix("file://")
    if "://" in path:
        return path
    # A table that was written on Windows.
    path = path.replace("\\", "/")
    if path.startswith("/"):
        return os.path.normpath(path)
    scheme, mark, start = folder.rpartition("://")
    return scheme + mark + os.path.normpath(f"{start}/{path}")
