"""Keeps the scores that were given, by day, so that the monitor can join them with their outcomes.

`scores/<date>/` holds Parquet files with the columns `key.NAME`, `output.NAME`, `version` and `shadow`. A file has
the scores of one version, and appears whole or not at all.
"""

import datetime as dt
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mlcore.data.columns.cells import as_text, simplified
from mlcore.storage import Entry, Location, locate
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.workspace import Workspace

_BATCH = "batch.parquet"
_KEY, _OUTPUT = "key.", "output."


@dataclass(frozen=True)
class Scores:
    """What one version answered for some rows."""

    version: int
    keys: Mapping[str, pa.Array | pa.ChunkedArray]
    """The columns of `Pipeline.key` that the rows had. They are stored, and come back, as text."""
    outputs: Mapping[str, np.ndarray]
    """As `Predictor.predict` gives them. Those that are text are not stored, since they follow from the others."""
    shadow: bool = False
    """Whether the caller got another version's answer."""

    def __len__(self) -> int:
        return len(next(iter(self.outputs.values())))


@dataclass(frozen=True)
class ScoreLog:
    workspace: Workspace

    def append(self, day: dt.date, part: str, scores: Scores) -> None:
        """For a server. `part` is unique to these answers, so that a retry of the call stores none of them twice."""
        stream = pa.BufferOutputStream()
        pq.write_table(_as_table(scores), stream)
        (self._folder(day) / f"online-{part}.parquet").create(stream.getvalue().to_pybytes())

    @contextmanager
    def replacing(self, day: dt.date) -> Iterator[Callable[[Scores], None]]:
        """For the morning's job. What is added in the block takes the place of the day's earlier batch as it ends."""
        file, writers = self._folder(day) / _BATCH, []
        with ExitStack() as stack:

            def add(scores: Scores) -> None:
                table = _as_table(scores)
                if not writers:
                    path = stack.enter_context(file.replaced())
                    writers.append(stack.enter_context(pq.ParquetWriter(path, table.schema)))
                writers[0].write_table(table)

            yield add
        if not writers:
            file.delete()

    def read(self, day: dt.date) -> Iterator[Scores]:
        """The morning's batch and then the servers' answers, a piece at a time."""
        for entry in self._files(day):
            with locate(entry.url).open() as stream:
                file = pq.ParquetFile(stream)
                shapes = json.loads(file.schema_arrow.metadata[b"shapes"])
                yield from (_from_batch(batch, shapes) for batch in file.iter_batches() if batch.num_rows)

    def stamp(self, day: dt.date) -> str:
        """Changes whenever the day's scores do. Empty if none were kept."""
        files = self._files(day)
        return fingerprint([[self.workspace.scores.relative(each), each.stamp] for each in files]) if files else ""

    def _files(self, day: dt.date) -> list[Entry]:
        return [each for each in self._folder(day).files() if each.url.endswith(".parquet")]

    def _folder(self, day: dt.date) -> Location:
        return self.workspace.scores / day.isoformat()


def _as_table(scores: Scores) -> pa.Table:
    outputs = {name: values for name, values in scores.outputs.items() if values.dtype.kind in "biuf"}
    columns = {_KEY + name: as_text(simplified(values)) for name, values in scores.keys.items()}
    for name, values in outputs.items():
        flat, size = pa.array(values.ravel()), math.prod(values.shape[1:])
        columns[_OUTPUT + name] = flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, size)
    columns |= {"version": pa.repeat(scores.version, len(scores)), "shadow": pa.repeat(scores.shadow, len(scores))}
    return pa.table(columns, metadata={"shapes": json.dumps({name: each.shape[1:] for name, each in outputs.items()})})


def _from_batch(batch: pa.RecordBatch, shapes: Mapping[str, list[int]]) -> Scores:
    outputs = {}
    for name, shape in shapes.items():
        column = batch[_OUTPUT + name]
        outputs[name] = (column.flatten() if shape else column).to_numpy(zero_copy_only=False).reshape(-1, *shape)
    keys = {name.removeprefix(_KEY): batch[name] for name in batch.schema.names if name.startswith(_KEY)}
    return Scores(batch["version"][0].as_py(), keys, outputs, batch["shadow"][0].as_py())
