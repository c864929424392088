"""Keeps the scores that were given, by day, so that the monitor can join them with their outcomes.

`scores/<date>/batch.parquet` has the columns `key.NAME`, `output.NAME` and `version`, and appears whole or not at all.
`stamp` loads no heavy library, since every night asks it.
"""

from __future__ import annotations

import datetime as dt
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from mlcore.libraries import np, pa
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.workspace import Workspace

_KEY, _OUTPUT = "key.", "output."


@dataclass(frozen=True)
class Scores:
    """What one version answered for some rows."""

    version: int
    keys: Mapping[str, pa.Array | pa.ChunkedArray]
    """The columns of `Pipeline.key` that the rows had. They are stored, and come back, as text."""
    outputs: Mapping[str, np.ndarray]
    """As `Predictor.predict` gives them. Those that are text are not stored, since they follow from the others."""

    def __len__(self) -> int:
        return len(next(iter(self.outputs.values())))


@dataclass(frozen=True)
class ScoreLog:
    workspace: Workspace

    @contextmanager
    def replacing(self, day: dt.date) -> Iterator[Callable[[Scores], None]]:
        """What is added in the block takes the place of the day's earlier batch as it ends."""
        import pyarrow.parquet as pq

        file = self._file(day)
        writers: list[pq.ParquetWriter] = []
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
        """A piece at a time."""
        import pyarrow.parquet as pq

        if self._file(day).exists():
            with self._file(day).open() as stream:
                file = pq.ParquetFile(stream)
                shapes = json.loads(file.schema_arrow.metadata[b"shapes"])
                yield from (_from_batch(batch, shapes) for batch in file.iter_batches() if batch.num_rows)

    def stamp(self, day: dt.date) -> str:
        """Changes whenever the day's scores do. Empty if none were kept."""
        return fingerprint(entry.stamp) if (entry := self._file(day).stat()) else ""

    def _file(self, day: dt.date) -> Location:
        return self.workspace.scores / f"{day}/batch.parquet"


def _as_table(scores: Scores) -> pa.Table:
    from mlcore.data.columns.cells import as_text, simplified

    outputs = {name: values for name, values in scores.outputs.items() if values.dtype.kind in "biuf"}
    columns = {_KEY + name: as_text(simplified(values)) for name, values in scores.keys.items()}
    for name, values in outputs.items():
        flat, size = pa.array(values.ravel()), math.prod(values.shape[1:])
        columns[_OUTPUT + name] = flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, size)
    columns["version"] = pa.repeat(scores.version, len(scores))
    return pa.table(columns, metadata={"shapes": json.dumps({name: each.shape[1:] for name, each in outputs.items()})})


def _from_batch(batch: pa.RecordBatch, shapes: Mapping[str, list[int]]) -> Scores:
    outputs = {}
    for name, shape in shapes.items():
        column = batch[_OUTPUT + name]
        outputs[name] = (column.flatten() if shape else column).to_numpy(zero_copy_only=False).reshape(-1, *shape)
    keys = {name.removeprefix(_KEY): batch[name] for name in batch.schema.names if name.startswith(_KEY)}
    return Scores(batch["version"][0].as_py(), keys, outputs)
