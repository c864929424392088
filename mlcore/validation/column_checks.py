"""The checks on one column. Each limit that is learned has a floor, below which a change never stops a run."""

import math
from collections.abc import Callable
from itertools import pairwise
from statistics import mean, median

from mlcore.config.validation import FeatureChecks
from mlcore.records.validation import Anomaly
from mlcore.validation.column_history import AspectHistory, ColumnHistory, new_values_text, number_text, shift_text
from mlcore.validation.limits import DEVIATIONS, STEPS, beyond_chance, difference, stands_apart

_MISSING_FLOOR = 0.2
_NEW_VALUES_FLOOR = 0.25
_NEARLY_ALL = 0.8
_DISTANCE_FLOOR = 0.15
_CALENDAR_SIZE_FACTOR = 100.0
_RATE_FACTOR = 4.0
_RANGE_WIDTHS = 5.0
_WHOLE_DAYS = 7
_MOST_UNUSABLE = 0.05


def column_anomalies(
    history: ColumnHistory, checks: FeatureChecks, tolerance: float, runs: Callable[[str], bool]
) -> list[Anomaly]:
    """The anomaly in how often a value is missing, and the one that best describes the values themselves."""
    missing = _missing(history, tolerance) if checks.max_missing is None and runs("missing") else None
    category = history.kind.measure is None
    candidates = [
        ("scale", _size, not category),
        ("range", _range, not category),
        ("new_values", _new_values, category and checks.max_new_values is None),
        ("distribution", _label_rate, checks.max_distance is None),
        ("distribution", _distribution, checks.max_distance is None),
        ("scale", _fractions, not category),
    ]
    wanted = [find for check, find, applies in candidates if history.comparable and applies and runs(check)]
    values = next(filter(None, (find(history, tolerance) for find in wanted)), None)
    aspects = [AspectHistory(history, aspect) for aspect in history.today.aspects]
    finders = [find for check, find in (("scale", _size), ("distribution", _distribution)) if runs(check)]
    further = (find(aspect, tolerance) for aspect in aspects if aspect.comparable for find in finders)
    return [anomaly for anomaly in (missing, values or next(filter(None, further), None)) if anomaly]


def new_value_note(history: ColumnHistory) -> str | None:
    """For a category whose values are few enough to know them all."""
    if not history.comparable or not history.new_values or history.belongs_to_day:
        return None
    listed = all(day.distinct == len(day.values) for day in [history.today, *history.days])
    return f"{new_values_text(history)}." if listed else None


def _missing(history: ColumnHistory, tolerance: float) -> Anomaly | None:
    if history.missing <= _MISSING_FLOOR * tolerance:
        return None
    share, usual = history.missing, median(history.missing_before)
    if share <= usual or not beyond_chance(share, usual, history.rows):
        return None
    # A clump can lack a value only in a column that sometimes does.
    clump = history.clump if usual else 0.0
    if not stands_apart(share, history.missing_before, difference, _MISSING_FLOOR, tolerance, clump):
        return None
    message = f"{history.column.name!r} is missing in {share:.1%} of the rows; usually in {usual:.1%}."
    return history.anomaly("missing", message, share, usual)


def _size(history: ColumnHistory, tolerance: float) -> Anomaly | None:
    """A change of unit, or a column of zeros."""
    today = history.today
    if today.log_size is None:
        return _zeros(history, tolerance)
    sizes = [day.log_size for day in history.days if day.log_size is not None]
    usual_floor = math.log(history.kind.least_factor)
    # A day of the month falls from 31 to 1, so such a column needs a much larger factor, which no weekday changes.
    floor = math.log(_CALENDAR_SIZE_FACTOR) / max(tolerance, 1) if history.belongs_to_day else usual_floor
    spread = max(today.log_spread, history.days[-1].log_spread)
    chance = DEVIATIONS * spread / math.sqrt(max(today.sampled * (1 - today.zeros), 1))
    if not stands_apart(today.log_size, sizes, difference, floor, tolerance, chance):
        return None
    size, usual = math.exp(today.log_size), math.exp(median(sizes))
    change = (
        f"{number_text(size / usual)} times larger" if size > usual else f"{number_text(usual / size)} times smaller"
    )
    message = f"{history.subject} is {change} than usual: typically {number_text(size)}, against {number_text(usual)}."
    return history.anomaly("scale", message, size, usual)


def _zeros(history: ColumnHistory, tolerance: float) -> Anomaly | None:
    """Needs no floor: a column that is mostly zeros is protected by chance, or by how much their share varies."""
    shares = [day.zeros for day in history.days]
    if history.often_constant or not beyond_chance(1, max(shares), history.today.sampled):
        return None
    if not stands_apart(1.0, shares, difference, 0, tolerance):
        return None
    message = f"{history.subject} is zero in every row; usually in {median(shares):.1%}."
    return history.anomaly("scale", message, 0, median(day.median for day in history.days))


def _fractions(history: ColumnHistory, _: float) -> Anomaly | None:
    """Counts that have turned into fractions: a change of unit, however small its factor."""
    if history.often_constant or len(history.days) < _WHOLE_DAYS or not all(day.whole for day in history.days):
        return None
    fractions = [value for value in history.today.quantiles if value % 1]
    share = len(fractions) / len(history.today.quantiles)
    if history.kind.measure != "value" or share <= 0.9 * (1 - history.today.zeros) or share * history.today.sampled < 3:
        return None
    message = (
        f"{history.subject} holds fractions such as {number_text(fractions[0])}; on the good days, only whole numbers."
    )
    return history.anomaly("scale", message, history.today.median, median(day.median for day in history.days))


def _range(history: ColumnHistory, tolerance: float) -> Anomaly | None:
    """A few rows in a hundred far outside all that was seen, as from a marker like -9999. One outlier is not enough."""
    quantiles = history.today.quantiles
    inner = math.ceil(max(0.02 + history.clump, 3 / history.today.sampled) * (len(quantiles) - 1))
    if 2 * inner >= len(quantiles):
        return None
    least, greatest = min(day.quantiles[0] for day in history.days), max(day.quantiles[-1] for day in history.days)
    margin = _RANGE_WIDTHS * tolerance * (greatest - least)
    beyond = [
        end for end in (quantiles[inner], quantiles[-1 - inner]) if not least - margin <= end <= greatest + margin
    ]
    if not beyond or history.belongs_to_day:
        return None
    message = (
        f"{history.subject} runs from {number_text(quantiles[0])} to {number_text(quantiles[-1])}; "
        f"on the good days before, from {number_text(least)} to {number_text(greatest)}."
    )
    return history.anomaly("range", message, beyond[0], median(day.median for day in history.days))


def _new_values(history: ColumnHistory, tolerance: float) -> Anomaly | None:
    share = history.new_share
    if share <= _NEW_VALUES_FLOOR * tolerance or (history.belongs_to_day and history.today.constant):
        return None
    shares = [1 - sum(map(day.values.__getitem__, known)) / day.total for day, known in history.known_by_day]
    if not shares:
        return None
    usual = median(shares)
    limit = history.clump + tolerance * max(_NEW_VALUES_FLOOR, STEPS * median(abs(other - usual) for other in shares))
    if share - usual <= limit or not beyond_chance(share, usual, history.today.present):
        return None
    if share < _NEARLY_ALL and _usual_newcomers(history):
        return None
    message = f"{new_values_text(history)}; usually in {usual:.1%}."
    return history.anomaly("new_values", message, share, usual)


def _usual_newcomers(history: ColumnHistory) -> bool:
    """Whether the column often gains values, as an agent's id does, and gained no more of them today than it may.

    Each is then one event, however many rows it brings.
    """
    shares = [(len(day.values) - len(known)) / len(day.values) for day, known in history.known_by_day]
    values = len(history.today.values)
    share, usual = len(history.new_values) / values, mean(shares)
    often = 3 * sum(map(bool, shares)) >= len(shares)
    return often and (share <= usual or not beyond_chance(share, usual, values))


def _label_rate(history: ColumnHistory, tolerance: float) -> Anomaly | None:
    """On the scale of odds, because a rare class can vanish, or grow tenfold, and barely move any share."""
    today, last = history.today, history.days[-1]
    if history.column.role != "label" or len(last.values) != 2:
        return None
    value = min(last.values, key=last.share)
    share, usual = today.share(value), median(day.share(value) for day in history.days)
    if abs(share - usual) <= history.clump * (1 - usual if share > usual else usual):
        return None
    if not beyond_chance(share, usual, today.present):
        return None
    odds, *before = (
        math.log((day.values.get(value, 0) + 0.5) / (day.present - day.values.get(value, 0) + 0.5))
        for day in [today, *history.days]
    )
    if not stands_apart(odds, before, difference, math.log(_RATE_FACTOR), tolerance):
        return None
    message = f"The label {history.column.name!r} is {value!r} in {share:.2%} of the rows; usually in {usual:.2%}."
    return history.anomaly("distribution", message, share, usual)


def _distribution(history: ColumnHistory, tolerance: float) -> Anomaly | None:
    today = history.today
    # The standard error of a share is at most 0.5 / sqrt(rows).
    chance = DEVIATIONS * 0.5 * math.sqrt(1 / today.sampled + 1 / history.days[-1].sampled)
    if not stands_apart(today, history.days, history.distance, _DISTANCE_FLOOR + history.clump, tolerance, chance):
        return None
    if history.belongs_to_day:
        return None
    gap = min(history.distance(today, day) for day in history.days)
    usual = median(history.distance(earlier, later) for earlier, later in pairwise(history.days))
    message = f"{shift_text(history, gap)}; good days in a row usually differ by {usual:.2f}."
    return history.anomaly("distribution", message, gap, usual)


def unusable_limit(history: ColumnHistory, checks: FeatureChecks) -> list[Anomaly]:
    """It needs no earlier day, or a first run with wrong paths would train on blank images."""
    share = history.unusable.total / history.rows if history.unusable else 0
    if checks.max_missing is not None or share <= _MOST_UNUSABLE:
        return []
    message = (
        f"{history.column.name!r} cannot be used in {share:.1%} of the rows: {history.unusable} "
        f"To allow over {_MOST_UNUSABLE:.0%}, set its `max_missing` under `validate.features`."
    )
    return [history.anomaly("missing", message, share)]


def fixed_limits(history: ColumnHistory, checks: FeatureChecks) -> list[Anomaly]:
    """The checks whose limits are set, and not learned from the good days."""
    name = history.column.name
    found = []
    if checks.max_missing is not None and history.missing > checks.max_missing + 1e-9:
        message = f"{name!r} is missing in {history.missing:.1%} of the rows; `max_missing` is {checks.max_missing}."
        found.append(history.anomaly("missing", message, history.missing))
    if not history.comparable:
        return found
    if checks.max_new_values is not None and history.today.values and history.new_share > checks.max_new_values + 1e-9:
        message = f"{new_values_text(history)}; `max_new_values` is {checks.max_new_values}."
        found.append(history.anomaly("new_values", message, history.new_share))
    if checks.max_distance is not None:
        gap = min(history.distance(history.today, day) for day in history.days)
        if gap > checks.max_distance:
            message = f"{shift_text(history, gap)}; `max_distance` is {checks.max_distance}."
            found.append(history.anomaly("distribution", message, gap))
    return found
