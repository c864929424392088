"""The files of cached vectors. A vector is found by a digest of its cell, wherever the cell turns up again."""

import functools
import hashlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from mlcore.data.columns import tensors_of
from mlcore.data.ingest.pieces import flat_values
from mlcore.records.encoders import EncoderSpec
from mlcore.storage import Location, locate

_INDEX = "index.npy"
_ENTRY = np.dtype([("digest", "S16"), ("part", np.int32), ("row", np.int32)])
Compute = Callable[[np.ndarray], np.ndarray]
"""From an array of cells, as bytes, to their vectors."""


@dataclass(frozen=True)
class Cache:
    """Beam's workers receive it pickled."""

    folders: dict[EncoderSpec, list[str]] = field(default_factory=dict)
    """For each encoder, the folder of each partition that it has embedded."""

    def vectors(self, spec: EncoderSpec, cells: pa.Array, compute: Compute) -> np.ndarray:
        """One for each of some cells, of which there is at least one. `compute` gets those that are not cached."""
        encoded = cells.dictionary_encode()
        distinct = encoded.dictionary.to_numpy(zero_copy_only=False)
        digests, waiting = _digests(distinct), np.arange(len(distinct))
        places, vectors = [], []
        for folder in self.folders.get(spec, ()):
            if not (len(waiting) and len(index := _index(folder))):
                continue
            nearest = index[np.minimum(np.searchsorted(index["digest"], digests[waiting]), len(index) - 1)]
            found = nearest["digest"] == digests[waiting]
            for part in np.unique(nearest["part"][found]):
                chosen = found & (nearest["part"] == part)
                places.append(waiting[chosen])
                vectors.append(_array(part_file(locate(folder), part), "vectors")[nearest["row"][chosen]])
            waiting = waiting[~found]
        if len(waiting):
            places.append(waiting)
            vectors.append(compute(distinct[waiting]))
        return np.concatenate(vectors)[np.argsort(np.concatenate(places))[encoded.indices.to_numpy()]]


def cells_of(table: pa.Table, names: Sequence[str], spec: EncoderSpec) -> pa.Array:
    """The columns' values, one column after the other, as the encoder takes them."""
    return pa.concat_arrays([tensors_of(spec.type).graph_values(flat_values(table[name])) for name in names])


def part_file(folder: Location, part: int) -> Location:
    return folder / f"{part:05}.npz"


def write_part(file: Location, cells: pa.Array, vectors: np.ndarray) -> None:
    np.savez(content := io.BytesIO(), digests=_digests(cells.to_numpy(zero_copy_only=False)), vectors=vectors)
    file.write_bytes(content.getvalue())


def write_index(folder: Location, parts: int) -> int:
    """Returns the number of vectors in the folder's parts."""
    entries = [np.empty(0, _ENTRY)]
    for part in range(parts):
        digests = _array(part_file(folder, part), "digests")
        entries.append(np.rec.fromarrays([digests, np.full(len(digests), part), np.arange(len(digests))], _ENTRY))
    index = np.concatenate(entries)
    np.save(content := io.BytesIO(), index[np.argsort(index["digest"], kind="stable")])
    (folder / _INDEX).write_bytes(content.getvalue())
    return len(index)


@functools.lru_cache(maxsize=1024)
def _index(folder: str) -> np.ndarray:
    return np.load(io.BytesIO((locate(folder) / _INDEX).read_bytes()), allow_pickle=False)  # type: ignore[no-any-return]


def _array(file: Location, name: str) -> np.ndarray:
    with file.open() as stream, np.load(stream, allow_pickle=False) as arrays:
        return arrays[name]  # type: ignore[no-any-return]


def _digests(cells: np.ndarray) -> np.ndarray:
    return np.array([hashlib.blake2b(cell, digest_size=16).digest() for cell in cells], "S16")
