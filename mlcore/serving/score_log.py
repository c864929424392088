"""Keeps the scores that were given, by day, for the monitor to join with their outcomes, and how each day ended.

`scores/<date>/batch.parquet` has the morning's, and `scores/<date>/online/` those of `mlcore serve`. Each file has the
columns `key.NAME`, `output.NAME`, `version`, `trial` and `shadow`, and appears whole or not at all.
`stamp` and `ScoredDays` load no heavy library, since every night and Airflow's pages ask them.
"""

from __future__ import annotations

import datetime as dt
import json
import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from mlcore.libraries import np, pa
from mlcore.records.base import Record
from mlcore.registry.state import Trial
from mlcore.storage import Entry, Location, locate
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.threads import in_threads
from mlcore.storage.workspace import Workspace

_KEY, _OUTPUT = "key.", "output."
_READERS = 8
Checked = Literal["passed", "accepted"]


@dataclass(frozen=True)
class Scores:
    """What one version answered for some rows."""

    version: int
    keys: Mapping[str, pa.Array | pa.ChunkedArray]
    """The columns of `Pipeline.key` that the rows had. They are stored, and come back, as text."""
    outputs: Mapping[str, np.ndarray]
    """As `Predictor.predict` gives them. Those that are text are not stored, since they follow from the others."""
    trial: int = 0
    """The `position` of the trial that was running, if the server gave them during one."""
    is_shadow: bool = False
    """Nobody was told these."""

    def __len__(self) -> int:
        return len(next(iter(self.outputs.values())))

    def as_table(self) -> pa.Table:
        from mlcore.data.columns.cells import as_text, simplified

        outputs = {name: values for name, values in self.outputs.items() if values.dtype.kind in "biuf"}
        columns = {_KEY + name: as_text(simplified(values)) for name, values in self.keys.items()}
        for name, values in outputs.items():
            flat, size = pa.array(values.ravel()), math.prod(values.shape[1:])
            columns[_OUTPUT + name] = flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, size)
        shared = {"version": self.version, "trial": self.trial, "shadow": self.is_shadow}
        columns |= {name: pa.repeat(value, len(self)) for name, value in shared.items()}
        shapes = {name: each.shape[1:] for name, each in outputs.items()}
        return pa.table(columns, metadata={"shapes": json.dumps(shapes)})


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
                table = scores.as_table()
                if not writers:
                    path = stack.enter_context(file.replaced())
                    writers.append(stack.enter_context(pq.ParquetWriter(path, table.schema)))
                writers[0].write_table(table)

            yield add
        if not writers:
            file.delete()

    def new_online_file(self, day: dt.date) -> Location:
        """For tables of `Scores` that are alike. No other process gets the same name."""
        return self.workspace.scores / f"{day}/online/{dt.datetime.now(dt.UTC):%Y%m%dT%H%M%S}-{uuid.uuid4()}.parquet"

    def read(self, day: dt.date) -> Iterator[Scores]:
        """In pieces: the morning's, and then the server's in the order of time."""
        return chain.from_iterable(in_threads(_read, self._entries(day), _READERS))

    def stamp(self, day: dt.date) -> str:
        """Changes whenever the day's scores do. Empty if none were kept."""
        return fingerprint(*stamps) if (stamps := [entry.stamp for entry in self._entries(day)]) else ""

    def _entries(self, day: dt.date) -> list[Entry]:
        return [entry for entry in self._file(day).parent.files() if entry.url.endswith(".parquet")]

    def trial_counts(self, trial: Trial) -> Location:
        """A folder with a `TrialTraffic` from each server process."""
        return self.workspace.scores / f"{trial.entry.time.date()}/trial-{trial.position}"

    def _file(self, day: dt.date) -> Location:
        return self.workspace.scores / f"{day}/batch.parquet"


def _read(entry: Entry) -> list[Scores]:
    import pyarrow.parquet as pq

    with locate(entry.url).open() as stream:
        file = pq.ParquetFile(stream)
        shapes = json.loads(file.schema_arrow.metadata[b"shapes"])
        return [_from_batch(batch, shapes) for batch in file.iter_batches() if batch.num_rows]


def _from_batch(batch: pa.RecordBatch, shapes: Mapping[str, list[int]]) -> Scores:
    outputs = {}
    for name, shape in shapes.items():
        column = batch[_OUTPUT + name]
        outputs[name] = (column.flatten() if shape else column).to_numpy(zero_copy_only=False).reshape(-1, *shape)
    keys = {name.removeprefix(_KEY): batch[name] for name in batch.schema.names if name.startswith(_KEY)}
    version, trial, is_shadow = (batch[name][0].as_py() for name in ("version", "trial", "shadow"))
    return Scores(version, keys, outputs, trial, is_shadow)


class ScoredDay(Record):
    date: dt.date
    time: dt.datetime
    status: Literal["done", "stopped"]
    reason: str = ""
    """Why it stopped. Any scores that the day had before are still in the output."""
    version: int | None = None
    rows: int = 0
    output: str = ""
    inputs: Checked | None = None
    """None unless later days may be judged by its inputs."""


@dataclass(frozen=True)
class ScoredDays:
    """The records lie beside the day's kept scores, and retention removes them together."""

    workspace: Workspace

    def on(self, day: dt.date) -> ScoredDay | None:
        return ScoredDay.read_if_present(self.folder(day) / "result.json")

    def newest_first(self, before: dt.date = dt.date.max) -> Iterator[ScoredDay]:
        days = (dt.date.fromisoformat(name) for name in self.workspace.scores.children()[::-1] if name[0].isdecimal())
        return filter(None, (self.on(day) for day in days if day < before))

    def store(self, scored: ScoredDay) -> None:
        scored.write(self.folder(scored.date) / "result.json")

    def checked_rows(self, day: dt.date) -> Location:
        """Holds the `Partition` that was last validated for scoring, which is what `mlcore accept` accepts."""
        return self.folder(day) / "rows.json"

    def folder(self, day: dt.date) -> Location:
        return self.workspace.scores / day.isoformat()
