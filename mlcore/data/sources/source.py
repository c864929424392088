"""What mlcore asks of a place that rows come from. A source's module is imported in Airflow, so it stays light."""

import datetime as dt
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from mlcore.config import Pipeline
from mlcore.data.events.needs import Span
from mlcore.records.data import Role, SourceFile

Day = dt.date | None
"""None stands for all the rows of a source that is not divided into days."""


@dataclass
class Source(ABC):
    """The rows of one role, on some days."""

    config: Pipeline
    span: Span
    role: Role = "data"
    looking: bool = False
    """For a command that only looks. Nothing that it reads may change what a run gets."""
    takes_snapshots: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def reads(cls, config: Pipeline, role: Role) -> bool:
        """Whether the settings name a source of this kind."""

    @abstractmethod
    def has_arrived(self, day: Day) -> bool:
        """Whether the day's rows are there. This reads as little as it can, and writes nothing."""

    @abstractmethod
    def files(self, day: Day) -> list[SourceFile]:
        """The files that hold the day's rows, or none. Their digests are the day's version."""

    @abstractmethod
    def absence(self, day: Day) -> str:
        """Why a day has not arrived, and the cure, as the rest of a sentence that begins with the day."""

    def refresh(self, day: Day, *, always: bool = False) -> None:  # noqa: B027
        """Bring `files` up to date, where they are a copy. A day that is long past is spared, unless `always`."""

    @property
    def days(self) -> list[Day]:
        """Oldest first."""
        return [*self.span.days] if self.config.data.has_dates(self.role) else [None]
