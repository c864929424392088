"""Inside a TensorFlow graph: the local time of each step of a forecast's window, and its public holidays."""

import datetime as dt
import zoneinfo

import numpy as np

from mlcore.environment import heavy_imports
from mlcore.records.data import Windowing

with heavy_imports():
    import tensorflow as tf

NO_TIME = -(2**62)
"""In a transform graph a timestamp is int64 seconds since 1970, and this stands for a missing one."""
_DAY = 86_400
_ZONE_YEARS = 100


def window_clock(seconds: tf.Tensor, windowing: Windowing) -> tf.Tensor:
    """What the local clock shows at each step of history and horizon. The horizon's times need not be given."""
    if seconds.shape[1] > windowing.input_window:
        return _local(seconds, windowing.timezone)
    last, ahead = seconds[:, -1:], np.arange(1, windowing.horizon + 1) * windowing.step.seconds
    if windowing.weekdays:
        times = _on_open_days(_local(last, windowing.timezone), ahead, windowing.weekdays)
    elif windowing.step.seconds >= _DAY:
        times = _local(last, windowing.timezone) + ahead
    else:
        times = _local(last + ahead, windowing.timezone)
    return tf.concat([_local(seconds, windowing.timezone), tf.where(last == NO_TIME, last, times)], axis=1)


def holiday_counts(clock: tf.Tensor, dates: list[dt.date], windowing: Windowing) -> tf.Tensor:
    """One more dimension: the holidays in the step's own days, in as many days after them, and in as many before."""
    length = max(1, round(windowing.step.seconds / _DAY))
    table = np.array(dates, "datetime64[D]").astype(np.int64)
    before = _places_in(table, clock[..., None] // _DAY + np.arange(-1, 3) * length - 1)
    earlier, own, later = tf.unstack(tf.cast(before[..., 1:] - before[..., :-1], tf.float32), axis=-1)
    return tf.stack([own, later, earlier], axis=-1)


def _on_open_days(last: tf.Tensor, ahead: np.ndarray, weekdays: list[int]) -> tf.Tensor:
    day, moved = last // _DAY, last % _DAY + ahead
    weekday = (day + 3) % 7
    place = _places_in(np.array(weekdays), weekday) - 1 + moved // _DAY
    reached = place // len(weekdays) * 7 + tf.gather(tf.constant(weekdays, tf.int64), place % len(weekdays))
    return (day - weekday + reached) * _DAY + moved % _DAY


def _local(seconds: tf.Tensor, zone: str) -> tf.Tensor:
    if zone == "UTC":
        return seconds
    changes, offsets = _clock_changes(zone)
    return tf.where(seconds == NO_TIME, seconds, seconds + tf.gather(offsets, _places_in(changes, seconds)))


def _clock_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The moments from 1970 on at which the zone's offset changes, and the offset before each and after the last."""
    info = zoneinfo.ZoneInfo(zone)

    def offsets(moments: range) -> np.ndarray:
        return np.array([dt.datetime.fromtimestamp(each, info).utcoffset() for each in moments], "m8[s]").astype(int)

    daily = offsets(range(0, _ZONE_YEARS * 366 * _DAY, _DAY))
    days = np.flatnonzero(np.diff(daily))
    quarters = [(offsets(range(day * _DAY, (day + 1) * _DAY, 900)) == daily[day]).sum() for day in days]
    return days * _DAY + 900 * np.array(quarters, np.int64), daily[[0, *(days + 1)]]


def _places_in(table: np.ndarray, values: tf.Tensor) -> tf.Tensor:
    """For each value, how many of the table's ascending numbers are no larger."""
    places = tf.searchsorted(tf.constant(table, tf.int64), tf.reshape(values, [-1]), "right", tf.int64)
    return tf.ensure_shape(tf.reshape(places, tf.shape(values)), values.shape)
