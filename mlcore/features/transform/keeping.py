"""Whether a run may keep an earlier analysis. Each function gives the reason why not. Nothing here reads or writes."""

import datetime as dt
from collections.abc import Collection, Sequence

import numpy as np

from mlcore.features.transform.summaries import merged
from mlcore.records.analysis import Analysis, Lookups, Moments, Summary

_MOST_SHIFT = 0.2
"""Of a number's mean, in standard deviations."""
_MOST_RESCALING = 1.5
_MOST_UNKNOWN_VALUES = 0.001
_MOST_UNKNOWN_TOKENS = 0.02
"""Shares beyond those in the rows that were analysed. Any new text brings some new words."""
_FEWEST_UNKNOWN = 5
"""By default, a rarer value gets no entry from a new analysis either."""


def obstacle(
    analysis: Analysis, libraries: str, training_days: tuple[dt.date, dt.date], partitions: Collection[str]
) -> str | None:
    """What rules it out, however well it fits. `partitions` are the keys of those that passed validation."""
    first, last = training_days
    if analysis.libraries != libraries:
        return "another release of TensorFlow or of mlcore made it"
    if analysis.last_day > last:
        return f"it read rows of {analysis.last_day}, which are now held out"
    if gone := [day for key, day in analysis.partitions.items() if day >= first and key not in partitions]:
        return f"the rows that it read for {gone[0]} are no longer used"
    return None


def misfit(analysed: Summary, older: Sequence[Summary], newer: Sequence[Summary]) -> str | None:
    """`older` and `newer` are the training days that the analysis has and has not read, oldest first."""
    now = merged([*older, *newer])
    if classes := sorted(set(now.classes) - set(analysed.classes)):
        return f"the label has the new class {classes[0]!r}"
    for name, before in analysed.numbers.items():
        if _has_moved(before, now.numbers[name]):
            return f"the mean or the spread of {name!r} has changed"
    for name, usual in analysed.lookups.items():
        if share := _unknown_share(usual, [each.lookups[name] for each in newer]):
            return f"{share:.1%} of the newest values of {name!r} are unknown to it"
    return None


def _has_moved(before: Moments, now: Moments) -> bool:
    old, new = np.sqrt(before.variance), np.sqrt(now.variance)
    rounding = 1e-8 * np.abs(before.mean)
    shifted = np.abs(np.subtract(now.mean, before.mean)) > _MOST_SHIFT * old + rounding
    rescaled = np.maximum(old, new) > _MOST_RESCALING * np.minimum(old, new) + rounding
    return bool((shifted | rescaled).any())


def _unknown_share(usual: Lookups, days: Sequence[Lookups]) -> float | None:
    """Of the last few days in which it is too high. Over all days alone, the earlier ones would hide a new value."""
    limit = _MOST_UNKNOWN_TOKENS if usual.tokens else _MOST_UNKNOWN_VALUES
    total = unknown = 0
    for day in reversed(days):
        total, unknown = total + day.total, unknown + day.unknown
        if unknown - total * usual.unknown / max(usual.total, 1) >= max(_FEWEST_UNKNOWN, limit * total):
            return unknown / total
    return None
