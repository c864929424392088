"""A run as its stages see it: the stored plan, and what the stages before have produced. And how to find one."""

import datetime as dt
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

from mlcore.config import Pipeline
from mlcore.config.execution import STAGE_ORDER
from mlcore.errors import ConfigError, MlcoreError
from mlcore.records.base import Record
from mlcore.records.registry import Answer
from mlcore.records.run import Failure, RunResult, StageRecord, Withheld
from mlcore.runs.plan import Plan
from mlcore.runs.usercode import UserCode
from mlcore.storage import Location, locate
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import Output, R
from mlcore.storage.workspace import Workspace

REQUEST_FILE = "request.json"


@dataclass(frozen=True)
class BaseRun(ABC):
    """Work that a launcher can start. The process that does it learns all from `folder`, and leaves its error there."""

    folder: Location

    @property
    @abstractmethod
    def config(self) -> Pipeline: ...

    @property
    @abstractmethod
    def date(self) -> dt.date: ...

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.folder.parent.parent.parent)

    def failure(self) -> Failure | None:
        return Failure.read_if_present(self.folder / "failure.json")

    def record_failure(self, error: MlcoreError, stage: str) -> None:
        Failure.of(error, stage).write(self.folder / "failure.json")

    def forget_failure(self) -> None:
        """So that a process which dies before its stage begins is not blamed for an earlier try's error."""
        (self.folder / "failure.json").delete()


@dataclass(frozen=True)
class Run(BaseRun):
    """`runs/<run id>/<plan number>/` holds plan.json, stages/<stage>.json, report.html, and either result.json or
    failure.json."""

    plan: Plan

    @classmethod
    def open(cls, url: str) -> Self:
        folder = locate(url)
        plan = Plan.read_if_present(folder / "plan.json")
        if plan is None:
            raise MlcoreError(f"There is no plan in {url}. Run the plan stage again.")
        return cls(folder, plan)

    @property
    def config(self) -> Pipeline:
        return self.plan.config

    @property
    def date(self) -> dt.date:
        return self.plan.date

    @property
    def report(self) -> Location:
        return self.folder / "report.html"

    def stage(self, name: str) -> StageRecord | None:
        return StageRecord.read_if_present(self.folder / f"stages/{name}.json")

    def stages(self) -> dict[str, StageRecord]:
        """Those that have ended, in order."""
        return {name: record for name in ("plan", *STAGE_ORDER) if (record := self.stage(name))}

    def record_stage(self, name: str, record: StageRecord) -> None:
        record.write(self.folder / f"stages/{name}.json")

    def find(self, stage: str, record: type[R]) -> Output[R] | None:
        done = self.stage(stage)
        return self.workspace.outputs(stage, record).find(done.key) if done else None

    def output(self, stage: str, record: type[R]) -> Output[R]:
        """What an earlier stage of this run produced."""
        found = self.find(stage, record)
        if found is None:
            raise MlcoreError(f"The {stage} stage has no output for {self.folder}. Run that stage again.")
        return found

    def result(self) -> RunResult | None:
        return RunResult.read_if_present(self.folder / "result.json")

    def withhold(self, reason: str) -> None:
        Withheld(reason=reason).write(self.folder / "withheld.json")

    def release(self) -> None:
        (self.folder / "withheld.json").delete()

    def record_answer(self, answer: Answer) -> None:
        answer.write(self.folder / "answer.json")

    def answer(self) -> Answer | None:
        return Answer.read_if_present(self.folder / "answer.json")

    def withheld(self) -> Withheld | None:
        return Withheld.read_if_present(self.folder / "withheld.json")


@dataclass(frozen=True)
class DraftRun(Run):
    """A run that is not stored, for commands that only look. What its stages make is cached like any other output."""

    done: dict[str, StageRecord] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan) -> Self:
        return cls(Workspace.of(plan.config).runs / plan.run_id / "draft", plan)

    def stage(self, name: str) -> StageRecord | None:
        return self.done.get(name)

    def record_stage(self, name: str, record: StageRecord) -> None:
        self.done[name] = record


def run_folder(workspace: Workspace, run_id: str) -> Location:
    """The folder of a run's plans. An id is any text, so one that is unfit for a path is rewritten."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", run_id)[:100]
    return workspace.runs / (name if name and name == run_id else f"{name}-{fingerprint(run_id)[:8]}")


def plans_in(folder: Location) -> list[Location]:
    """The folders of the plans at any depth inside, newest first."""
    plans = [entry for entry in folder.files() if re.search(r"/\d+/plan\.json$", entry.url)]
    plans.sort(key=lambda entry: (entry.modified, entry.url), reverse=True)
    return [locate(entry.url).parent for entry in plans]


def latest_run(config: Pipeline, date: dt.date | None = None, run_id: str | None = None, done: str = "plan") -> Run:
    """The newest stored plan that has done a stage, of one date or one run if those are given."""
    workspace = Workspace.of(config)
    folder = run_folder(workspace, run_id) if run_id else workspace.runs
    for stored in plans_in(folder):
        run = Run.open(stored.url)
        if date in (None, run.plan.date) and (done == "plan" or run.stage(done)):
            return run
    which = (f" with the id {run_id!r}" if run_id else "") + (f" for {date}" if date else "")
    cure = "`mlcore transform` starts one." if done == "plan" else f"It has to be one in which {done} has ended."
    raise ConfigError(f"{config.name} has no stored run{which} in {workspace.home}. {cure}")


class StepRequest(Record):
    config: Pipeline
    date: dt.date
    created: dt.datetime
    code: dict[str, UserCode]
    is_backfill: bool = False


@dataclass(frozen=True)
class StandaloneRun(BaseRun):
    """One step that needs only settings and a date, such as the monitor. It has no plan and no stages."""

    request: StepRequest

    @property
    def config(self) -> Pipeline:
        return self.request.config

    @property
    def date(self) -> dt.date:
        return self.request.date


@contextmanager
def standalone_run(
    run_id: str,
    config: Pipeline,
    date: dt.date,
    code: Mapping[str, UserCode] | None = None,
    *,
    is_backfill: bool = False,
) -> Iterator[StandaloneRun]:
    """Stored for the length of the block, so that a launcher can start it and retention spares what it uses."""
    request = StepRequest(
        config=config, date=date, created=dt.datetime.now(dt.UTC), code=dict(code or {}), is_backfill=is_backfill
    )
    run = StandaloneRun(run_folder(Workspace.of(config), run_id) / "request", request)
    request.write(run.folder / REQUEST_FILE)
    try:
        yield run
    finally:
        # A job that is still running is left for the retry to follow.
        if not (run.folder / "launches").children():
            run.folder.parent.delete()
