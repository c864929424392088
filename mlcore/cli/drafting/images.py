"""Finds where the relative paths of a column of images start."""

import base64
import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlcore.data.columns.cells import as_text, is_binary
from mlcore.data.columns.guesses import Guess
from mlcore.data.columns.image.cells import JPEG, PNG, cells_of
from mlcore.storage import locate
from mlcore.storage.linked import entry_of

_CELLS_TRIED = 10
_FOLDERS_TRIED = 50


def as_text_with_images(values: pa.Array) -> pa.Array:
    """The bytes of an image become a short text that begins as their base64 does."""
    if not is_binary(values.type):
        return as_text(values)
    cells = (
        base64.b64encode(PNG + b"\0" + hashlib.sha256(cell).digest()) if cell and cell.startswith((JPEG, PNG)) else cell
        for cell in values.to_pylist()
    )
    return as_text(pa.array(cells, pa.binary()))


def with_folder(column: Guess, files: np.ndarray, urls: list[str]) -> Guess:
    """`files` gives each cell's file among `urls`. Tried in turn: its folder, those above and beside it, this one."""
    if column.type != "image" or column.unfit:
        return column
    present = np.flatnonzero(column.text.is_valid().to_numpy(zero_copy_only=False))
    rows = present[np.linspace(0, len(present) - 1, _CELLS_TRIED).astype(int)]

    def finds(folder: str | None) -> bool:
        starts = (folder or locate(urls[files[row]]).parent.url for row in rows)
        cells = [cells_of(column.text[row : row + 1], [], start)[0] for row, start in zip(rows, starts, strict=True)]
        return 2 * sum(isinstance(cell, bytes) or bool(cell and entry_of(cell)) for cell in cells) > len(cells)

    if finds(None):
        return column
    own = locate(urls[0]).parent
    nearby = [own.parent, own.parent.parent, *(own / name for name in own.children()[:_FOLDERS_TRIED])]
    folder = next(filter(finds, [*(each.url for each in nearby if not each.url.endswith(":/")), str(Path.cwd())]), None)
    unfit = None if folder else "names images that were not found; set its `folder` to use it"
    return replace(column, options={"folder": folder} if folder else {}, unfit=unfit)
