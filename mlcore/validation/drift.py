"""Decides whether a day is normal, given the good days before it. Everything here is a pure function."""

import datetime as dt
import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import median

from mlcore.config.validation import FeatureChecks, Validation
from mlcore.data.columns.declared import Column
from mlcore.data.ingest.profiles import Profile
from mlcore.records.validation import Anomaly
from mlcore.validation.column_checks import column_anomalies, fixed_limits, new_value_note, unusable_limit
from mlcore.validation.column_history import ColumnHistory
from mlcore.validation.limits import DEVIATIONS, STEPS, beyond_chance, clump_share, difference, stands_apart
from mlcore.validation.repeats import repeats

FEWEST_DAYS = 2
"""One day shows no variation to calibrate on, and may itself be the broken one."""
MOST_DAYS = 28

_UNSEEN_WEEKDAY = 1.5
_ROWS_FACTOR = 3.0
_CUT_FACTOR = 5.0
_TWO_WEEKS = 14
_UNLABELLED_FLOOR = 0.3
_STRONG_CORRELATION = 0.15
_CORRELATION_FLOOR = 0.25


@dataclass(frozen=True)
class GoodDay:
    date: dt.date
    profile: Profile
    accepted: bool = False
    """It had anomalies, and a person accepted them."""


def judge(
    date: dt.date | None, profile: Profile, earlier: Sequence[GoodDay], columns: list[Column], settings: Validation
) -> tuple[list[Anomaly], list[str]]:
    """A partition's anomalies, and notes on what is unusual but harmless. `earlier` is oldest first."""
    days = comparable_days(date, earlier) if date else []
    good = [day.profile for day in days]
    learns = settings.drift and len(days) >= FEWEST_DAYS
    # The first Saturday has only working days to go by.
    caution = 1.0 if date and any(day.date.weekday() == date.weekday() for day in days) else _UNSEEN_WEEKDAY
    counted = good if learns and settings.runs("rows") else []
    anomalies = list(_row_anomalies(profile, counted, settings, settings.tolerance * caution))
    if date and settings.runs("repeated"):
        anomalies += _repeated(profile, [day for day in earlier if day.date < date], columns)
    notes = []
    tolerances = {}
    for column in columns:
        checks = settings.features.get(column.name) or FeatureChecks()
        # A day from before the pipeline read this column has no figures for it.
        known = [day for day in good if column.name in day.columns]
        history = ColumnHistory(column, profile, known)
        anomalies += fixed_limits(history, checks)
        if settings.runs("missing", column.name):
            anomalies += unusable_limit(history, checks)
        if learns and checks.drift and len(known) >= FEWEST_DAYS:
            tolerances[column.name] = (checks.tolerance or settings.tolerance) * caution
            runs = partial(settings.runs, column=column.name)
            found = column_anomalies(history, checks, tolerances[column.name], runs)
            anomalies += found
            if not found and (note := new_value_note(history)):
                notes.append(note)
    labels = [column.name for column in columns if column.role == "label"]
    if labels and all(name in tolerances for name in labels):
        label_tolerance = max(tolerances[name] for name in labels)
        if settings.runs("missing", labels[0]):
            anomalies += _unlabelled(profile, good, labels[0], label_tolerance)
        # A column that is itself broken explains its lost correlation.
        explained = {anomaly.column for anomaly in anomalies if anomaly.column not in labels}
        paired = {
            name: max(each, label_tolerance)
            for name, each in tolerances.items()
            if name not in explained and all(settings.runs("correlation", end) for end in (name, *labels))
        }
        anomalies += _lost_correlation(profile, good, labels[0], paired)
    return anomalies, notes


def comparable_days(date: dt.date, earlier: Sequence[GoodDay]) -> list[GoodDay]:
    """The good days that may vouch for `date`.

    An accepted day vouches for the next one, which carries a lasting change on, and for its own weekday. It vouches for
    no other, or an accepted holiday would let a cut file pass for weeks.
    """
    days = [day for day in earlier if day.date < date][-MOST_DAYS:]
    return [day for day in days if not day.accepted or day is days[-1] or day.date.weekday() == date.weekday()]


def _row_anomalies(profile: Profile, good: list[Profile], settings: Validation, tolerance: float) -> Iterator[Anomaly]:
    if settings.min_rows is not None:
        if profile.rows < settings.min_rows:
            message = f"The row count is {profile.rows:,}, and `validate.min_rows` asks for {settings.min_rows:,}."
            yield Anomaly(check="rows", message=message, found=profile.rows)
        return
    if not good:
        return
    rows, counts = profile.rows + profile.dropped, [day.rows + day.dropped for day in good]
    chance = DEVIATIONS / math.sqrt(max(rows, median(counts)))
    logs = [math.log(count) for count in counts]
    apart = stands_apart(math.log(rows), logs, difference, math.log(_ROWS_FACTOR), tolerance, chance)
    if apart or _cut_short(rows, counts, tolerance):
        message = f"The row count is {rows:,}; the good days before had {min(counts):,} to {max(counts):,}."
        yield Anomaly(check="rows", message=message, found=rows, usual=median(counts))


def _cut_short(rows: int, counts: list[int], tolerance: float) -> bool:
    """Where counts swing widely, a cut file can lie near the quietest day and still far from a usual one."""
    least, usual = min(counts), median(counts)
    steps = [abs(math.log(later / earlier)) for earlier, later in pairwise(counts)]
    return (
        len(counts) >= _TWO_WEEKS
        and math.log(usual / rows) > tolerance * max(math.log(_CUT_FACTOR), STEPS * median(steps))
        and rows < least / 2
        and least - rows > 2 * math.sqrt(least)
    )


def _repeated(profile: Profile, earlier: list[GoodDay], columns: list[Column]) -> list[Anomaly]:
    history = [day.profile for day in earlier]
    for day in earlier:
        if repeats(profile, day.profile, history, columns):
            message = f"Its {profile.rows:,} rows repeat those of {day.date}. The export may be stuck."
            return [Anomaly(check="repeated", message=message, found=profile.rows)]
    return []


def _unlabelled(profile: Profile, good: list[Profile], label: str, tolerance: float) -> Iterator[Anomaly]:
    share, *shares = (day.dropped / (day.rows + day.dropped) for day in [profile, *good])
    usual = median(shares)
    if (
        share > usual
        and beyond_chance(share, usual, profile.rows + profile.dropped)
        and stands_apart(share, shares, difference, _UNLABELLED_FLOOR, tolerance)
    ):
        message = f"The label {label!r} is missing in {share:.1%} of the rows; usually in {usual:.1%}."
        yield Anomaly(check="missing", column=label, message=message, found=share, usual=usual)


def _lost_correlation(profile: Profile, good: list[Profile], label: str, tolerances: dict[str, float]) -> list[Anomaly]:
    """The usually strong correlation with the label that has weakened or turned the most, if any has."""
    lost = []
    # Rows at one extreme of both columns move a rank correlation by about twice their share.
    floor = _CORRELATION_FLOOR + 2 * clump_share(profile, good)
    for name, tolerance in tolerances.items():
        for phrase, value in profile.correlations.get(name, {}).items():
            values = [pairs[phrase] for day in good if phrase in (pairs := day.correlations.get(name, {}))]
            if len(values) < max(FEWEST_DAYS, len(good) / 2):
                continue
            usual = median(values)
            weakened = abs(usual) >= _STRONG_CORRELATION and value / usual < 0.5
            chance = DEVIATIONS / math.sqrt(profile.rows)
            if weakened and stands_apart(value, values, difference, floor, tolerance, chance):
                message = (
                    f"The correlation between {phrase} is {value:+.2f}; usually {usual:+.2f}. "
                    "The label may be flipped, or joined to the wrong rows."
                )
                lost.append(Anomaly(check="correlation", column=label, message=message, found=value, usual=usual))
    return heapq.nlargest(1, lost, key=lambda each: abs((each.found or 0) - (each.usual or 0)))
