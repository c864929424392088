"""Instants from the ways in which dates and times are written."""

import datetime as dt
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

INSTANT = pa.timestamp("us", "UTC")

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: n for n, name in enumerate(_MONTHS.split(), 1) for end in (3, 4, None)}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = (
    r"(?:(?:t|,? +|_| at )(?P<hour>\d\d?)(?:[:.]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d)(?:[.,](?P<part>\d+))?)?)?"
    r"\s?(?:(?P<half>[ap])\.?m\.?)?)?"
    r"(?: ?(?P<utc>z|utc|gmt))?(?(hour)(?: ?(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?)"
)
_EITHER_ORDER = r"(?P<a>\d\d?)(?P<gap>[-/.]) ?(?P<b>\d\d?)(?P=gap) ?(?P<year>\d{4}|\d\d)"
_DATES = [
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<year>\d{4})年(?P<month>\d\d?)月(?P<day>\d\d?)日",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    _EITHER_ORDER,
    r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<month>[a-z]{3,9})\.?,?[- /]?(?P<year>\d{4}|\d\d)",
    r"(?P<month>[a-z]{3,9})\.? +(?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
]
_SPELLINGS = [re.compile(_WEEKDAY + date + _TIME, re.ASCII) for date in _DATES]
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_SPREADSHEET_EPOCH = dt.datetime(1899, 12, 30)


class Times(NamedTuple):
    instants: pa.Array
    """A value without a zone is taken as UTC, so that its clock time stays as written."""
    zoned: pa.Array | bool


def iso_times(text: pa.Array) -> Times | None:
    """The quick way, for ISO 8601 values that all have a zone or all lack one."""
    for kind in (INSTANT, pa.timestamp("us")):
        try:
            text.drop_null()[:8].cast(kind)
            return Times(text.cast(kind).cast(INSTANT), kind == INSTANT)
        except pa.ArrowInvalid:
            continue
    return None


def parse_times(text: pa.Array, layout: str | None, day_first: Callable[[str], bool | None]) -> Times:
    """Null for what cannot be read. `day_first` is asked about each date that leaves the order open."""
    encoded = text.dictionary_encode()
    moments = [_moment(value, layout, day_first) for value in encoded.dictionary.to_pylist()]
    zoned = pa.array([bool(moment and moment.tzinfo) for moment in moments], pa.bool_())
    micros = [
        moment and (moment.replace(tzinfo=moment.tzinfo or dt.UTC) - _EPOCH) // dt.timedelta(microseconds=1)
        for moment in moments
    ]
    return Times(pa.array(micros, pa.int64()).cast(INSTANT).take(encoded.indices), zoned.take(encoded.indices))


def shows_day_first(columns: Iterable[pa.Array]) -> bool | None:
    """The order that the first date with a part over 12 shows."""
    for text in columns:
        for value in pc.unique(text).drop_null().to_pylist():
            found = re.match(_WEEKDAY + _EITHER_ORDER, value.lower(), re.ASCII)
            if found and (int(found["a"]) > 12) != (int(found["b"]) > 12):
                return int(found["a"]) > 12
    return None


def days_of(times: Times, zone: str) -> pa.Array:
    """The day as written, or for a value with a zone, the day in `zone`."""
    # Casting to a date takes the day in the array's own zone.
    written = times.instants.cast(pa.date32(), safe=False)
    if zone == "UTC" or times.zoned is False:
        return written
    return pc.if_else(times.zoned, times.instants.cast(pa.timestamp("us", zone)).cast(pa.date32(), safe=False), written)


def _moment(value: str, layout: str | None, day_first: Callable[[str], bool | None]) -> dt.datetime | None:
    try:
        if layout == "epoch":
            return _EPOCH + dt.timedelta(seconds=float(value))
        if layout == "spreadsheet":
            return _SPREADSHEET_EPOCH + dt.timedelta(seconds=round(float(value) * 86_400))
        if layout:
            return dt.datetime.strptime(value, layout)
    except (ValueError, OverflowError, re.error):
        # Other files of the window may be in ISO form, but a value that breaks the pattern is not guessed at.
        if not re.match(r"\d{4}-\d\d-\d\d", value):
            return None
    try:
        if re.fullmatch(r"(19|20)\d{10}(\d\d)?", value):
            value = f"{value[:8]}t{value[8:]}"
        elif re.fullmatch(r"\d{4}-\d\d", value):
            value += "-01"
        elif number := re.fullmatch(r"(-?\d{9,19})(?:\.(\d*))?", value, re.ASCII):
            return _from_epoch(int(number[1]), float(f"0.{number[2] or 0}"))
        found = next(filter(None, (spelling.fullmatch(value.lower()) for spelling in _SPELLINGS)), None)
        return _assembled(found.groupdict(), lambda: day_first(value)) if found else None
    except (ValueError, OverflowError, KeyError):
        return None


def _from_epoch(count: int, fraction: float) -> dt.datetime:
    """Seconds, milliseconds, microseconds or nanoseconds: only one of them gives a year from 1973 to 5138."""
    per_second = next((unit for unit in (1, 10**3, 10**6) if abs(count) < unit * 10**11), 10**9)
    return _EPOCH + dt.timedelta(microseconds=count * 10**6 // per_second + round(fraction * 10**6 / per_second))


def _assembled(parts: dict[str, str], day_first: Callable[[], bool | None]) -> dt.datetime | None:
    def number(name: str) -> int:
        return int(parts[name] or 0)

    if "a" in parts:
        day, month = number("a"), number("b")
        order = day == month or day_first()
        if order is None:
            return None
        day, month = (day, month) if order else (month, day)
    else:
        day, month = number("day"), number("month") if parts["month"].isdigit() else _MONTH_NUMBERS[parts["month"]]
    year, hour = number("year"), number("hour")
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900
    if parts["half"]:
        if hour > 12:
            return None
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    zone = None
    if parts["utc"] or parts["sign"]:
        offset = dt.timedelta(hours=number("hours"), minutes=number("minutes"))
        zone = dt.timezone(-offset if parts["sign"] == "-" else offset)
    micros = int((parts["part"] or "")[:6].ljust(6, "0"))
    if (hour, number("minute"), number("second")) == (24, 0, 0):
        return dt.datetime(year, month, day, tzinfo=zone) + dt.timedelta(days=1)
    return dt.datetime(year, month, day, hour, number("minute"), number("second"), micros, zone)
