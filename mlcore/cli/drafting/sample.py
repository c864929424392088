"""Draws rows from a user's files, with every cell as text, and guesses what each column holds."""

import base64
import difflib
import hashlib
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlcore.cli.drafting.layout import Layout
from mlcore.config.features import COLUMN_TYPES
from mlcore.data.columns import values_of
from mlcore.data.columns.cells import as_text, blanked, is_binary, simplified, unmarked
from mlcore.data.columns.declared import NULL_MARKER, Column
from mlcore.data.columns.image.cells import JPEG, PNG, cells_of
from mlcore.data.columns.values import Guess, Sampled
from mlcore.data.readers.digests import undigested
from mlcore.data.readers.names import flattened, name_key, with_folder_columns
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import ConfigError, DataError
from mlcore.records.data import SourceFile
from mlcore.storage import entry_of, locate

_FILES = 10
_BATCHES = 30
_CELLS = 1_000_000
_CELLS_TRIED = 10
_FOLDERS_TRIED = 50


def guess_columns(layout: Layout, label: str | None = None) -> list[Guess]:
    """From rows of files and batches that lie far apart. The label's guess comes first, under the name `label`."""
    chosen = _chosen(layout)
    label = label or next((name for file in reversed(chosen) for name in _header(file, layout) if name), "")
    settings = ParseSettings(columns=[Column(name=label, type="text")], csv=layout.csv, keeps_source=True)
    tables, numbers = [], []
    random = np.random.default_rng(0)
    for number, file in enumerate(chosen):
        try:
            for batch in itertools.islice(read_piece(FilePiece(file), settings), _BATCHES // len(chosen)):
                assert batch.source is not None
                table = _thinned(batch.source, _CELLS // 2, random)
                tables.append(with_folder_columns(table, layout.folder_columns(file)))
                numbers.append(np.full(table.num_rows, number))
        except DataError:
            _check_label(file, label, layout)
            raise
    if not any(table.num_rows for table in tables):
        raise DataError(f"{chosen[-1].url} has no rows to draft a pipeline from. Name a file that has some.")
    joined = _as_text_table(tables, label).append_column("", pa.array(np.concatenate(numbers)))
    joined = _thinned(joined, _CELLS, random)
    files, urls = joined[""].to_numpy(), [file.url for file in chosen]
    guesses = (guess_column(name, simplified(joined[name]), files) for name in joined.column_names[:-1])
    return [_with_folder(guess, files, urls) for guess in guesses]


def _chosen(layout: Layout) -> list[SourceFile]:
    """Files from start to end, and some for each value of the folders' columns, which even steps could miss."""
    by_folder = {tuple(layout.folder_columns(file).items()): file for file in layout.files}
    spread = {
        files[index].url: files[index]
        for files in (layout.files, list(by_folder.values()))
        for index in np.linspace(0, len(files) - 1, _FILES).astype(int)
    }
    return [undigested(spread[url]) for url in sorted(spread)]


def _header(file: SourceFile, layout: Layout) -> list[str]:
    any_header = ParseSettings(columns=[], csv=layout.csv, keeps_source=True, refuses_bad_rows=False)
    first = next(read_piece(FilePiece(file), any_header), None)
    return first.source.column_names if first and first.source is not None else []


def _check_label(file: SourceFile, label: str, layout: Layout) -> None:
    names = _header(file, layout)
    if names and name_key(label) not in map(name_key, names):
        nearest = difflib.get_close_matches(label, names, 1, cutoff=0)[0]
        raise ConfigError(
            f"{file.url} has no column {label!r}. Did you mean {nearest!r}? Its first row is "
            f"{', '.join(map(repr, names[:30]))}. If that is no header, list its columns under `data.columns` in a "
            "pipeline file, or add a header for `mlcore init`."
        )


def _thinned(table: pa.Table, cells: int, random: np.random.Generator) -> pa.Table:
    rows = max(cells // table.num_columns, 500)
    return table if table.num_rows <= rows else table.take(np.sort(random.choice(table.num_rows, rows, replace=False)))


def _as_text_table(tables: list[pa.Table], label: str) -> pa.Table:
    """Each column under the first spelling of its name. Those without a name are row numbers."""
    spelled = {name_key(label): label}
    tables = [flattened(table) for table in tables]
    for name in itertools.chain.from_iterable(table.column_names for table in tables):
        if name and not name.startswith("__index_level_"):
            spelled.setdefault(name_key(name), name)
    parts = []
    for table in tables:
        found = dict(zip(map(name_key, table.column_names), table.columns, strict=True))
        blank = pa.nulls(table.num_rows)
        parts.append(
            pa.table({name: _as_text_with_images(simplified(found.get(key, blank))) for key, name in spelled.items()})
        )
    return pa.concat_tables(parts)


def guess_column(name: str, cells: pa.Array, files: np.ndarray) -> Guess:
    """The guess of the first type that recognises the cells. `files` numbers the file that each is from."""
    text = blanked(cells, [NULL_MARKER])
    column = Sampled(name, text, unmarked(text), files)
    if column.distinct <= (0 if column.values.null_count else 1):
        return Guess(name, "category", text, unfit="has the same value in every row" if column.distinct else "is empty")
    types = sorted(map(values_of, COLUMN_TYPES), key=lambda each: each.precedence)
    return next(filter(None, (each.recognise(column) for each in types)))


def _as_text_with_images(values: pa.Array) -> pa.Array:
    """The bytes of an image become a short text that begins as their base64 does."""
    if not is_binary(values.type):
        return as_text(values)
    cells = (
        base64.b64encode(PNG + b"\0" + hashlib.sha256(cell).digest()) if cell and cell.startswith((JPEG, PNG)) else cell
        for cell in values.to_pylist()
    )
    return as_text(pa.array(cells, pa.binary()))


def _with_folder(column: Guess, files: np.ndarray, urls: list[str]) -> Guess:
    """With the folder at which an image's relative paths start. `files` gives each cell's file among `urls`.

    Tried in turn: that file's folder, those above and beside it, and the current one.
    """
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
