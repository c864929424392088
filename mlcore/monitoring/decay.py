"""Whether the newest days are worse than the days before them by more than noise. Nothing here reads or writes."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import mean, median

from mlcore.records.monitoring import Estimate, MonitoredDay

USUAL_DAYS = 56
_FEWEST_USUAL_DAYS = 3
_LONGEST_DECAY = 56
_FIRST_DAYS = (2, 3, 7)
"""A decay has to show within one of these numbers of days. Longer stretches would find every change of season."""
_MARGIN_ERRORS = 1.96
_MEDIAN_STEP = 0.954
"""Between two draws from a normal distribution, in standard deviations."""


def estimate_of(day: MonitoredDay, metric: str, sign: int) -> Estimate | None:
    """`sign` is -1 where lower is better, so that higher always is."""
    value, margin = day.metrics.get(metric), day.margins.get(metric)
    return None if value is None or margin is None else Estimate(value=sign * value, error=margin / _MARGIN_ERRORS)


def scores_of(days: Sequence[MonitoredDay]) -> list[Estimate]:
    """All by the newest day's metric."""
    sign = 1 if days[-1].direction == "max" else -1
    return [each for day in days if (each := estimate_of(day, days[-1].metric, sign))]


def whole_spread(values: Sequence[float]) -> float:
    """About the median. Real days have long tails, and this lets past bad days widen the limit."""
    usual = median(values)
    return math.sqrt(mean((each - usual) ** 2 for each in values))


def step_spread(values: Sequence[float]) -> float:
    """From one day to the next. A past decay does not widen it."""
    return median([abs(later - earlier) for earlier, later in pairwise(values)] or [0]) / _MEDIAN_STEP


def shortfall(
    recent: Sequence[Estimate],
    earlier: Sequence[Estimate],
    floor: float,
    spread_of: Callable[[list[float]], float],
    cap: float = math.inf,
) -> float:
    """By how many standard errors the recent days lie below the usual level. 0 if they are within `floor` of it.

    A day's noise is its sampling error, plus what the earlier days differed by beyond theirs. No day counts for more
    than `cap` of its own, so that a single bad one need not pass for a lasting decay.
    """
    earlier = earlier[-USUAL_DAYS:]
    usual = median(each.value for each in earlier)
    if recent[-1].value >= usual or usual - mean(each.value for each in recent) <= floor:
        return 0.0
    sampling = median(each.error for each in earlier)
    spread = max(spread_of([each.value for each in earlier]), sampling)
    noises = [math.sqrt(spread**2 + max(each.error**2 - sampling**2, 0)) or floor or 1e-12 for each in recent]
    total = sum(min((usual - each.value) / noise, cap) for each, noise in zip(recent, noises, strict=True))
    # The usual level is itself an estimate, whose error all the recent days share.
    return total / math.sqrt(len(recent) + len(recent) ** 2 * math.pi / 2 / len(earlier))


def decayed_days(series: Sequence[Estimate], floor: float, errors: float) -> int | None:
    """For how many days the series has been more than `floor` and `errors` standard errors below its usual level.

    Each possible first day is compared with the days before it, so that a decay does not become usual by lasting.
    """
    values, found = [each.value for each in series], []
    for span in range(2, min(_LONGEST_DECAY, len(series) - _FEWEST_USUAL_DAYS) + 1):
        usual = median(values[:-span][-USUAL_DAYS:])
        falls = [usual - each for each in values[-span:]]
        fall = sum(falls) / span
        # It is over once the newest day, or any two in a row, lie nearer to the usual level than to the fallen one.
        if min(falls[-1], *((earlier + later) / 2 for earlier, later in pairwise(falls))) < fall / 2:
            continue
        starts = [series[-span:][:days] for days in (span, *_FIRST_DAYS)]
        shows = (shortfall(each, series[:-span], floor, whole_spread, errors) > errors for each in starts)
        if next(shows) and any(shows):
            found.append((fall * span**0.5, span))
    return max(found)[1] if found else None
