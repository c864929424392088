"""What the log adds up to, and the rules that depend on nothing else."""

import datetime as dt
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from mlcore.errors import ConfigError
from mlcore.records.registry import LogEntry, Status, Version

_REVISIONS = 1000


@dataclass(frozen=True)
class Rollback:
    """A rollback that stands, with what had been withdrawn before it."""

    entry: LogEntry
    withdrawn: set[int]
    withdrawn_models: dict[str, int]
    replaced: int
    """The version that was live until then."""


@dataclass(frozen=True)
class Trial:
    """A version that `mlcore serve` runs beside the live one."""

    version: int
    traffic: float
    """The share of the keys that it answers. With 0 it is a shadow: it scores every request and answers none."""
    entry: LogEntry
    position: int
    """Of that entry in the log, from 1, which tells this trial's traffic from any other's."""

    def __str__(self) -> str:
        role = f"answers {self.traffic * 100:g}% of the online traffic" if self.traffic else "shadows the live version"
        return f"Version {self.version} {role}"


@dataclass
class State:
    history: list[LogEntry] = field(default_factory=list)
    versions: dict[int, Version] = field(default_factory=dict)
    """Every version ever recorded, with its newest verdict."""
    was_live: set[int] = field(default_factory=set)
    by_recency: list[int] = field(default_factory=list)
    """The same versions, the last to go live first."""
    withdrawn: set[int] = field(default_factory=set)
    removed: set[int] = field(default_factory=set)
    withdrawn_models: dict[str, int] = field(default_factory=dict)
    """By identity, the version under which a rollback took each away."""
    rollbacks: list[Rollback] = field(default_factory=list)
    pin: LogEntry | None = None
    """The entry that pinned whichever version is live."""
    trial: Trial | None = None
    last_change: int = 0
    """The position in the log, from 1, of the last entry that changed what is served."""

    @classmethod
    def of(cls, entries: Iterable[LogEntry]) -> "State":
        state = cls()
        for entry in entries:
            state.add(entry)
        return state

    def add(self, entry: LogEntry) -> None:
        live = self.live
        self.history.append(entry)
        if entry.recorded:
            self.versions[entry.recorded.number] = entry.recorded
            self.removed.discard(entry.recorded.number)
        if entry.live is not None:
            self.was_live.add(entry.live)
            self.by_recency = [entry.live, *(number for number in self.by_recency if number != entry.live)]
        if entry.withdrawn:
            self.rollbacks.append(Rollback(entry, set(self.withdrawn), dict(self.withdrawn_models), live or 0))
            self.withdrawn.update(entry.withdrawn)
        if entry.restored:
            before = self.rollbacks.pop()
            self.withdrawn, self.withdrawn_models = before.withdrawn, before.withdrawn_models
        if entry.pinned is not None:
            self.pin = entry if entry.pinned else None
        if entry.live or entry.withdrawn or entry.restored:
            self.last_change = len(self.history)
        self.removed.update(entry.removed)
        self._withdraw_copies(entry)
        if entry.tried:
            self.trial = Trial(entry.tried, entry.traffic, entry, len(self.history))
        elif self.trial and (entry.ends_trial or self.live != live or self.status(self.trial.version) != "passed"):
            self.trial = None

    def _withdraw_copies(self, entry: LogEntry) -> None:
        """A rollback is about a model, so it holds for each version of it that has not been live, now or later."""
        affected = [entry.recorded] if entry.recorded else []
        if entry.withdrawn:
            self.withdrawn_models |= {name: each for each in entry.withdrawn for name in self.versions[each].identities}
            if live := self.live_version:
                # The alias of a refitted version is its held-out model, which the rollback did not choose to serve.
                for name in [live.identity] if live.held_out else live.identities:
                    self.withdrawn_models.pop(name, None)
        if entry.withdrawn or entry.restored:
            affected = list(self.versions.values())
        self.withdrawn |= {each.number for each in affected if self.withdrawn_as(each)} - self.was_live

    def withdrawn_as(self, version: Version) -> int | None:
        """The version under which a rollback took this model away."""
        return next(filter(None, map(self.withdrawn_models.get, version.identities)), None)

    @property
    def registry_id(self) -> str:
        """Tells this log from any other, wherever its store is moved."""
        return f"{self.history[0].time:%Y%m%d-%H%M%S-%f}"

    @property
    def served(self) -> list[int]:
        """What belongs in `serving/`, the live version first. None is higher, since TF Serving takes the highest."""
        live = self.live or 0
        return [number for number in self._usable() if number <= live]

    def _usable(self) -> Iterator[int]:
        return (number for number in self.by_recency if number not in self.withdrawn and number not in self.removed)

    @property
    def live(self) -> int | None:
        return next(self._usable(), None)

    @property
    def live_version(self) -> Version | None:
        return self.versions.get(self.live or 0)

    @property
    def last_change_entry(self) -> LogEntry | None:
        return self.history[self.last_change - 1] if self.last_change else None

    @property
    def fallback(self) -> int | None:
        """What a rollback would make live: the version that was served before the live one."""
        return next(islice(self._usable(), 1, None), None)

    def status(self, number: int) -> Status:
        if number in self.withdrawn:
            return "withdrawn"
        if number == self.live:
            return "live"
        return "passed" if self.versions[number].passed else "rejected"

    def is_pinned(self, number: int) -> bool:
        return self.pin is not None and number == self.live

    @property
    def latest_live_date(self) -> dt.date | None:
        """The latest date of any version that has been live. A rollback does not move it back."""
        return self.versions[max(self.was_live)].date if self.was_live else None

    def may_go_live(self, date: dt.date) -> bool:
        """Whether no version dated after `date` has ever been live."""
        return self.latest_live_date is None or self.latest_live_date <= date

    def passing(self, until: dt.date) -> list[int]:
        """Versions dated no later than `until` that passed and were not withdrawn, newest first."""
        passed = {number for number, version in self.versions.items() if version.passed and version.date <= until}
        return sorted(passed - self.withdrawn, reverse=True)

    def newest_base(self, until: dt.date) -> int | None:
        """The passing version that a warm start would continue. One that was forced counts once it has been live."""
        trusted = (each for each in self.passing(until) if each in self.was_live or not self.versions[each].forced)
        return next(trusted, None)

    def baseline_for(self, date: dt.date, promote: bool) -> int | None:
        """The version that a run has to stand comparison with."""
        if promote and self.may_go_live(date):
            return self.live
        return next((number for number in self.passing(date) if number not in self.removed), None)

    def best_before(self, baseline: int, recent: int) -> int | None:
        """The version that the baseline did not clearly beat, while it is among the `recent` last live ones."""
        best = self.versions[baseline].best
        newest = sorted((number for number in self.was_live - self.withdrawn if number <= baseline), reverse=True)
        return best if best in newest[:recent] and best not in self.removed else None

    def version_of(self, date: dt.date, export_key: str) -> Version | None:
        same_day = (version for version in self.versions.values() if version.date == date)
        return next((version for version in same_day if version.outputs["export"] == export_key), None)

    def next_number(self, date: dt.date) -> int:
        first = (date.year * 10_000 + date.month * 100 + date.day) * _REVISIONS
        number = max((number for number, version in self.versions.items() if version.date == date), default=first) + 1
        if number == first + _REVISIONS:
            raise ConfigError(
                f"{date} has {_REVISIONS - 1} versions, the most that one date can have. "
                "Use another date, or another `name` or `root`."
            )
        return number

    def ancestors(self, number: int) -> list[int]:
        """The versions that this one continued, nearest first."""
        found = []
        while (base := self.versions[number].base_model) is not None:
            found.append(number := base)
        return found
