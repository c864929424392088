"""When a pipeline runs, and which day a run is for."""

import datetime as dt
import difflib
import re
import zoneinfo
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from mlcore.config.base import Section

_EVERY_DAY = re.compile(r"[0-5]?[0-9] ([01]?[0-9]|2[0-3]) \* \* \*")


class Schedule(Section):
    cron: str | None = "0 0 * * *"
    """When Airflow starts a run, at most once a day. `null` leaves only manual runs."""
    timezone: str = "UTC"
    """The zone of `cron`, and the one in which days begin."""
    lag_days: Annotated[int, Field(ge=0, le=36_600)] = 1
    """A run is for the day this many days back. Raise it where labels come late."""
    wait_hours: NonNegativeFloat = 6
    """How long an Airflow run waits for its day's files before it fails."""
    poll_minutes: PositiveFloat = 5
    """How often a waiting run looks for them."""
    retrain: Literal["always", "when_needed"] = "always"
    """With `when_needed`, a run trains only after decay, a change in data, settings or code, or `max_age_days`."""
    max_age_days: int = Field(default=7, ge=1, le=36_600)
    """With `when_needed`, the age at which the live model is retrained in any case."""

    @field_validator("cron")
    @classmethod
    def _at_most_daily(cls, cron: str | None) -> str | None:
        # Every stage reads these settings when it starts, and the usual case need not pay for the import.
        if cron is None or _EVERY_DAY.fullmatch(cron):
            return cron
        from croniter import CroniterError, croniter

        cure = "use five fields such as '30 2 * * *', or null for manual runs only"
        try:
            ticks = croniter(cron, dt.datetime(2000, 1, 1))
            ticks.get_next()
        except CroniterError:
            raise ValueError(f"{cron!r} is not a cron expression that ever fires; {cure}") from None
        # Without a fixed minute and hour, an expression fires several times a day, or at random.
        time_of_day = cron.split()[:2]
        is_fixed = (
            cron.lower() != "@hourly" if cron.startswith("@") else all(field.isdecimal() for field in time_of_day)
        )
        if not is_fixed or len(ticks.expanded) != 5:
            raise ValueError(f"{cron!r} must name one minute of one hour, as a run is for a whole day; {cure}")
        return cron

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            zoneinfo.ZoneInfo(name)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            nearest = difflib.get_close_matches(name, zoneinfo.available_timezones(), 1) or ["America/Chicago"]
            raise ValueError(f"{name!r} is not a time zone; use a name such as {nearest[0]}") from None
        return name

    @property
    def longest_gap_days(self) -> int:
        """Between two trainings, when all is well."""
        waited = self.max_age_days if self.retrain == "when_needed" else 0
        if self.cron is None or _EVERY_DAY.fullmatch(self.cron):
            return waited or 1
        from croniter import croniter

        ticks = croniter(self.cron, dt.datetime(2000, 1, 1))
        return waited + max((b - a).days for a, b in pairwise(ticks.get_next(dt.datetime) for _ in range(32)))

    def local_day(self, moment: dt.datetime | None = None) -> dt.date:
        """The day in the pipeline's zone at `moment`, or now."""
        return (moment or dt.datetime.now(dt.UTC)).astimezone(zoneinfo.ZoneInfo(self.timezone)).date()

    def default_date(self, moment: dt.datetime | None = None) -> dt.date:
        """The date of a run that starts at `moment`, or now, and names none."""
        return self.local_day(moment) - dt.timedelta(days=self.lag_days)
