"""Permutation importance: how much worse a model scores when one raw feature is shuffled among the examples.

Shuffling each of n features costs n scorings, of n columns each. To keep to a time limit, it starts on few examples and
goes on to more. Where even few are too many, it shuffles groups of features, and divides the groups that matter most.
"""

import heapq
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import GROUP
from mlcore.evaluation.merging import random_keys
from mlcore.evaluation.metric_names import direction_of
from mlcore.evaluation.metrics import metric_value
from mlcore.evaluation.scoring import Scorable, score_table
from mlcore.records.evaluation import Importance

USUAL_ROWS = 4000
_FIRST_ROWS = 250
_MOST_REPEATS = 8
_GROUPS = 16
_CELLS_A_CALL = 4_000_000
_MOST_BYTES = 128 << 20
Group = Sequence[str]


@dataclass(frozen=True)
class Sample:
    """A random sample of examples, in random order. Samples of different pieces add up to one of them all."""

    rows: int = USUAL_ROWS
    """At most."""
    table: pa.Table = field(default_factory=lambda: pa.table({}))
    keys: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, tables: Iterable[pa.Table], rows: int = USUAL_ROWS, first_piece: int = 0) -> "Sample":
        sample = cls(rows)
        for piece, table in enumerate(tables, first_piece):
            fitting = max(_FIRST_ROWS, _MOST_BYTES * table.num_rows // max(table.nbytes, 1))
            # The rows of a group share a key, and so are drawn together.
            is_grouped = GROUP in table.column_names
            sample += cls(fitting, table, table[GROUP].to_numpy() if is_grouped else random_keys(table.num_rows, piece))
        return sample

    def __add__(self, other: "Sample") -> "Sample":
        rows, keys = min(self.rows, other.rows), np.concatenate([self.keys, other.keys])
        kept = np.argsort(keys)[:rows]
        table = pa.concat_tables([self.table, other.table]) if self.table.num_rows else other.table
        return Sample(rows, table.take(kept), keys[kept])


@dataclass(frozen=True)
class Baseline:
    version: int
    model: Scorable


def importance_of(
    model: Scorable,
    sample: Sample,
    features: Iterable[str],
    weight: str | None,
    baseline: Baseline | None = None,
    seconds: float = math.inf,
    clock: Callable[[], float] = time.perf_counter,
) -> Importance | None:
    """Of the `features`, and whatever else a model takes. None if the time was too short for any, or nothing scored."""
    deadline, models = clock() + seconds, [model, *([baseline.model] if baseline else [])]
    names = list(dict.fromkeys([*features, *(each.name for one in models for each in one.spec.inputs)]))
    # A small test split is shuffled several times over.
    most = min(sample.rows, sample.table.num_rows * _MOST_REPEATS)
    rows, best = most if seconds == math.inf else min(most, _FIRST_ROWS), None
    while True:
        started = clock()
        shuffles = _Shuffles(models, sample.table.take(np.arange(rows) % sample.table.num_rows), weight, clock)
        # More examples are taken only when there is time for every feature.
        drops = shuffles.of_features(names, deadline, in_groups=best is None and seconds < math.inf)
        if drops and (best is None or len(drops) == len(names)):
            ranked = sorted(drops, key=lambda name: -drops[name][0])
            best = Importance(
                metric=shuffles.metric,
                rows=min(rows, sample.table.num_rows),
                importance={name: drops[name][0] for name in ranked},
                unmeasured=len(names) - len(drops),
                baseline=baseline and baseline.version,
                baseline_importance={name: drops[name][1] for name in ranked} if baseline else {},
            )
        affordable = (deadline - clock()) / max(clock() - started, 1e-9)
        if rows == most or len(drops) < len(names) or affordable < 2:
            return best
        rows = min(most, rows * 2 ** int(math.log2(affordable)))


class _Shuffles:
    """Scores models on one table, with some of its columns shuffled."""

    def __init__(
        self, models: Sequence[Scorable], table: pa.Table, weight: str | None, clock: Callable[[], float]
    ) -> None:
        started = clock()
        self._models, self._table, self._weight, self._clock = models, table, weight, clock
        self._shuffled = table.take(np.random.default_rng(0).permutation(table.num_rows))
        scored = [score_table(each, table, weight) for each in models]
        self.metric = scored[0].task.default_metric
        if metric_value(scored[0], self.metric) is None:
            self.metric = scored[0].task.loss_metric  # The examples may all be of one class.
        self._unshuffled = np.array([metric_value(each, self.metric) for each in scored], float)
        self._seconds_a_group = clock() - started

    def of_features(self, names: Sequence[str], deadline: float, in_groups: bool) -> dict[str, list[float]]:
        """Each model's drop, for the features that were reached in time."""
        found: dict[str, list[float]] = {}
        waiting: list[tuple[float, Group]] = [(0, names)]
        while waiting:
            _, group = heapq.heappop(waiting)
            size = math.ceil(len(group) / _GROUPS) if in_groups and len(group) > 2 * _GROUPS else 1
            parts = [group[start : start + size] for start in range(0, len(group), size)]
            for part, drops in zip(parts, self._drops(parts, deadline), strict=False):
                if len(part) > 1:
                    heapq.heappush(waiting, (-np.nan_to_num(drops).max(), part))
                elif np.isfinite(drops).all():
                    found[part[0]] = drops.tolist()
        return found

    def _drops(self, groups: Sequence[Group], deadline: float) -> Iterator[np.ndarray]:
        """Many groups go in one call, since a call has a price of its own."""
        rows, sign = self._table.num_rows, 1 if direction_of(self.metric) == "min" else -1
        cells = rows * sum(math.prod(each.shape) for each in self._models[0].spec.inputs)
        while groups:
            started = self._clock()
            affordable = (deadline - started) / max(self._seconds_a_group, 1e-9)
            count = int(
                min(len(groups), max(min(_CELLS_A_CALL // cells, _MOST_BYTES // self._table.nbytes), 1), affordable)
            )
            if count < 1:
                return
            table = pa.concat_tables(map(self._with_shuffled, groups[:count])).combine_chunks()
            scored = [score_table(each, table, self._weight) for each in self._models]
            for places in np.arange(count * rows).reshape(count, rows):
                values = np.array([metric_value(each.take(places), self.metric) for each in scored], float)
                yield sign * (values - self._unshuffled) + 0.0
            groups, self._seconds_a_group = groups[count:], (self._clock() - started) / count

    def _with_shuffled(self, group: Group) -> pa.Table:
        names, columns = self._table.column_names, self._table.columns
        for name in group:
            columns[names.index(name)] = self._shuffled[name]
        return pa.Table.from_arrays(columns, schema=self._table.schema)
