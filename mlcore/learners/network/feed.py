"""Streams transformed examples to the loop, in an order that depends on nothing but the seed and the step."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import NAIVE, SCALE, TARGET
from mlcore.errors import DataError
from mlcore.features.transform.files import LANES, WEIGHT, rows_in_lane
from mlcore.learners.dataset import Arrays, Dataset
from mlcore.records.model import TensorSpec
from mlcore.tasks import task_of

Group = tuple[int, ...]

_MOST_SHIFT = 1 / 12
_MOST_BUFFER_BYTES = 128 * 2**20
_FILES_THAT_MIX = 16


class _Files:
    """The training files, by their position, with their rows dealt out over the lanes as if they were one file.

    Each lane takes the files in an order of its own, so that a batch draws on many. Where one buffer holds many files,
    or all, the lanes take them in the same order, and a file is read once for all of a worker's lanes.
    """

    def __init__(self, examples: Dataset, lanes: Sequence[int], seed: int, shuffle_buffer: int) -> None:
        self.examples, self._lanes, self.seed = examples, lanes, seed
        self._buffer_rows = min(shuffle_buffer, _MOST_BUFFER_BYTES // examples.row_bytes)
        self._files = examples.files
        self._starts = [0, *itertools.accumulate(file.rows for file in self._files)]
        self._together = self._buffer_rows >= self._starts[-1] * min(1, _FILES_THAT_MIX / len(self._files))
        self._waiting: dict[tuple[Group, int], pa.Table] = {}

    def groups(self, lane: int, number: int) -> list[Group]:
        """The buffers of one pass."""
        groups: list[list[int]] = []
        rows = 0
        random = np.random.default_rng([self.seed, 0 if self._together else lane, number])
        for index in random.permutation(len(self._files)).tolist():
            if not groups or rows + self._files[index].rows > self._buffer_rows:
                groups.append([])
                rows = 0
            groups[-1].append(index)
            rows += self._files[index].rows
        # In a fixed order, so that a split that fits in one buffer is read only once.
        return [tuple(sorted(group)) for group in groups]

    def rows(self, lane: int, group: Group | None = None) -> int:
        """In the group, or in all files."""
        indices = range(len(self._files)) if group is None else group
        return sum(rows_in_lane(self._files[index].rows, self._within(index, lane)) for index in indices)

    def read(self, lane: int, group: Group) -> Arrays:
        if (group, lane) not in self._waiting:
            lanes = self._lanes if self._together else [lane]
            parts: dict[int, list[pa.Table]] = {each: [] for each in lanes}
            for index in group:
                table, start = self.examples.read(self._files[index], [self._within(index, each) for each in lanes]), 0
                for each in lanes:
                    parts[each].append(table.slice(start, self.rows(each, (index,))))
                    start += parts[each][-1].num_rows
            self._waiting |= {(group, each): pa.concat_tables(tables) for each, tables in parts.items()}
        return self.examples.arrays(self._waiting.pop((group, lane)))

    def order(self, arrays: Arrays, random: np.random.Generator) -> np.ndarray:
        """Of a buffer's rows in one pass."""
        return random.permutation(len(arrays[WEIGHT]))

    def _within(self, index: int, lane: int) -> int:
        """Which of the file's own lanes it is."""
        return (lane - self._starts[index]) % LANES


class _ListFiles(_Files):
    """Files of rows that are ranked. One lane has them all, and a pass keeps each list together."""

    def rows(self, lane: int, group: Group | None = None) -> int:
        return sum(self._files[index].rows for index in (range(len(self._files)) if group is None else group))

    def read(self, lane: int, group: Group) -> Arrays:
        return self.examples.arrays(pa.concat_tables(self.examples.read(self._files[i], range(LANES)) for i in group))

    def order(self, arrays: Arrays, random: np.random.Generator) -> np.ndarray:
        groups = task_of(self.examples.label).groups(arrays[TARGET])
        assert groups is not None
        distinct, lists = np.unique(groups, return_inverse=True)
        return np.lexsort([random.random(len(lists)), random.random(len(distinct))[lists]])


class _Lane:
    """One lane's rows as an endless stream. Each pass shuffles the files, then the rows within each buffer."""

    def __init__(self, files: _Files, lane: int, position: int) -> None:
        self._files, self._lane = files, lane
        self._held: tuple[Group, Arrays] | None = None
        self._buffers = self._shuffled_from(position)
        self._rest: Arrays = {}

    def take(self, count: int) -> Arrays:
        parts: list[Arrays] = []
        while count or not parts:
            if not self._rest or not len(self._rest[WEIGHT]):
                self._rest = next(self._buffers)
            parts.append({name: values[:count] for name, values in self._rest.items()})
            self._rest = {name: values[count:] for name, values in self._rest.items()}
            count -= len(parts[-1][WEIGHT])
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _shuffled_from(self, position: int) -> Iterator[Arrays]:
        first_pass, skip = divmod(position, self._files.rows(self._lane))
        for number in itertools.count(first_pass):
            for index, group in enumerate(self._files.groups(self._lane, number)):
                rows = self._files.rows(self._lane, group)
                if skip >= rows:
                    skip -= rows
                    continue
                if self._held is None or self._held[0] != group:
                    self._held = group, self._files.read(self._lane, group)
                random = np.random.default_rng([self._files.seed, self._lane, number, index + 1])
                order = self._files.order(self._held[1], random)
                arrays = {
                    name: values.take(order, axis=0)
                    for name, values in self._held[1].items()
                    if name not in (NAIVE, SCALE)
                }
                for spec in self._files.examples.spec.tensors:
                    if spec.holds_ids:
                        _hide_some(arrays[spec.name], spec, self._files.examples.hidden_shares[spec.kind], random)
                    elif spec.kind == "pixels":
                        _shift(arrays[spec.name], random)
                yield {name: values[skip:] for name, values in arrays.items()}
                skip = 0


@dataclass
class Feed:
    """One worker's share of each training batch.

    Row `n` of the whole stream comes from lane `n % lanes`, and a worker owns every `workers`-th lane. Its share is
    padded with rows of no weight, to a size that its devices divide.
    """

    examples: Dataset
    batch_size: int
    seed: int
    shuffle_buffer: int
    step: int
    """The next one."""
    worker: int = 0
    workers: int = 1
    devices: int = 1

    def __post_init__(self) -> None:
        rows, workers, devices = self.examples.rows, self.workers, self.devices
        self._count = min(LANES, rows)
        if workers > self._count or devices > rows:
            raise DataError(
                f"{max(workers, devices)} workers cannot share {rows} training rows: there can be "
                f"{self._count} at most. Use fewer workers, or add data."
            )
        self._owned = np.arange(self._count) % workers == self.worker
        lanes, taken = range(self.worker, self._count, workers), self.step * self.batch_size
        files = _Files(self.examples, lanes, self.seed, self.shuffle_buffer)
        self._lanes = {lane: _Lane(files, lane, len(range(lane, taken, self._count))) for lane in lanes}
        most = max(self._owned[(row + np.arange(self.batch_size)) % self._count].sum() for row in range(self._count))
        self.share = math.ceil(most / devices) * devices

    def take(self, steps: int) -> Arrays:
        """The next batches, as arrays of [steps, share, ...]."""
        first = self.step * self.batch_size
        self.step += steps
        owned = self._owned[(first + np.arange(steps * self.batch_size)) % self._count].reshape(steps, -1)
        places = (np.arange(steps)[:, None] * self.share + owned.cumsum(axis=1) - 1).reshape(-1)
        chunk: Arrays = {}
        for lane, stream in self._lanes.items():
            own_places = places[(lane - first) % self._count :: self._count]
            for name, values in stream.take(len(own_places)).items():
                if name not in chunk:
                    chunk[name] = np.zeros((steps * self.share, *values.shape[1:]), values.dtype)
                chunk[name][own_places] = values
        chunk[WEIGHT] /= self.examples.spec.mean_weight
        return {name: values.reshape(steps, self.share, *values.shape[1:]) for name, values in chunk.items()}


class ListFeed(Feed):
    """For rows that are ranked. They come list by list, and a worker owns a stretch of each batch.

    A list that does not fit goes on in the next stretch, so one of any length can be learned.
    """

    def __post_init__(self) -> None:
        self._stream = _Lane(
            _ListFiles(self.examples, [0], self.seed, self.shuffle_buffer), 0, self.step * self.batch_size
        )
        self.share = math.ceil(self.batch_size / self.workers / self.devices) * self.devices
        self._owned = self.worker * self.share + np.arange(self.share)

    def take(self, steps: int) -> Arrays:
        rows = np.arange(steps)[:, None] * self.batch_size + self._owned.clip(max=self.batch_size - 1)
        chunk = {name: values[rows] for name, values in self._stream.take(steps * self.batch_size).items()}
        for name in (TARGET, WEIGHT):
            chunk[name][:, self._owned >= self.batch_size] = 0
        chunk[WEIGHT] /= self.examples.spec.mean_weight
        return chunk


def _shift(images: np.ndarray, random: np.random.Generator) -> None:
    """Moves each image a little, so that few are not learned by heart. Mirroring would change digits and text."""
    side = images.shape[1]
    most = int(side * _MOST_SHIFT)
    for image, shifts in zip(images, random.integers(-most, most + 1, (len(images), 2, 1)), strict=True):
        rows, columns = np.clip(np.arange(side) + shifts, 0, side - 1)
        image[:] = image[rows][:, columns]


def _hide_some(ids: np.ndarray, spec: TensorSpec, share: float, random: np.random.Generator) -> None:
    hidden = np.nonzero((random.random(ids.shape, np.float32) < share) & (ids >= 0))
    # Where each feature has unknown ids of its own, the last dimension says which feature it is.
    first = hidden[-1] * spec.buckets if spec.reserved > spec.buckets else 0
    ids[hidden] = first + random.integers(spec.buckets, size=len(hidden[0]))
