"""Places scores for an SVG chart. Airflow's API server need not have a plotting library."""

import datetime as dt
import math
from dataclasses import dataclass

from mlcore.records.registry import Version
from mlcore_airflow.ui.overview import Overview

_DAYS_SHOWN = 120
_DATE_TICKS = 6
_VALUE_TICKS = 4


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    value: float
    date: dt.date
    version: Version
    kind: str
    """The version's status now."""


@dataclass(frozen=True)
class Chart:
    """Positions are percentages of the plot's width and height, from its top left corner."""

    metric: str
    served: list[Point]
    """Each day's score of the version that was serving then."""
    points: list[Point]
    """Each version's score on its own test split."""
    date_ticks: list[tuple[float, dt.date]]
    value_ticks: list[tuple[float, str]]


def chart_of(overview: Overview) -> Chart | None:
    """In the newest version's gate metric."""
    state = overview.state
    if not state.versions:
        return None
    metric = state.versions[max(state.versions)].metric
    tested = [(each.date, number, each.metrics.get(metric)) for number, each in sorted(state.versions.items())]
    served = [(day.date, day.version, day.metrics.get(metric)) for day in overview.served]
    last = max(date for date, _, _ in tested + served)
    shown = [
        [
            (date, number, value)
            for date, number, value in scores
            if value is not None
            and number in state.versions
            and ((last - date).days < _DAYS_SHOWN or number == state.live)
        ]
        for scores in (served, tested)
    ]
    values = [value for scores in shown for _, _, value in scores]
    if not values:
        return None
    ticks, first = _round_ticks(min(values), max(values)), min(date for scores in shown for date, _, _ in scores)
    span = (last - first).days

    def x(date: dt.date) -> float:
        return round(100 * ((date - first).days + 0.5) / (span + 1), 2)

    def y(value: float) -> float:
        return round(100 * (ticks[-1] - value) / (ticks[-1] - ticks[0]), 2)

    def point(date: dt.date, number: int, value: float) -> Point:
        return Point(x(date), y(value), value, date, state.versions[number], overview.standings.status(number))

    dates = [first + dt.timedelta(days=offset) for offset in range(0, span + 1, span // _DATE_TICKS + 1)]
    decimals = max(0, -math.floor(math.log10(ticks[1] - ticks[0]) + 1e-6))
    return Chart(
        metric=metric,
        served=[point(*each) for each in shown[0]],
        points=[point(*each) for each in shown[1]],
        date_ticks=[(x(date), date) for date in dates],
        value_ticks=[(y(tick), f"{tick:,.{decimals}f}") for tick in ticks],
    )


def _round_ticks(low: float, high: float) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, from below `low` to above `high`."""
    # With a floor on the range, scores that differ only by noise do not fill the chart.
    reach = max(high - low, abs(high) / 100) or 1
    power = 10 ** math.floor(math.log10(reach / _VALUE_TICKS))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= reach / _VALUE_TICKS)
    margin = (reach - (high - low)) / 2
    return [index * step for index in range(math.floor((low - margin) / step), math.ceil((high + margin) / step) + 1)]
