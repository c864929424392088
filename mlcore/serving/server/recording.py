"""Keeps the answers in the store, in batches, and counts a trial's traffic. A request only adds to a queue."""

import datetime as dt
import logging
import uuid
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mlcore.config import Pipeline
from mlcore.data.columns.timestamp.clock import local_days
from mlcore.errors import StorageError
from mlcore.records.monitoring import Traffic, TrialTraffic
from mlcore.registry.state import Trial
from mlcore.serving.score_log import ScoreLog, Scores
from mlcore.serving.server import metrics
from mlcore.serving.server.model import Answer
from mlcore.serving.server.rows import Rows
from mlcore.storage import Location
from mlcore.storage.workspace import Workspace
from mlcore.tasks import task_of

log = logging.getLogger(__name__)
T = TypeVar("T")

_MOST_BYTES = 256 << 20
"""Of answers that wait for a store that is down."""
_NEAR = np.timedelta64(31, "D")


@dataclass(frozen=True)
class Scored:
    answer: Answer
    keys: Rows
    trial: Trial | None = None
    is_shadow: bool = False


class Recorder:
    """`pack` and `write` each run in a thread of their own, so answers stay small while a write hangs."""

    def __init__(self, config: Pipeline) -> None:
        self._log, self._schedule = ScoreLog(Workspace.of(config)), config.schedule
        self.scored = deque[Scored]()
        self.failed = deque[tuple[Trial, int]]()
        """How many rows a version on trial could not score."""
        self.problem: str | None = None
        self._packed = deque[tuple[tuple[dt.date, object], pa.Table]]()
        self._files: dict[Location, pa.Table] = {}
        self._counts: dict[Location, TrialTraffic] = {}
        self._written: dict[Location, TrialTraffic] = {}
        self._counts_name = f"{uuid.uuid4()}.json"

    def pack(self) -> None:
        groups: dict[object, list[Scored]] = defaultdict(list)
        for each in _drained(self.scored):
            groups[each.answer.version, each.trial and each.trial.position, each.is_shadow, *each.keys].append(each)
        for kind, group in groups.items():
            self._pack(kind, group)
        for trial, rows in _drained(self.failed):
            self._count(trial, trial.version, Traffic(failed=rows))
            metrics.ROWS.labels(trial.version, "failed").inc(rows)

    def write(self) -> None:
        """A file keeps its name from try to try, so each answer is stored once."""
        counted = self._counts.copy()
        try:
            self._write_files()
            parts = defaultdict(list)
            for kind, table in _drained(self._packed):
                parts[kind].append(table)
            self._files = {self._log.new_online_file(day): pa.concat_tables(each) for (day, _), each in parts.items()}
            self._write_files()
            for file, counts in counted.items():
                if self._written.get(file) is not counts:
                    counts.write(file)
                    self._written[file] = counts
            self.problem = None
        except StorageError as error:
            log.warning("serve: The answers wait in memory. %s", error)
            self.problem = f"The answers cannot be logged. {error}"

    def _write_files(self) -> None:
        for file in list(self._files):
            with file.replaced() as path:
                pq.write_table(self._files[file].combine_chunks(), path)
            del self._files[file]

    def _pack(self, kind: object, group: list[Scored]) -> None:
        first, answers = group[0], [each.answer for each in group]
        outputs = {name: np.concatenate([each.outputs[name] for each in answers]) for name in first.answer.outputs}
        keys = {name: pa.array([key for each in group for key in each.keys[name]], pa.string()) for name in first.keys}
        scores = Scores(
            first.answer.version, keys, outputs, first.trial.position if first.trial else 0, first.is_shadow
        )
        metrics.ROWS.labels(scores.version, "shadow" if scores.is_shadow else "answered").inc(len(scores))
        self._keep(kind, scores, np.concatenate([each.moments for each in answers]))
        if first.trial:
            task, seconds = task_of(first.answer.label), sum(each.seconds for each in answers)
            total = float(np.nan_to_num(task.summary(outputs[task.main_output])).sum(dtype=float))
            self._count(
                first.trial, scores.version, Traffic(rows=len(scores), total=total, calls=len(group), seconds=seconds)
            )

    def _keep(self, kind: object, scores: Scores, moments: np.ndarray) -> None:
        if self.problem and sum(table.nbytes for _, table in self._packed.copy()) > _MOST_BYTES:
            metrics.UNLOGGED.inc(len(scores))
            return
        table = scores.as_table().append_column("time", pa.array(moments, pa.timestamp("us", "UTC")))
        # The monitor looks for a score on its row's own day. A wild date must not make a folder that never expires.
        days, today = local_days(moments, self._schedule.timezone).astype("datetime64[D]"), self._schedule.local_day()
        trained = np.datetime64(dt.datetime.strptime(str(scores.version)[:8], "%Y%m%d").date())
        days[(days < trained) | (days > np.datetime64(today) + _NEAR)] = today
        self._packed += [((day.item(), kind), table.filter(pa.array(days == day))) for day in np.unique(days)]

    def _count(self, trial: Trial, version: int, traffic: Traffic) -> None:
        file = self._log.trial_counts(trial) / self._counts_name
        before = self._counts[file].versions if file in self._counts else {}
        self._counts[file] = TrialTraffic(versions=before | {version: before.get(version, Traffic()) + traffic})


def _drained(queue: deque[T]) -> Iterator[T]:
    return (queue.popleft() for _ in range(len(queue)))
