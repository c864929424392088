"""Local days and clock changes, for arrays of instants in microseconds since 1970."""

import numpy as np
import pandas as pd

from mlcore.config.durations import Duration

DAY_MICROS = 86_400_000_000
_PANDAS_LIMIT = 9 * 10**15
"""Older releases of pandas count nanoseconds, which end in 2262."""


def to_clock(instants: np.ndarray, zone: str) -> np.ndarray:
    """What a clock in the zone shows, as if that were UTC."""
    return instants if zone == "UTC" else instants + _offsets(instants, zone)


def local_days(instants: np.ndarray, zone: str) -> np.ndarray:
    """As days since 1970."""
    return to_clock(instants, zone) // DAY_MICROS


def day_starts(days: np.ndarray, zone: str) -> np.ndarray:
    return instants_of(days.astype(np.int64) * DAY_MICROS, zone)


def moved(instants: np.ndarray, by: Duration, zone: str, sign: int = 1) -> np.ndarray:
    """A negative sign goes back."""
    micros = sign * by.seconds * 1_000_000
    return instants_of(to_clock(instants, zone) + micros, zone) if by.follows_calendar else instants + micros


def instants_of(clock: np.ndarray, zone: str) -> np.ndarray:
    """When the zone's clocks showed these times. As in `zoneinfo`, a time that a clock change skips or repeats has
    the offset from before the change."""
    before = _offsets(clock - DAY_MICROS, zone)
    after = _offsets(clock - before, zone)
    return np.asarray(clock - np.where(_offsets(clock - after, zone) == after, after, before))


def _offsets(instants: np.ndarray, zone: str) -> np.ndarray:
    if zone == "UTC":
        return np.zeros((), np.int64)
    held = np.clip(instants.ravel(), -_PANDAS_LIMIT, _PANDAS_LIMIT)
    clock = pd.DatetimeIndex(held.astype("datetime64[us]")).tz_localize("UTC").tz_convert(zone).tz_localize(None)
    return np.asarray(clock.to_numpy().astype("datetime64[us]").astype(np.int64) - held).reshape(instants.shape)
