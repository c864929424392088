"""Timestamps inside a TensorFlow graph: reading ISO text, local time, calendar positions and public holidays."""

import datetime as dt
import math
import re
import zoneinfo
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.cells import marker_set
from mlcore.data.columns.declared import MISSING_MARKERS
from mlcore.data.columns.tensors import ColumnTensors, Encoding, Tensors, blanked, describe_numbers, refusing
from mlcore.libraries import tf
from mlcore.records.data import Windowing
from mlcore.records.model import Spelling, TensorSpec
from mlcore.storage import Location

_ISO = (
    r"^(\d{4})-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
    r"(?:[Tt ]([01]\d|2[0-3])(?::?([0-5]\d)(?::?([0-5]\d)(?:[.,]\d+)?)?)?)?"
    r" ?(?i:z|utc|gmt)? ?(?:(?:\+|(-))([01]\d|2[0-3])(?::?([0-5]\d))?)?$"
)
_EXPECTED = "Expected an ISO timestamp such as 2024-05-17T08:30:00Z"
_DAY = 86_400
_YEAR = 31_556_952
_CYCLES = [(_DAY, 1), (_DAY, 2), (_DAY, 3), (_YEAR, 1)]
_PERIODS = [period for period, _ in _CYCLES] * 2 + [7 * _DAY] * 7 + [None]
"""For each of the `calendar`'s numbers, the seconds in the cycle that it describes."""
NO_TIME = -(2**62)
"""In a transform graph a timestamp is int64 seconds since 1970, and this stands for a missing one."""
_ZONE_YEARS = 100


class Calendar(Encoding):
    def outputs(self, inputs: Tensors) -> dict[str, tf.Tensor]:
        outputs = {
            output: tf.concat([calendar(inputs[name]) for name in names], axis=-1)
            for output, names in self._sources().items()
        }
        if self.windowing and self.windowing.time_column in self.features:
            outputs["known_calendar"] = _window_calendar(inputs[self.windowing.time_column], self.windowing)
        return outputs

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        sources = self._sources()
        if self.windowing and self.windowing.time_column in self.features:
            sources["known_calendar"] = [self.windowing.time_column]
        return [describe_numbers(output, names, sample) for output, names in sources.items()]

    def _sources(self) -> dict[str, list[str]]:
        """The output for all but a forecast's time column, if there are any."""
        names = [name for name in self.features if not self.windowing or name != self.windowing.time_column]
        return {f"{self.prefix}times" if self.windowing else "calendar": names} if names else {}


class TimestampTensors(ColumnTensors):
    position = 1
    missing = np.int64(NO_TIME)
    has_stand_ins = True
    encoding = Calendar

    def graph_values(self, values: pa.Array) -> pa.Array:
        seconds = pc.floor_temporal(values.cast(pa.timestamp("us")), unit="second").cast(pa.timestamp("s"))
        return seconds.cast(pa.int64()).fill_null(NO_TIME)

    def request_values(self, values: pa.Array) -> pa.Array:
        # Arrow needs a zone database to print a zoned time. No `date_format` reads a zone without its minutes.
        clock = values.cast(pa.int64()).cast(pa.timestamp("us")).cast(pa.string())
        return pc.binary_join_element_wise(clock, "+00", "").fill_null("")

    def from_text(self, text: tf.Tensor, spelling: Spelling) -> tf.Tensor:
        text, layout = blanked(text, marker_set((), MISSING_MARKERS).to_pylist()), spelling.date_format
        if layout and not layout.startswith("%Y-%m"):
            # Such as %Y-%d-%m, whose dates would pass for other dates in ISO form.
            shape = re.sub("%.", r"\\d+", re.escape(layout).replace("%z", r"(Z|[-+]\d\d:?\d\d)").replace("%Z", r"\pL+"))
            message = f"Expected an ISO timestamp that cannot be taken for {layout}, such as 2024-05-17 08:30:00+00"
            text = refusing(text, tf.strings.regex_full_match(text, f"(?i){shape}"), message)
        return seconds_from_iso(text)


def seconds_from_iso(texts: tf.Tensor) -> tf.Tensor:
    """Seconds since 1970. A time without a zone is in UTC, the empty string is missing, and other text is an error."""
    blank = tf.equal(texts, "")
    texts = tf.strings.regex_replace(tf.where(blank, "1970-01", tf.strings.strip(texts)), r"^\d{4}-\d\d$", r"\0-01")
    texts = refusing(texts, ~tf.strings.regex_full_match(texts, _ISO), _EXPECTED)
    # The digits that are written in give each optional part its default.
    fields = tf.strings.regex_replace(texts, _ISO, r"\1,\2,\3,0\4,0\5,0\6,\71,0\8,0\9")
    parts = tf.io.decode_csv(fields, [tf.constant([], tf.int64)] * 9)
    year, month, day, hour, minute, second, sign, zone_hours, zone_minutes = parts
    days = _days_since_1970(year, month, day)
    minutes = hour * 60 + minute - sign * (zone_hours * 60 + zone_minutes)
    with tf.control_dependencies([refusing(texts, days >= _days_since_1970(year, month + 1, 1), _EXPECTED)]):
        return tf.where(blank, tf.constant(NO_TIME, tf.int64), days * _DAY + minutes * 60 + second)


def calendar(seconds: tf.Tensor) -> tf.Tensor:
    """One more dimension, holding the time of day, the time of year, the weekday, and a flag for a missing time."""
    turns = tf.stack([tf.cast(seconds * each % period, tf.float32) / period for period, each in _CYCLES], axis=-1)
    weekday = tf.one_hot((seconds // _DAY + 3) % 7, 7)
    missing = tf.cast(tf.equal(seconds, NO_TIME), tf.float32)[..., None]
    position = tf.concat([tf.sin(2 * math.pi * turns), tf.cos(2 * math.pi * turns), weekday], axis=-1)
    return tf.concat([position * (1 - missing), missing], axis=-1)


def _window_calendar(seconds: tf.Tensor, windowing: Windowing) -> tf.Tensor:
    """The calendar over history and horizon, in the cycles that the data can teach.

    A cycle no longer than a step is noise, and one that has not repeated would be learned by heart.
    """
    step, longest = windowing.step.seconds, np.inf if windowing.spans_years else 7 * _DAY
    kept = [index for index, period in enumerate(_PERIODS) if period is None or step < period <= longest]
    return tf.gather(calendar(window_clock(seconds, windowing)), kept, axis=2)


def _days_since_1970(year: tf.Tensor, month: tf.Tensor, day: tf.Tensor) -> tf.Tensor:
    # Counted in years that begin on 1 March, which puts the leap day last.
    months = year * 12 + month - 3
    years = months // 12
    leap_days = years // 4 - years // 100 + years // 400
    return years * 365 + leap_days + (153 * (months % 12) + 2) // 5 + day - 719_469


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
