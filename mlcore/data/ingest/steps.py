"""Counts and takes steps in time: on the local calendar where they are days or longer, and over closed weekdays."""

import numpy as np

from mlcore.data.columns.timestamp.clock import DAY_MICROS, instants_of, to_clock
from mlcore.records.data import Step, Windowing

_A_MONDAY = 4  # In days since 1970.


class Steps:
    """All times are microseconds since 1970."""

    def __init__(self, windowing: Windowing) -> None:
        self.step, self.weekdays = windowing.step, windowing.weekdays
        # An hour is an hour on the night when the clocks change, but a day ends when the clock says so.
        self.zone = windowing.timezone if self.step.seconds >= 86_400 or self.weekdays else "UTC"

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
            weeks, weekday = np.divmod(days, len(self.weekdays))
            moved = (_A_MONDAY + 7 * weeks + np.take(self.weekdays, weekday)) * DAY_MICROS + rest
        return instants_of(moved, self.zone)

    def _running(self, times: np.ndarray) -> np.ndarray:
        """The time on a clock that stands still on closed days."""
        clock = to_clock(times, self.zone)
        if not self.weekdays:
            return clock
        days, rest = np.divmod(clock, DAY_MICROS)
        weeks, weekday = np.divmod(days - _A_MONDAY, 7)
        return (weeks * len(self.weekdays) + np.searchsorted(self.weekdays, weekday)) * DAY_MICROS + rest


def weekday_of(clock: np.ndarray) -> np.ndarray:
    """Monday is 0."""
    return (clock // DAY_MICROS - _A_MONDAY) % 7


def later(micros: np.ndarray, steps: np.ndarray, step: Step) -> np.ndarray:
    """Times moved by whole steps. Months follow the calendar, and the end of one goes to the end of another."""
    if not step.months:
        return micros + steps * step.seconds * 1_000_000
    days = micros.astype("datetime64[us]").astype("datetime64[D]")
    month = days.astype("datetime64[M]")
    one_day, one_month = np.timedelta64(1, "D"), np.timedelta64(1, "M")
    target = month + steps * step.months * one_month
    end = (target + one_month).astype(days.dtype) - one_day
    same_day = np.minimum(target.astype(days.dtype) + (days - month.astype(days.dtype)), end)
    moved = np.where((days + one_day).astype(month.dtype) > month, end, same_day)
    return micros + (moved - days).astype("timedelta64[us]").astype(np.int64)
