"""How the stages of a run ended."""

import datetime as dt
from typing import Literal, Self

from mlcore import errors
from mlcore.records.base import File, Record


class StageRecord(Record):
    key: str
    seconds: float
    cached: bool


class Failure(Record):
    """An error on its way to another process. It goes through a file, since an exit status or a Beam runner would
    keep too little of it."""

    stage: str
    error: str
    """The name of the error's class."""
    message: str
    retryable: bool
    exit_status: int
    day_to_accept: dt.date | None = None

    @classmethod
    def of(cls, error: errors.MlcoreError, stage: str = "") -> Self:
        kind = next(base.__name__ for base in type(error).__mro__ if base.__module__ == errors.__name__)
        return cls(
            stage=stage,
            error=kind,
            message=str(error),
            retryable=error.retryable,
            exit_status=error.exit_status,
            day_to_accept=getattr(error, "day_to_accept", None),
        )

    @property
    def last_line(self) -> str:
        """It is written to stand by itself, since that is the line that Airflow shows of a failed task."""
        return self.message.strip().rpartition("\n")[2]

    def as_error(self) -> errors.MlcoreError:
        # The other process may run a newer mlcore, with a class that is not known here.
        error: errors.MlcoreError = getattr(errors, self.error, errors.MlcoreError)(self.message)
        error.retryable, error.exit_status = self.retryable, self.exit_status
        return error

    @classmethod
    def raise_if_stored(cls, file: File) -> None:
        if failure := cls.read_if_present(file):
            raise failure.as_error()


class Withheld(Record):
    """A person refused the model, or nobody answered: publish records it and does not serve it."""

    reason: str


class RunResult(Record):
    """What `mlcore.run` returns and `mlcore run --json` prints."""

    date: dt.date
    status: Literal["live", "passed", "rejected", "withdrawn", "skipped"]
    reason: str
    version: int
    went_live: bool
    announced: int | None = None
    """The version whose promotion this run reports: its own, or one whose run was killed before it could."""
    baseline: int | None
    base_model: int | None
    steps: int = 0
    """How many the training took."""
    trained_through: dt.date | None = None
    """The last day that the served model has trained on. None if rows have no days."""
    partitions: list[dt.date]
    left_out: list[dt.date]
    rows: dict[str, int]
    metrics: dict[str, float | None]
    evaluation: str
    """The key of the evaluation that decided, which is a later one if publish judged the model again."""
    stages: dict[str, StageRecord]
    model_path: str
    report_path: str
