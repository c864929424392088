"""Counts and takes steps in time: on the local calendar where they are days or longer, and over closed weekdays."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlcore.data.columns.timestamp.clock import DAY_MICROS, to_clock
from mlcore.records.data import Step, Windowing

_A_MONDAY = np.datetime64("1970-01-05")


@dataclass(frozen=True)
class Steps:
    """All times are microseconds since 1970."""

    step: Step
    zone: str
    weekdays: list[int]

    @classmethod
    def of(cls, windowing: Windowing) -> "Steps":
        # An hour is an hour on the night when the clocks change, but a day ends when the clock says so.
        by_clock = windowing.step.seconds >= 86_400 or windowing.weekdays
        return cls(windowing.step, windowing.timezone if by_clock else "UTC", windowing.weekdays)

    def is_open(self, times: np.ndarray) -> np.ndarray:
        return np.isin(weekday_of(to_clock(times, self.zone)), self.weekdays or range(7))

    def between(self, earlier: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The nearest whole number of steps, which absorbs jitter and the uneven lengths of months."""
        length = self.step.seconds * 1_000_000
        return (self._running(times) - self._running(earlier) + length // 2) // length

    def intervals(self, times: np.ndarray) -> np.ndarray:
        """From each time to the next, in steps and parts of one."""
        return np.diff(self._running(times)) / (self.step.seconds * 1_000_000)

    def after(self, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
        moved = later(self._running(times), steps, self.step)
        if self.weekdays:
            days, rest = np.divmod(moved, DAY_MICROS)
            dates = np.busday_offset(_A_MONDAY, days, roll="forward", weekmask=self._weekmask)
            moved = dates.astype(np.int64) * DAY_MICROS + rest
        return from_clock(moved, self.zone)

    def _running(self, times: np.ndarray) -> np.ndarray:
        """The time on a clock that stands still on closed days."""
        clock = to_clock(times, self.zone)
        if not self.weekdays:
            return clock
        days, rest = np.divmod(clock, DAY_MICROS)
        weeks, weekday = np.divmod(days - _A_MONDAY.astype(np.int64), 7)
        return (weeks * len(self.weekdays) + np.searchsorted(self.weekdays, weekday)) * DAY_MICROS + rest

    @property
    def _weekmask(self) -> list[bool]:
        return [day in self.weekdays for day in range(7)]


def from_clock(clock: np.ndarray, zone: str) -> np.ndarray:
    """A time that the clocks show twice is the first, and one that they skip is the moment after it."""
    if zone == "UTC":
        return clock
    local = pd.DatetimeIndex(clock.ravel().astype("datetime64[us]"))
    local = local.tz_localize(zone, np.ones(clock.size, bool), "shift_forward")
    return np.asarray(local.tz_convert(None), "datetime64[us]").astype(np.int64).reshape(clock.shape)


def weekday_of(clock: np.ndarray) -> np.ndarray:
    """Monday is 0."""
    return (clock // DAY_MICROS + 3) % 7


def later(micros: np.ndarray, steps: np.ndarray, step: Step) -> np.ndarray:
    """Times moved by whole steps. Months follow the calendar, and the end of one goes to the end of another."""
    if not step.months:
        return micros + steps * step.seconds * 1_000_000
    days = micros.astype("datetime64[us]").astype("datetime64[D]")
    month = days.astype("datetime64[M]")
    target = month + steps * step.months
    end = (target + 1).astype(days.dtype) - 1
    same_day = np.minimum(target.astype(days.dtype) + (days - month.astype(days.dtype)), end)
    moved = np.where((days + 1).astype(month.dtype) > month, end, same_day)
    return micros + (moved - days).astype("timedelta64[us]").astype(np.int64)
