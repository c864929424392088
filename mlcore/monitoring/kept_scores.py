"""Joins the scores that were given on a day with that day's rows, by key."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.category.values import category_text
from mlcore.data.columns.cells import simplified
from mlcore.serving.score_log import Scores

_PLACE = "__mlcore_kept"


@dataclass(frozen=True)
class KeptScores:
    version: int
    keys: pa.Array
    outputs: dict[str, np.ndarray]

    def places(self, keys: pa.Array) -> pa.Array:
        """For each row's key, where its score lies. A key that several rows share identifies none of them."""
        counts = keys.value_counts()
        shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        unique = pc.if_else(pc.is_in(keys, shared), pa.scalar(None, pa.string()), keys)
        return pc.index_in(unique, self.keys, skip_nulls=True)

    def predict(self, table: pa.Table) -> dict[str, np.ndarray]:
        """As `Predictor.predict`, for a table from `answered`."""
        return {name: values[table[_PLACE].to_numpy()] for name, values in self.outputs.items()}


def kept_in(parts: Sequence[Scores], key: Sequence[str]) -> KeptScores:
    """Of one version. Where it answered for a key more than once, the first answer counts."""
    keys = pa.concat_arrays([keys_of(part.keys, key, len(part)) for part in parts])
    outputs = {name: np.concatenate([part.outputs[name] for part in parts]) for name in parts[0].outputs}
    return KeptScores(parts[0].version, keys, outputs)


def most_given(parts: Sequence[Scores]) -> list[Scores]:
    """The answers of the version that gave the most."""
    given = [part for part in parts if not part.is_shadow]
    rows = Counter[int]()
    for part in given:
        rows[part.version] += len(part)
    return [part for version, _ in rows.most_common(1) for part in given if part.version == version]


def keys_of(columns: Mapping[str, pa.Array | pa.ChunkedArray], key: Sequence[str], rows: int) -> pa.Array:
    """One text for each row, spelled as categories are, so that 7 finds `7.0`. It is null if any part is missing."""
    if not key or set(key) - columns.keys():
        return pa.nulls(rows, pa.string())
    return pc.binary_join_element_wise(*(category_text(simplified(columns[name]), [], []) for name in key), "\x1f")


def answered(tables: Iterable[pa.Table], places: pa.Array) -> Iterable[pa.Table]:
    """The rows that have a place among the kept scores. `places` runs through all the tables."""
    for table in tables:
        own, places = places[: table.num_rows], places[table.num_rows :]
        if own.null_count < len(own):
            yield table.append_column(_PLACE, own).filter(own.is_valid())
