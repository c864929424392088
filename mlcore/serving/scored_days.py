"""How the scoring of each day ended. Imports nothing heavy, so that Airflow and its pages can read it."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from mlcore.data.ingest.profiles import Profile
from mlcore.records.base import Record
from mlcore.storage import Location
from mlcore.storage.workspace import Workspace


class DayInputs(Record):
    """Of a day that passed validation or was accepted, by which the days after it are judged."""

    reading: str
    """A fingerprint of the settings that give the profile its meaning."""
    profile: Profile
    accepted: bool


class ScoredDay(Record):
    json_indent = None

    date: dt.date
    time: dt.datetime
    status: Literal["done", "stopped"]
    reason: str = ""
    """Why it stopped. Any scores that the day had before are still in the output."""
    version: int | None = None
    rows: int = 0
    output: str = ""
    inputs: DayInputs | None = None


@dataclass(frozen=True)
class ScoredDays:
    """The records lie beside the day's kept scores, and retention removes them together."""

    workspace: Workspace

    def on(self, day: dt.date) -> ScoredDay | None:
        return ScoredDay.read_if_present(self.folder(day) / "result.json")

    def newest_first(self, before: dt.date = dt.date.max) -> Iterator[ScoredDay]:
        days = (dt.date.fromisoformat(name) for name in self.workspace.scores.children()[::-1] if name[0].isdecimal())
        return filter(None, (self.on(day) for day in days if day < before))

    def store(self, scored: ScoredDay) -> None:
        scored.write(self.folder(scored.date) / "result.json")

    def checked_rows(self, day: dt.date) -> Location:
        """Holds the `Partition` that was last validated for scoring, which is what `mlcore accept` accepts."""
        return self.folder(day) / "rows.json"

    def folder(self, day: dt.date) -> Location:
        return self.workspace.scores / day.isoformat()
