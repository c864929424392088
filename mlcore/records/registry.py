"""What the registry knows about a version."""

import datetime as dt
from typing import Literal

from mlcore.records.base import Record
from mlcore.records.data import Role, SplitRule, TrainedRows, last_day_of

Status = Literal["live", "passed", "rejected", "withdrawn"]


class HeldOut(Record):
    """The model that the gate judged, where a refitted one is served."""

    model: str
    trained_rows: list[TrainedRows]


class Version(Record):
    """Every run reads all of these, so nothing here grows with the window."""

    number: int
    date: dt.date
    created: dt.datetime
    run: str
    """The folder of the plan that made it, relative to the pipeline's folder."""
    outputs: dict[str, str]
    """The key of each stage's output, and of the version's `sources`."""
    model: str
    """The SavedModel's folder, relative to the pipeline's folder."""
    identity: str
    """Equal for versions that are the same model."""
    aliases: list[str] = []
    """Its other identities."""
    passed: bool
    reason: str
    gate_skipped: bool = False
    forced: bool = False
    """Whether it passed only because the gate was skipped."""
    metric: str
    metrics: dict[str, float | None]
    baseline: int | None = None
    best: int | None = None
    """An earlier version that this one did not clearly beat. Its successor is compared with that one too."""
    base_model: int | None = None
    split: SplitRule
    trained_rows: list[TrainedRows]
    """Of the model that is served."""
    held_out: HeldOut | None = None

    @property
    def trained_through(self) -> dt.date | None:
        return last_day_of(self.trained_rows)

    @property
    def identities(self) -> list[str]:
        return [self.identity, *self.aliases]


class Answer(Record):
    """How a request for approval ended."""

    approved: bool
    by: str | None
    """None if nobody answered in time."""
    time: dt.datetime
    reason: str = ""


class LogEntry(Record):
    """One change to the registry. Its parts take effect together."""

    time: dt.datetime
    run: str | None = None
    """The folder of the plan that wrote it. None for a person's command or a clean-up."""
    planned: dt.datetime | None = None
    """When that plan was made. After a clean-up, another plan may get the same folder."""
    recorded: Version | None = None
    """A new version, or a new verdict on a known one."""
    live: int | None = None
    """The version that went live."""
    withdrawn: list[int] = []
    removed: list[int] = []
    """Versions whose files retention has given up."""
    restored: list[int] = []
    """What the newest rollback had withdrawn, if this entry undoes it."""
    pinned: bool | None = None
    tried: int | None = None
    """The version whose trial begins."""
    traffic: float = 0
    """The share of the requests that it answers. With none, it shadows the live version."""
    ends_trial: bool = False
    """Set by a rollback that finds a trial. Any change of the live version ends one too."""
    by: str | None = None
    """The person who asked for this change."""
    reason: str = ""
    answer: Answer | None = None
    """To the request to approve `recorded`."""


class Source(Record):
    """A partition's content, as it was when a model was built on it."""

    date: dt.date | None
    role: Role
    digest: str
    inherited: bool = False
    """Whether only a model that this one continued has read it."""


class Sources(Record):
    sources: list[Source]


class Judgement(Record):
    """What a run's model was last judged against."""

    evaluation: str
    baseline: int | None
    sources: list[Source]
    rereads: int = 0
    """How often the input files had changed."""


class Published(Record):
    """What the publish stage did."""

    version: int
    status: Status
    reason: str
    went_live: bool
    """Whether this run reports its version's promotion."""
    announced: int | None = None
    """The version whose promotion it reports: its own, or one whose run was killed before it could."""
    evaluation: str
    """The key of the evaluation that decided, which is a later one if the model was judged again."""
    model_path: str
