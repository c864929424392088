"""A log of events as a source. The source that suits its settings does the work, as if the log were the data."""

import datetime as dt
from dataclasses import dataclass, field

from mlcore.config import Pipeline
from mlcore.data.events.needs import DAY, errors_of, in_words_of, log_of, settings_of, window_of
from mlcore.data.sources.source import Day, Source
from mlcore.records.data import Role, SourceFile

_LOOK_BACK_DAYS = 31


@dataclass
class LogSource(Source):
    inner: Source = field(kw_only=True)

    @classmethod
    def reads(cls, config: Pipeline, role: Role) -> bool:
        return log_of(role) is not None

    @property
    def takes_snapshots(self) -> bool:  # type: ignore[override]
        return self.inner.takes_snapshots

    def has_arrived(self, day: Day) -> bool:
        with errors_of(self._name):
            return self.inner.has_arrived(day)

    def files(self, day: Day) -> list[SourceFile]:
        with errors_of(self._name):
            return self.inner.files(day)

    def refresh(self, day: Day, *, always: bool = False) -> None:
        with errors_of(self._name):
            self.inner.refresh(day, always=always)

    def absence(self, day: Day) -> str:
        return f"of the log {self._name!r} {in_words_of(self._name, self.inner.absence(day))}"

    @property
    def days(self) -> list[Day]:
        """If the first is absent, also the last earlier one with files, which tells a gap from the log's start."""
        days = self.inner.days
        if days[0] is None or self.files(days[0]):
            return days
        earlier = (days[0] - count * DAY for count in range(1, _LOOK_BACK_DAYS + 1))
        return [*filter(None, [next(filter(self.files, earlier), None)]), *days]

    @property
    def needed(self) -> list[Day]:
        last = self.inner.days[-1]
        return [] if isinstance(last, dt.date) and settings_of(self.config, self._name).may_be_empty(last) else [last]

    @property
    def days_to_watch(self) -> list[dt.date]:
        return window_of(self.inner.config, self.date).days

    @property
    def _name(self) -> str:
        return str(log_of(self.role))
