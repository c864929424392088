"""The rule behind every drift check, and the distances that it is applied to."""

import bisect
import math
import statistics
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeVar

from mlcore.data.ingest.profiles import ColumnProfile, Profile

T = TypeVar("T")

STEPS = 3.5
"""How many usual day-to-day steps a figure may lie from the nearest good day."""
DEVIATIONS = 5.0
"""How many standard errors chance is allowed. Each night makes hundreds of comparisons."""
_CLUMP_GROWTH = 3.0


def stands_apart(
    today: T, good: Sequence[T], distance: Callable[[T, T], float], floor: float, tolerance: float, chance: float = 0.0
) -> bool:
    """Whether `today` is far from every good day, by more than a floor, than chance, and than they vary.

    Measuring to the nearest good day, and not to their centre, lets weekends, trends and accepted changes vouch for
    days like them. Variation is the median step from one good day to the next, which a trend or one jump leaves small.
    """
    least = max(floor * tolerance, chance)
    gap = math.inf
    for day in reversed(good):
        gap = min(gap, distance(today, day))
        if gap <= least:
            return False
    steps = [distance(earlier, later) for earlier, later in pairwise(good)]
    # A few steps may all be small by luck.
    return bool(steps) and gap > STEPS * (1 + 4 / len(steps)) * tolerance * statistics.median(steps)


def clump_share(today: Profile, good: Sequence[Profile]) -> float:
    """How much more of the day than usual lies in clumps of nearly equal rows, as from a group booking.

    A clump is one event, and can move any share by its own size. It is excused only up to a few times the largest on a
    good day, because in a feed without clumps it is a fault, such as a failed join that filled in defaults.
    """
    before = [day.alike_pairs for day in good] or [0.0]
    return min(math.sqrt(max(today.alike_pairs - statistics.median(before), 0)), _CLUMP_GROWTH * math.sqrt(max(before)))


def difference(first: float, second: float) -> float:
    return abs(first - second)


def beyond_chance(share: float, usual: float, rows: int) -> bool:
    """Whether so many rows could hardly show `share` if the truth were `usual`. It holds for rare events too."""
    angles = [math.asin(math.sqrt(min(max(value, 0), 1))) for value in (share, usual)]
    return 2 * abs(angles[0] - angles[1]) * math.sqrt(rows) > DEVIATIONS


def share_distance(first: ColumnProfile, second: ColumnProfile) -> float:
    """TFDV's L-infinity distance: the largest gap between the shares of one value."""
    return max((abs(first.share(value) - second.share(value)) for value in first.values | second.values), default=0.0)


def quantile_distance(first: ColumnProfile, second: ColumnProfile) -> float:
    """Its counterpart for numbers (Kolmogorov-Smirnov): the largest gap between the shares up to one value."""
    ours, theirs = first.quantiles, second.quantiles
    return max(abs(bisect.bisect(ours, point) - bisect.bisect(theirs, point)) for point in {*ours, *theirs}) / len(ours)
