"""One split's transformed examples, as learners read them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import ClassVar, Protocol, Self

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import NAIVE, SCALE, TARGET
from mlcore.data.ingest.pieces import flat_values
from mlcore.features.transform.files import LANES, WEIGHT, place_of, read_lanes
from mlcore.records.model import LabelSpec
from mlcore.records.training import ExampleFile, Transformed
from mlcore.storage import Location
from mlcore.tasks import task_of

Arrays = dict[str, np.ndarray]
_MOST_SCORED_ROWS = 4_000_000


class RawRows(Protocol):
    """The rows that a dataset's examples were made from."""

    def tables(self) -> Iterator[pa.Table]:
        """With their labels."""

    def tensors(self, table: pa.Table) -> Arrays:
        """The tensors of any such rows."""


@dataclass(frozen=True, eq=False)
class Dataset:
    folder: Location
    """It holds the files and the transform graph."""
    spec: Transformed
    """What the tensors and the label are."""
    files: Sequence[ExampleFile]
    raw: RawRows | None = None
    """Only a student and a `run_fn` ask for them."""
    masks: Arrays = field(default_factory=dict)
    """By tensor, the columns that a learner gets as 0."""

    hidden_shares: ClassVar = {"id": 0.02, "tags": 0.02, "tokens": 0.2}
    """The share of ids that training replaces with an unknown one, so that the unknown ids get trained."""

    @property
    def label(self) -> LabelSpec:
        return self.spec.label

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def row_bytes(self) -> int:
        return 4 * (sum(math.prod(spec.shape) for spec in self.spec.tensors) + math.prod(self.label.shape) + 1)

    @property
    def graph(self) -> Location:
        return self.folder / "graph"

    def with_files(self, files: Sequence[ExampleFile]) -> Self:
        return replace(self, files=files)

    def thinned(self, rows: float = _MOST_SCORED_ROWS) -> Self:
        """With evenly spaced files that hold about so many rows. By default, as many as a model's outputs fit for."""
        count = math.ceil(len(self.files) * rows / max(self.rows, rows))
        return self.with_files([self.files[round(index)] for index in np.linspace(0, len(self.files) - 1, count)])

    def hiding(self, masks: Arrays) -> Self:
        return replace(self, masks=masks)

    def tables(self) -> Iterator[pa.Table]:
        """The raw rows, where they are known."""
        return self.raw.tables() if self.raw else iter(())

    def read(self, file: ExampleFile, lanes: Iterable[int]) -> pa.Table:
        return read_lanes(place_of(file, self.folder), lanes)

    def arrays(self, table: pa.Table) -> Arrays:
        arrays = {
            spec.name: flat_values(table[spec.name]).to_numpy().reshape(-1, *spec.shape) for spec in self.spec.tensors
        }
        arrays |= {name: np.where(mask, 0, arrays[name]) for name, mask in self.masks.items()}
        for name in (TARGET, NAIVE):
            if name in table.column_names:
                arrays[name] = self.targets(table[name])
        if SCALE in table.column_names:
            arrays[SCALE] = flat_values(table[SCALE]).to_numpy().reshape(-1, len(self.label.names))
        return arrays | {WEIGHT: table[WEIGHT].to_numpy()}

    def targets(self, column: pa.ChunkedArray) -> np.ndarray:
        return task_of(self.label).targets(column)

    def batches(self, size: int) -> Iterator[Arrays]:
        """Every example once. The rows of a group come side by side and in one batch, which may grow for that."""
        for file in self.files:
            arrays, starts = self.arrays(self.read(file, range(LANES))), np.arange(0, file.rows, size)
            if (groups := task_of(self.label).groups(arrays[TARGET])) is not None:
                order = np.argsort(groups, kind="stable")
                arrays = {name: values[order] for name, values in arrays.items()}
                starts = np.unique(np.searchsorted(groups[order], groups[order][starts]))
            for start, stop in pairwise([*starts, file.rows]):
                yield {name: values[start:stop] for name, values in arrays.items()}
