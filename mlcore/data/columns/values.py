"""What a column type does without TensorFlow: it parses cells, says how they are profiled, and recognises them."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.config.data import Csv
from mlcore.config.features import FeatureType
from mlcore.data.columns.cells import as_text, is_binary, is_list, mask, unwrapped
from mlcore.data.columns.declared import Column

_SWAPPED_SHARE = 0.3


@dataclass(frozen=True)
class OpenFile:
    url: str
    csv: Csv
    markers: list[str]
    """What stands for a missing value in every column."""
    label_markers: list[str]
    texts: Callable[[list[str]], Iterator[list[pa.Array]]]
    """The text of the named columns in each batch of the whole file."""


@dataclass(frozen=True)
class Unusable:
    """Why a cell's file or bytes give no value."""

    reason: str
    shown: str
    cure: str


@dataclass(frozen=True)
class Converted:
    values: pa.Array
    failed: np.ndarray | None = None
    """The rows whose cell could not be cast."""
    complaint: str = ""
    zoned: pa.Array | bool = False
    unusable: Mapping[int, Unusable] = field(default_factory=dict)
    """By row. Training counts these, and takes them as missing. For prediction they are bad rows."""

    def also(self, failed: np.ndarray, complaint: str) -> "Converted":
        if not failed.any():
            return self
        return replace(self, failed=failed if self.failed is None else failed | self.failed, complaint=complaint)


class AmbiguousCell(Exception):
    """A cell has two readings, and its file does not tell which is meant."""

    def __init__(self, text: pa.Array, row: int, cure: str) -> None:
        super().__init__(f"{text[row].as_py()!r}, {cure}")
        self.row = row


@dataclass(frozen=True)
class Guess:
    """What `mlcore init` takes a column to hold."""

    name: str
    type: FeatureType
    text: pa.Array
    numbers: np.ndarray | None = None
    """The cells as numbers, with NaN for missing ones, if they are numbers."""
    width: int | None = None
    """Of an array."""
    strays: tuple[str, ...] = ()
    """A few words among numbers, which look like markers of a missing value."""
    unfit: str | None = None
    """Why it should be no feature."""
    day_first: bool | None = None
    """What the dates show, if they could be in either order."""
    options: Mapping[str, str] = field(default_factory=dict)
    """Further settings of the feature."""

    @property
    def distinct(self) -> int:
        return int(pc.count_distinct(self.text).as_py())


@dataclass(frozen=True)
class Sampled:
    """A sample of a column's cells."""

    name: str
    text: pa.Array
    """Trimmed, with null for a blank."""
    values: pa.Array
    """With null for words such as NA too."""
    files: np.ndarray
    """The number of the file that each cell is from. The cells of one file are in their order."""

    @functools.cached_property
    def present(self) -> pa.Array:
        return self.values.drop_null()

    @functools.cached_property
    def distinct(self) -> int:
        return int(pc.count_distinct(self.present).as_py())


class ColumnValues(ABC):
    """An instance parses one file's columns of its type, and may remember what the file has shown."""

    precedence: ClassVar[int] = 0
    """`mlcore init` asks the types with the lowest first."""
    measure: ClassVar[str | None] = None
    """What `measured` gives, in words. A profile holds its distribution, or if None, the counts of the values."""
    is_compared: ClassVar[bool] = True
    """Whether that should stay much the same from day to day."""
    least_factor: ClassVar[float] = 5.0
    """By how much its typical size may change from day to day in any case."""
    aspects: ClassVar[Mapping[str, Callable[[pa.Array], pa.Array]]] = {}
    """Further measures that validation watches, each like `measured`, under what it gives in words."""

    def __init__(self, file: OpenFile, columns: list[Column]) -> None:
        self.file = file

    def look_at(self, sources: Mapping[str, pa.Array], delimiter: str | None) -> None:
        """Sees each batch before any of its columns is converted."""
        return

    def convert(self, column: Column, source: pa.Array) -> Converted:
        """From a column of any stored type. A type that takes lists or bytes overrides this."""
        if is_list(source.type):
            several = mask(pc.greater(pc.list_value_length(source), 1))
            return self.convert(column, unwrapped(source)).also(several, "is an array, and needs a `shape`.")
        if is_binary(source.type):
            text = as_text(source)
            return self.convert(column, text).also(lost(source, text), "is not UTF-8 text. Correct it.")
        return self.parse(column, source)

    @abstractmethod
    def parse(self, column: Column, source: pa.Array) -> Converted:
        """From a column of text, numbers or times. A missing value becomes null."""

    def links(self, column: Column, source: pa.Array) -> list[str]:
        """The addresses of the files that `convert` would read."""
        return []

    @staticmethod
    def measured(values: pa.Array) -> pa.Array:
        """One number for each parsed value."""
        return values

    @staticmethod
    def mixed(values: pa.Array, others: pa.Array, random: np.random.Generator) -> pa.Array:
        """Perturbed values for a student to learn from: each is its own row's, or takes after another row's."""
        swapped = random.random(len(values)) < _SWAPPED_SHARE
        return pa.concat_arrays([values, others]).take(np.arange(len(values)) + len(values) * swapped)

    @staticmethod
    def are_whole(values: pa.Array) -> bool:
        """Whether a TFX schema should call these parsed values, none of which is missing, integers."""
        return False

    @staticmethod
    def recognise(column: Sampled) -> Guess | None:
        """What `mlcore init` should draft, if the cells look like this type's."""
        return None


def lost(before: pa.Array, after: pa.Array) -> np.ndarray:
    """The rows that had a value and have none."""
    return mask(pc.and_(before.is_valid(), after.is_null()))


def as_id(distinct: int, rows: int) -> str | None:
    return "looks like an id: nearly every row has a value of its own" if distinct > max(0.9 * rows, 10) else None
