"""The profile of each served day's inputs, which the morning job and the monitor both keep and compare with.

Where labels come late, the days that runs have judged are weeks old, and know nothing of an accepted change.
"""

import datetime as dt
from dataclasses import dataclass

from mlcore.config import Pipeline
from mlcore.data.columns.declared import Column, columns_of
from mlcore.data.events.needs import definition_of
from mlcore.data.ingest.profiles import Profile
from mlcore.records.base import Record
from mlcore.storage import Location
from mlcore.storage.workspace import Workspace


class _DayInputs(Record):
    json_indent = None

    definition: str
    """Of the columns that are built from events."""
    columns: list[Column]
    profile: Profile


@dataclass(frozen=True)
class DayProfiles:
    config: Pipeline
    """The settings by which the rows are read."""

    @property
    def columns(self) -> list[Column]:
        """A forecast reads its label too."""
        return [each for each in columns_of(self.config) if each.role == "feature" or self.config.has_windows]

    def days(self) -> set[dt.date]:
        return {dt.date.fromisoformat(name[:10]) for name in self._folder.children() if name.endswith(".json")}

    def keep(self, day: dt.date, profile: Profile) -> None:
        inputs = _DayInputs(
            definition=definition_of(self.config), columns=self.columns, profile=self.inputs_in(profile)
        )
        inputs.write(self._folder / f"{day}.json")

    def on(self, day: dt.date) -> Profile | None:
        """Without the columns that mean something else under these settings."""
        stored = _DayInputs.read_if_present(self._folder / f"{day}.json")
        is_comparable = stored and stored.definition == definition_of(self.config)
        return self.inputs_in(stored.profile, stored.columns) if stored and is_comparable else None

    def inputs_in(self, profile: Profile, read_as: list[Column] | None = None) -> Profile:
        names = {each.name for each in self.columns if read_as is None or each in read_as}
        kept = {name: each for name, each in profile.columns.items() if name in names}
        return profile.model_copy(update={"columns": kept, "correlations": {}})

    @property
    def _folder(self) -> Location:
        return Workspace.of(self.config).home / "monitor/inputs"
