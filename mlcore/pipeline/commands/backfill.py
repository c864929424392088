"""Runs a range of days, several at a time if asked, with the results that they have one after another.

A day's baseline, base model and promotion depend on the day before, so each day is planned, judged and published in
its turn. Meanwhile other processes work ahead on throw-away plans. What they make is stored under its fingerprint, so
the real plan adopts it only if it has the same inputs, and otherwise makes its own.
"""

import datetime as dt
import itertools
import os
import sys
import uuid
from collections.abc import Callable, Collection, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from mlcore.config import Pipeline
from mlcore.data.sources.connections import connection_variables
from mlcore.data.sources.partitions import refresh_window
from mlcore.errors import ConfigError, MlcoreError
from mlcore.pipeline.stages.decide import may_skip
from mlcore.pipeline.stages.plan import draft_plan, plan, resolve_date
from mlcore.pipeline.stages.runner import run_monitor, run_night, run_stage
from mlcore.pipeline.stages.table import stages_before, stored_key
from mlcore.pipeline.stages.train import starts_warm_by_default
from mlcore.processes import Interpreter
from mlcore.records.run import Failure, RunResult, StageRecord
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.workspace import Workspace

_POLL_SECONDS = 0.02


class Workers:
    """At most `count` interpreters, started when they are needed. One that dies fails its own call and no other.

    `variables` are added to their environment.
    """

    def __init__(self, count: int, variables: Mapping[str, str]) -> None:
        self.count = count
        # OpenMP's idle threads would otherwise spin on the cores that the other workers need.
        self._variables = {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "passive"), **variables}
        self._idle: list[Interpreter] = []
        self.running: dict[Any, Interpreter] = {}

    def start(self, key: Hashable, label: str, function: Callable[..., object], *arguments: object) -> None:
        """`label` starts each line that the call logs."""
        worker = self.running[key] = self._idle.pop() if self._idle else Interpreter(self._variables)
        worker.call(lambda line: print(f"[{label}] {line}", file=sys.stderr), function, *arguments)

    def next_answer(self) -> tuple[Any, Any]:
        """The key of a call that has ended, and what it returned, or its `Failure`."""
        key = next(key for key in itertools.cycle(self.running) if self.running[key].is_done(_POLL_SECONDS))
        try:
            answer = self.running[key].result("Its process")
        except MlcoreError as error:
            self.running.pop(key).close()
            cure = "Run the day again, perhaps with fewer --jobs."
            return key, Failure.of(MlcoreError(f"{error} {cure}") if error.retryable else error)
        self._idle.append(self.running.pop(key))
        return key, answer

    def stop_running(self) -> None:
        while self.running:
            self.running.popitem()[1].close()

    def close(self) -> None:
        self.stop_running()
        while self._idle:
            self._idle.pop().close()


@contextmanager
def workers_for(jobs: int, variables: Mapping[str, str]) -> Iterator[Workers | None]:
    """None for one job, which this process does itself."""
    with closing(Workers(jobs, variables)) as workers:
        yield workers if jobs > 1 else None


@dataclass(frozen=True)
class Night:
    day: dt.date
    outcome: RunResult | Failure | None
    """None for a day that is only monitored."""
    stages: dict[str, StageRecord] = field(default_factory=dict)


@dataclass(frozen=True)
class _DaySteps:
    """The steps of a day, each of which any worker can take."""

    config: Pipeline
    promote: bool
    monitored_only: Collection[dt.date]
    name: str = field(default_factory=lambda: f"ahead-{uuid.uuid4().hex[:12]}")

    def folder(self, day: dt.date) -> Location:
        return Workspace.of(self.config).runs / f"{self.name}/day-{day}"

    @property
    def stages_ahead(self) -> list[str]:
        """Those that need not know how the day before ends."""
        if self.promote and may_skip(self.config):
            return ["validate"]
        return stages_before(self.config, "train" if self.config.train.warm_start else "evaluate")

    def prepare(self, day: dt.date, after: str | None) -> str | None:
        """The stages that depend on the same stages of earlier days: their verdicts, analysis and search.

        Returns the key of the day's transform, which is the next day's `after`.
        """
        with suppress(MlcoreError):  # The day's own run will meet it again.
            drafted = draft_plan(self.config, day, promote=self.promote, after=after)
            drafted.write(self.folder(day) / "plan.json")
            last = [name for name in self.stages_ahead if name in stages_before(self.config, "train")][-1]
            run_stage(run := Run(self.folder(day), drafted), last)
            return done.key if (done := run.stage("transform")) else None
        return after

    def train(self, day: dt.date) -> None:
        with suppress(MlcoreError):
            run = Run.open(self.folder(day).url)
            if "train" in self.stages_ahead and not run.failure() and not starts_warm_by_default(run.plan):
                run_stage(run, self.stages_ahead[-1])

    def finish(self, day: dt.date) -> Night:
        if day in self.monitored_only:
            monitor_unplanned(self.config, day)
            return Night(day, None)
        run, is_prepared = None, (self.folder(day) / "plan.json").exists()
        try:
            run = plan(self.config, day, promote=self.promote, refresh=not is_prepared)
            if is_prepared:
                _adopt(run, Run.open(self.folder(day).url), self.stages_ahead)
            outcome: RunResult | Failure = run_night(run)
        except MlcoreError as error:
            outcome = Failure.of(error)
        return Night(day, outcome, run.stages() if run else {})


def days_between(config: Pipeline, first: dt.date | str, last: dt.date | str) -> list[dt.date]:
    start, end = resolve_date(config, first), resolve_date(config, last)
    if start > end:
        raise ConfigError(f"The range starts on {start}, after its end on {end}. Swap the two dates.")
    return [start + dt.timedelta(days=offset) for offset in range((end - start).days + 1)]


def run_backfill(
    config: Pipeline, days: Sequence[dt.date], promote: bool, jobs: int = 1
) -> Generator[Night, None, None]:
    with workers_for(jobs, connection_variables(config)) as workers:
        yield from run_days(config, days, promote, workers)


def run_days(
    config: Pipeline,
    days: Sequence[dt.date],
    promote: bool,
    workers: Workers | None = None,
    monitored_only: Collection[dt.date] = (),
) -> Generator[Night, None, None]:
    """In order, and on past a day that fails. A wrong setting would fail them all, so it stops the lot."""
    steps = _DaySteps(config, promote, monitored_only)
    with closing(_in_parallel(steps, days, workers) if workers else (steps.finish(day) for day in days)) as nights:
        for night in nights:
            if isinstance(night.outcome, Failure) and isinstance(error := night.outcome.as_error(), ConfigError):
                raise error
            yield night


def monitor_unplanned(config: Pipeline, day: dt.date) -> None:
    """For a day without a plan, which is what would have run a query for its rows."""
    refresh_window(config, day)
    run_monitor(config, day)


def _in_parallel(steps: _DaySteps, days: Sequence[dt.date], workers: Workers) -> Generator[Night, None, None]:
    transform: str | None = None
    waiting, done = list(days), {(name, day) for day in steps.monitored_only for name in ("prepare", "train")}

    def next_step() -> tuple[str, dt.date] | None:
        ahead = [day for day in waiting if day not in steps.monitored_only][: 2 * workers.count]
        # The two kinds that go one at a time come first.
        ready = [
            *[("finish", waiting[0])] * (("train", waiting[0]) in done),
            *[("prepare", day) for day in ahead if ("prepare", day) not in done][:1],
            *[("train", day) for day in ahead if ("prepare", day) in done],
        ]
        return next((step for step in ready if step not in done and step not in workers.running), None)

    try:
        while waiting:
            while len(workers.running) < workers.count and (step := next_step()):
                name, day = step
                workers.start(step, str(day), getattr(steps, name), day, *[transform] * (name == "prepare"))
            step, answer = workers.next_answer()
            done.add(step)
            if step[0] == "prepare" and isinstance(answer, str):
                transform = answer
            if step[0] == "finish":
                day = waiting.pop(0)
                steps.folder(day).delete()
                yield Night(day, answer) if isinstance(answer, Failure) else answer
    finally:
        workers.stop_running()
        steps.folder(days[0]).parent.delete()


def _adopt(run: Run, ahead: Run, names: Sequence[str]) -> None:
    """Record the stages that were done ahead as the run's own, with the time that they took."""
    for name in names:
        done = ahead.stage(name)
        if done is None or stored_key(run, name) != done.key:
            return
        run.record_stage(name, done)
