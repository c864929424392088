"""The alerts that the daily history raises. Nothing here reads or writes."""

import datetime as dt
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from statistics import mean, median

from mlcore.config import Pipeline
from mlcore.config.monitor import Monitor
from mlcore.monitoring.decay import USUAL_DAYS, decayed_days, estimate_of, scores_of, whole_spread
from mlcore.records.monitoring import Alert, Estimate, MonitoredDay
from mlcore.records.validation import Anomaly
from mlcore.registry.state import State

_DECAY_ERRORS = 5.0
_JOINT_ERRORS = 4.0
"""Fewer for a sum of figures, which an unusual day moves less than it moves any one of them."""
_LIMIT_ERRORS = 2.33
_RECENT_DAYS = 3
_LIMIT_SPANS = (1, 3, 7)
_SCORE_FLOOR = 0.01
_AGE_DAYS = 30
_MAY_PASS = ("distribution", "rows")
"""A storm or a holiday fails these checks for one day, so an alert takes two in a row."""
_TOLD = 3
_OVERCONFIDENT = "its probabilities have been more extreme than the labels bear out"
_CONFIDENCE: list[tuple[dict[str, float], float, str]] = [
    ({"slope": 1}, 0.3, _OVERCONFIDENT),
    ({"sure_positive": 1}, 0.25, "the rows that it is sure are positive have been negative more often"),
    ({"sure_negative": 1}, 0.25, "the rows that it is sure are negative have been positive more often"),
    ({"ruled_out": 1}, 0.1, "it has ruled out the true class more often"),
    # Wrong labels lower both figures, and an unusual day mostly one. The weight gives them about the same noise.
    ({"slope": 0.3, "sure_positive": 1}, 0.15, _OVERCONFIDENT),
]
"""Weighted sums of a day's `confidence`, each with the least fall that matters and what one means."""


def alerts_on(date: dt.date, days: Sequence[MonitoredDay], state: State, config: Pipeline) -> list[Alert]:
    """`days` are oldest first, and include the later ones whose labels are not due."""
    # How a version did that has been rolled back says nothing about the one that took its place.
    scored = [day for day in days if day.date <= date and day.version not in state.withdrawn]
    found, live = [*input_alerts(days), *score_alerts(scored, config.monitor)], state.live_version
    allowed = config.monitor.max_age_days or max(_AGE_DAYS, 2 * config.schedule.longest_gap_days)
    if live and (age := (date - live.date).days) > allowed:
        message = (
            f"The live version {live.number} is {age} days old, and `monitor.max_age_days` allows {allowed}. "
            "Check whether runs fail, their models are rejected, or the version is pinned."
        )
        found.append(Alert(kind="age", date=date, since=date, version=live.number, message=message))
    return standing(found, state)


def standing(alerts: Sequence[Alert], state: State) -> list[Alert]:
    """Those that no promotion or rollback has ended. Broken inputs stay broken, whichever version is live."""
    ended = {"input": set(), "age": {each.version for each in alerts} - {state.live}}
    return [each for each in alerts if each.version not in ended.get(each.kind, state.withdrawn)]


def input_alerts(days: Sequence[MonitoredDay]) -> list[Alert]:
    """One for the columns that broke on the same day. Where none is to blame, odd predictions raise one."""
    if not (days := [day for day in days if day.rows or day.anomalies or day.note]):
        return []
    newest, faults = days[-1], defaultdict[dt.date, list[Anomaly]](list)
    for anomaly in newest.anomalies:
        since = _since(days, partial(_has_fault, anomaly.column))
        if since < newest.date or anomaly.check not in _MAY_PASS:
            faults[since].append(anomaly)
    if not faults and newest.drifted and not newest.metrics:
        since = _since(days, lambda day: day.drifted)
        message = (
            f"The predictions of version {newest.version} for {newest.date} are unlike those of the days before: "
            f"{newest.drift:.2f} from the most similar. Its labels have not come, so check the inputs."
        )
        return [Alert(kind="drift", date=newest.date, since=since, version=newest.version, message=message)]
    return [_input_alert(newest, since, anomalies) for since, anomalies in sorted(faults.items())]


def _has_fault(column: str | None, day: MonitoredDay) -> bool:
    return any(each.column == column for each in day.anomalies)


def _since(days: Sequence[MonitoredDay], is_bad: Callable[[MonitoredDay], bool]) -> dt.date:
    """The first of the bad days with which the list ends."""
    return min(day.date for day in takewhile(is_bad, reversed(days)))


def _input_alert(day: MonitoredDay, since: dt.date, anomalies: list[Anomaly]) -> Alert:
    told, more = [each.message for each in anomalies[:_TOLD]], len(anomalies) - _TOLD
    told += [f"There are {more} more findings."] if more > 0 else []
    cure = "Repair the feed."
    if anomalies[0].check != "read":
        cure += f" If the change is real, accept {since}, or list it in `validate.expected_dates`."
    message = f"The inputs of version {day.version} look broken on {day.date}. {' '.join(told)} {cure}"
    columns = list(dict.fromkeys(each.column for each in anomalies if each.column))
    return Alert(kind="input", columns=columns, date=day.date, since=since, version=day.version, message=message)


def score_alerts(days: Sequence[MonitoredDay], settings: Monitor) -> list[Alert]:
    scored = [day for day in days if day.metrics]
    return [*_limits(scored, settings), *_decay(scored, settings.tolerance)] if scored else []


def _limits(days: Sequence[MonitoredDay], settings: Monitor) -> Iterator[Alert]:
    """Several days together show what is within the noise of one."""
    newest = days[-1]
    for key, sign, side in (("min", 1, "below"), ("max", -1, "above")):
        for metric, limit in getattr(settings, key).items():
            today = estimate_of(newest, metric, sign)
            if today is None or today.value >= sign * limit:
                continue
            known = [each for day in days if (each := estimate_of(day, metric, sign))]
            for recent in (known[-span:] for span in _LIMIT_SPANS):
                value, error = mean(each.value for each in recent), math.hypot(*(each.error for each in recent))
                if value + _LIMIT_ERRORS * error / len(recent) < sign * limit:
                    message = (
                        f"Version {newest.version}'s {metric} was {sign * value:.4g} {_when(newest, len(recent))}, "
                        f"{side} `monitor.{key}` of {limit:g}."
                    )
                    since = _since(days, partial(_is_beyond, metric, sign, limit))
                    yield _alert("limit", metric, newest, since, message)
                    break


def _is_beyond(metric: str, sign: int, limit: float, day: MonitoredDay) -> bool:
    return (value := day.metrics.get(metric)) is not None and sign * value < sign * limit


def _decay(days: Sequence[MonitoredDay], tolerance: float) -> Iterator[Alert]:
    newest, scores = days[-1], scores_of(days)
    floor = _SCORE_FLOOR * abs(median(each.value for each in scores)) if scores else 0
    sign = 1 if newest.direction == "max" else -1
    signs = [([estimate_of(day, newest.metric, sign) for day in days], floor, _DECAY_ERRORS, "")]
    for weights, least, meaning in [] if _doing_well(scores) else _CONFIDENCE:
        errors = _JOINT_ERRORS if len(weights) > 1 else _DECAY_ERRORS
        signs.append(([_confidence(day, weights) for day in days], least, errors, meaning))
    for series, least, errors, meaning in signs:
        if series[-1] and (span := decayed_days(list(filter(None, series)), least * tolerance, errors * tolerance)):
            since = [day.date for day, each in zip(days, series, strict=True) if each][-span]
            bad = sum(day.date >= since for day in days)
            message = f"Version {newest.version} has decayed{meaning and ': '}{meaning}.{_against_usual(days, bad)}"
            yield _alert("decay", newest.metric, newest, since, message)
            return


def _confidence(day: MonitoredDay, weights: dict[str, float]) -> Estimate | None:
    """On scales where noise does not depend on the level: a slope's logarithm, and the arcsine of a share's root."""
    if weights.keys() - day.confidence.keys():
        return None
    value = variance = 0.0
    for name, weight in weights.items():
        each = day.confidence[name]
        value += weight * (math.log(each.value) if name == "slope" else math.asin(each.value**0.5))
        variance += (weight * each.error / (each.value if name == "slope" else 1)) ** 2
    return Estimate(value=value, error=variance**0.5)


def _doing_well(scores: Sequence[Estimate]) -> bool:
    """Misplaced confidence is no decay while the metric is clearly better than usual."""
    span, values = _RECENT_DAYS, [each.value for each in scores]
    earlier = values[:-span][-USUAL_DAYS:]
    return bool(earlier) and mean(values[-span:]) > median(earlier) + whole_spread(earlier)


def _against_usual(days: Sequence[MonitoredDay], span: int) -> str:
    newest = days[-1]
    values = [value for day in days if (value := day.metrics.get(newest.metric)) is not None]
    if len(values) <= span:
        return ""
    usual = median(values[:-span][-USUAL_DAYS:])
    return f" Its {newest.metric} was {mean(values[-span:]):.4g} {_when(newest, span)}, against a usual {usual:.4g}."


def _when(newest: MonitoredDay, span: int) -> str:
    return f"on {newest.date}" if span == 1 else f"over the {span} days up to {newest.date}"


def _alert(kind: str, metric: str, day: MonitoredDay, since: dt.date, message: str) -> Alert:
    fields = {"kind": kind, "metric": metric, "date": day.date, "since": since, "version": day.version}
    return Alert.model_validate(fields | {"message": message})
