"""Rows in the files that a path names."""

import os
from dataclasses import dataclass, field

from mlcore.config import Pipeline
from mlcore.data.readers.digests import digested
from mlcore.data.readers.paths import SUCCESS_MARKER, Finder, on_day
from mlcore.data.sources.source import Day, Source
from mlcore.errors import ConfigError
from mlcore.records.data import Role, SourceFile
from mlcore.storage import Entry
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.workspace import Workspace


@dataclass
class FileSource(Source):
    _finder: Finder = field(default_factory=Finder)
    _day_of: dict[str, Day] = field(default_factory=dict)

    @classmethod
    def reads(cls, config: Pipeline, role: Role) -> bool:
        return role in config.data.paths

    def has_arrived(self, day: Day) -> bool:
        return bool(self._complete(day))

    def files(self, day: Day) -> list[SourceFile]:
        entries = self._complete(day)
        for entry in entries:
            if self._day_of.setdefault(entry.url, day) != day:
                raise ConfigError(
                    f"{self._setting} gives {entry.url} to both {self._day_of[entry.url]} and {day}. Make the date "
                    "name one day, or use `*` in its place and set `data.time_column`."
                )
        return digested(entries, Workspace.of(self.config).home / f"digests/{fingerprint(self._pattern, day)}.json")

    def absence(self, day: Day) -> str:
        where = on_day(self._pattern, day)
        if self._matches(day):
            cure = "Wait for it, or switch `data.success_marker` off."
            return f"is not complete: {where} has no {SUCCESS_MARKER} file. {cure}"
        other_day = ", or run for a day that has arrived" if day else ""
        return f"is missing: no file with content matches {where}. Check `{self._setting}`{other_day}."

    @property
    def _pattern(self) -> str:
        return self.config.data.paths[self.role]

    @property
    def _setting(self) -> str:
        return "data.path" if self.role == "data" else f"data.{self.role}_path"

    def _complete(self, day: Day) -> list[Entry]:
        entries = self._matches(day)
        awaits_marker = self.config.data.success_marker and (self.role == "data" or day is not None)
        return [] if awaits_marker and not self._finder.marked(self._pattern, day, entries) else entries

    def _matches(self, day: Day) -> list[Entry]:
        store = f"{Workspace.of(self.config).home}/"
        # `data.path` may match the files of ready-made splits too, and must not train on them.
        held_out = {
            os.path.realpath(entry.url)
            for role, pattern in self.config.data.paths.items()
            if self.role == "data" and role != "data"
            for each in ([day] if day else FileSource(self.config, self.span, role).days)
            for entry in self._finder.files(pattern, each)
        }
        entries = self._finder.files(self._pattern, day)
        entries = [entry for entry in entries if not entry.url.startswith(store)]
        return [entry for entry in entries if os.path.realpath(entry.url) not in held_out] if held_out else entries
