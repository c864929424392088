"""A sample of a column's cells, and the guess at what it holds."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.config.features import FeatureType

_WILD_SPREADS = 1000


@dataclass(frozen=True)
class Guess:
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

    @property
    def wildest(self) -> float | None:
        """The number that lies furthest from the rest, if it is so far that it may be a code or a slip."""
        if self.numbers is None or self.type != "number":
            return None
        low, high = np.nanquantile(self.numbers, [0.02, 0.98])
        distances = np.maximum(low - self.numbers, self.numbers - high)
        is_wild = high > low and np.nanmax(distances) > _WILD_SPREADS * (high - low)
        return float(self.numbers[np.nanargmax(distances)]) if is_wild else None


@dataclass(frozen=True)
class Sampled:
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


def as_id(distinct: int, rows: int) -> str | None:
    return "looks like an id: nearly every row has a value of its own" if distinct > max(0.9 * rows, 10) else None
