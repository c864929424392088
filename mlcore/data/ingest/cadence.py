"""The step between a series' rows, and the settings of a forecast that follow from it."""

import datetime as dt
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mlcore.config import Pipeline
from mlcore.config.forecast import STEP
from mlcore.data.columns.declared import DAY
from mlcore.data.columns.timestamp.clock import DAY_MICROS, to_clock
from mlcore.data.ingest.steps import later, weekday_of
from mlcore.data.ingest.timeline import micros_of, series_of
from mlcore.errors import DataError
from mlcore.records.data import ParsedPartition, Step, Windowing
from mlcore.storage.workspace import Workspace

_DAY = 86_400
_ENOUGH_HISTORY = 12
"""Steps, or three seasons if that is more. So a long window leaves no short series out."""
_ROUND_SECONDS = [
    *(1, 2, 5, 10, 15, 20, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 20, 30)),
    *(3600 * hours for hours in (1, 2, 3, 4, 6, 8, 12, 24, 7 * 24)),
]
_USUAL_STEPS = [
    *(Step(count=each, unit="s") for each in _ROUND_SECONDS),
    *(Step(count=n, unit="mo") for n in (1, 3, 6, 12)),
]
# Wide enough for February to pass as a month, and for a day on which the clocks change to pass as a day.
_NEAR = 0.09
_ENOUGH_INTERVALS = 1000
_FIRST_SHARDS = 8
_FEWEST_WEEKS = 3
_STRAY_SHARE = 0.1
"""A weekday is closed if it has labels this much less often than the busiest one."""


def windowing_of(config: Pipeline, partitions: Sequence[ParsedPartition], days: Sequence[dt.date]) -> Windowing:
    """The forecast settings with every default filled in. `days` are those of the run's window that have rows."""
    settings = config.forecast
    assert settings and config.data.time_column
    step = parse_step(settings.step) if settings.step else _step_in(config, partitions, days)
    zone = _zone(config, partitions, days, step)
    weekdays = _open_weekdays(config, partitions, days, zone) if _DAY % step.seconds == 0 else []
    season = settings.season or default_season(step)
    if weekdays and season * step.seconds % (7 * _DAY) == 0:
        season = season // 7 * len(weekdays)
    return Windowing(
        input_window=settings.input_window,
        horizon=settings.horizon,
        time_column=config.data.time_column,
        series_key=settings.series_key,
        labels=config.label,
        shapes={name: settings.shape_of(name) for name in (*config.label, *config.features, config.data.time_column)},
        step=step,
        season=season,
        max_gap=max(3, settings.input_window // 4) if settings.max_gap is None else settings.max_gap,
        min_history=settings.min_history or min(math.ceil(settings.input_window / 2), max(3 * season, _ENOUGH_HISTORY)),
        spans_years=(days[-1] - days[0]).days >= 2 * 365,
        timezone=zone,
        weekdays=weekdays,
        absent_is_zero=settings.absent == "zero",
    )


def parse_step(text: str) -> Step:
    found = STEP.fullmatch(text)
    assert found, "the settings are checked"
    return Step.model_validate({"count": found[1], "unit": found[2]})


def infer_step(intervals: np.ndarray) -> Step:
    """The step that best explains these intervals, in seconds, between successive rows."""
    # Absent rows only lengthen intervals, so a low quantile sees past them. It also sees past a few stray rows.
    low = float(np.quantile(intervals, 0.25, method="lower"))
    typical = float(np.median(intervals[(intervals >= low / 1.5) & (intervals < low * 1.5)]))
    nearest = min(_USUAL_STEPS, key=lambda step: abs(step.seconds / typical - 1))
    is_near = abs(nearest.seconds / typical - 1) <= _NEAR
    # Intervals that hardly ever differ mean just what they say, such as 55 minutes or four weeks. A year is the
    # exception, since three in four have the same length.
    is_exact = np.mean(intervals == typical) > 0.8 and nearest.months != 12
    return nearest if is_near and not is_exact else Step(count=max(1, round(typical)), unit="s")


def default_season(step: Step) -> int:
    if step.months:
        return 12 // step.months if 12 % step.months == 0 else 1
    if step.seconds < _DAY:
        return _DAY // step.seconds if _DAY % step.seconds == 0 else 1
    return {_DAY: 7, 7 * _DAY: 52}.get(step.seconds, 1)


def horizon_days(windowing: Windowing, days: Sequence[dt.date]) -> int:
    """How many of these days with rows it takes to hold one horizon."""
    last = np.array([days[-1]], "datetime64[us]").astype(np.int64)
    span = math.ceil((last - later(last, np.array(-windowing.horizon), windowing.step))[0] / DAY_MICROS)
    return max(min(span, windowing.horizon), sum((days[-1] - day).days < span for day in days))


def _newest_rows(
    config: Pipeline, partitions: Sequence[ParsedPartition], days: Sequence[dt.date], names: Sequence[str] = ()
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """Shard by shard, from the newest: the times of the rows on these days, and the named columns."""
    time, home = config.data.time_column, Workspace.of(config).home
    for shard in reversed([shard for each in partitions if each.role == "data" for shard in each.shards]):
        table = pq.ParquetFile(pa.BufferReader((home / shard.path).read_bytes())).read([time, DAY, *names])
        table = table.filter(pc.and_(pc.greater_equal(table[DAY], days[0]), pc.less_equal(table[DAY], days[-1])))
        yield micros_of(table[time]), table


def _zone(config: Pipeline, partitions: Sequence[ParsedPartition], days: Sequence[dt.date], step: Step) -> str:
    if config.schedule.timezone == "UTC" or not any(each.zoned for each in partitions):
        return "UTC"
    # Warehouses write a date as midnight in UTC.
    shards = _newest_rows(config, partitions, days)
    are_dates = step.seconds >= _DAY and not any((times % DAY_MICROS).any() for times, _ in shards)
    return "UTC" if are_dates else config.schedule.timezone


def _open_weekdays(
    config: Pipeline, partitions: Sequence[ParsedPartition], days: Sequence[dt.date], zone: str
) -> list[int]:
    """The days of the week that have labels, unless all do or the rows are too few to tell."""
    dates, counts = np.zeros(0, np.int64), np.zeros(7, np.intp)
    for times, table in _newest_rows(config, partitions, days, config.label):
        has_label = np.isfinite([table[name].to_numpy() for name in config.label]).any(axis=0)
        dates = np.union1d(dates, to_clock(times[has_label], zone) // DAY_MICROS)
        counts = np.bincount(weekday_of(dates * DAY_MICROS), minlength=7)
        if counts.min() > _STRAY_SHARE * max(int(counts.max()), len(days) / 7):
            return []
    is_open = counts > _STRAY_SHARE * counts.max()
    # Where rows are rare anyway, a weekday may have none by chance.
    is_regular = counts[is_open].mean() >= max(_FEWEST_WEEKS, np.ptp(dates) / 7 * 0.7) if len(dates) else False
    return np.flatnonzero(is_open).tolist() if is_regular and not is_open.all() else []


def _balanced(intervals: np.ndarray, series: np.ndarray) -> np.ndarray:
    """No more of any series' intervals than the usual series has, or one hourly series would outvote ten daily ones."""
    if not len(series):
        return intervals
    age = np.searchsorted(series, series, side="right") - np.arange(len(series))
    return np.asarray(intervals[age <= np.median(np.unique(series, return_counts=True)[1])])


def _step_in(config: Pipeline, partitions: Sequence[ParsedPartition], days: Sequence[dt.date]) -> Step:
    assert config.forecast and config.data.time_column
    is_sparse = config.forecast.absent == "zero"
    # Where most rows are absent, the series together show a step that each alone may not.
    time, keys = config.data.time_column, [] if is_sparse else config.forecast.keys
    shards = (table for _, table in _newest_rows(config, partitions, days, keys))
    tables: list[pa.Table] = []
    intervals = np.zeros(0)
    # The newest few shards settle it, unless they hold only one row of each series.
    while len(intervals) < _ENOUGH_INTERVALS and (
        more := list(itertools.islice(shards, max(_FIRST_SHARDS, len(tables))))
    ):
        tables += more
        rows = pa.concat_tables(tables)
        series, times = series_of(rows, keys), micros_of(rows[time])
        order = np.lexsort((times, series))
        gaps = np.diff(times[order])
        counts = (np.diff(series[order]) == 0) & (gaps > 0)
        intervals = _balanced(gaps[counts], series[order][1:][counts]) / 1e6
    if not len(intervals):
        raise DataError(
            f"No series has rows at two different times from {days[0]} to {days[-1]}. "
            "Check data.time_column and forecast.series_key, or widen data.window_days."
        )
    return infer_step(intervals[intervals < 1.5 * intervals.min()] if is_sparse else intervals)
