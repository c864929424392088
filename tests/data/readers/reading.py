"""Reads a file as a run would, for the readers' tests."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns.declared import BUCKET, DAY
from mlcore.data.readers.digests import undigested
from mlcore.data.readers.reading import pieces_of, read_piece
from mlcore.data.readers.settings import parse_settings
from mlcore.storage import locate


def pipeline(features=None, data=None, **settings):
    base = {"name": "p", "task": "regression", "label": "y", "features": features or {"x": "number"}}
    return Pipeline.model_validate(base | {"data": {"path": "/data/{date}", **(data or {})}} | settings)


def source_file(path):
    return undigested(locate(path).stat())


@dataclass
class Read:
    table: pa.Table
    dropped: int
    bad: list
    absent: set
    pieces: int

    def __getitem__(self, name):
        return self.table[name].to_pylist()

    @property
    def rows(self):
        return self.table.drop([name for name in (DAY, BUCKET) if name in self.table.column_names]).to_pylist()


def read(path, features=None, data=None, day=None, **settings):
    parsing = parse_settings(pipeline(features, data, **settings), {})
    pieces = pieces_of(source_file(path), parsing)
    batches = [batch for piece in pieces for batch in read_piece(piece, parsing, day)]
    for batch in batches:
        batch.table.validate(full=True)
    return Read(
        pa.concat_tables([batch.table for batch in batches]) if batches else pa.table({}),
        sum(batch.dropped for batch in batches),
        [row for batch in batches for row in batch.bad],
        {name for batch in batches for name in batch.absent},
        len(pieces),
    )


def saved(folder, content, name="rows.csv"):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def column(folder, kind, cells, delimiter=",", **csv):
    """The cells, read as the feature `x` of a CSV file."""
    lines = [f"y{delimiter}x", *(f'1{delimiter}"{cell}"' for cell in cells)]
    return read(saved(folder, "\n".join(lines) + "\n"), {"x": kind}, {"csv": csv})["x"]
