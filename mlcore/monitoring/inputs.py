"""Watches what needs no label: a day's inputs, and the distribution of its predictions."""

import datetime as dt
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from mlcore.config import Pipeline
from mlcore.config.validation import FeatureChecks, Validation
from mlcore.data.columns.declared import Column, columns_of
from mlcore.data.ingest.profiles import ColumnProfile, Profile
from mlcore.records.monitoring import MonitoredDay
from mlcore.records.validation import Anomaly
from mlcore.runs.plan import Plan
from mlcore.serving.day_profiles import DayProfiles
from mlcore.storage.workspace import Workspace
from mlcore.validation.acceptances import accepted_days
from mlcore.validation.column_history import ColumnHistory, number_text
from mlcore.validation.drift import MOST_DAYS, GoodDay, comparable_days, judge
from mlcore.validation.limits import DEVIATIONS, beyond_chance, difference, quantile_distance, stands_apart
from mlcore.validation.verdicts import RuleKeys, Verdicts
from mlcore.validation.window import good_days_before

WEEK = 7
_DRIFT_FLOOR = 0.15
_FILLED_FLOOR = 0.05


class InputWatch:
    """Compares a day with the good days that runs have judged and those that the monitor has seen since.

    So late labels leave no gap before the day. A broken day is never among them, so no fault becomes normal.
    """

    def __init__(self, plan: Plan, first: dt.date) -> None:
        """`plan` has today's settings. No day before `first` will be judged."""
        self._config, workspace = plan.config, Workspace.of(plan.config)
        self._profiles = DayProfiles(plan.config)
        self._columns = [column for column in columns_of(plan.config) if column.role == "feature"]
        self._stored = self._profiles.days()
        self._accepted = accepted_days(workspace) | set(plan.config.validation.expected_dates)
        validated = good_days_before(workspace, plan.config, Verdicts(workspace, RuleKeys.of(plan)), first, "data")
        self._validated = {day.date: day.profile for day in validated}
        self._profile = functools.lru_cache(maxsize=2 * MOST_DAYS)(self._read)

    def knows(self, day: dt.date) -> bool:
        return day in self._stored or day in self._validated

    def keep(self, day: dt.date, config: Pipeline, profile: Profile) -> None:
        """`config` has the settings by which the rows were read."""
        DayProfiles(config).keep(day, profile)
        self._stored.add(day)
        self._profile.cache_clear()

    def judged(self, day: MonitoredDay, earlier: Sequence[MonitoredDay]) -> MonitoredDay:
        """With its anomalies and its drift. `earlier` are oldest first."""
        if not (day.rows or day.note) or any(each.check == "read" for each in day.anomalies):
            return day
        found = {"anomalies": [], **prediction_drift(day, earlier)}
        if day.date in self._accepted:
            found["drifted"] = False
        elif day.date in self._stored and (profile := self._profile(day.date)):
            others = {*self._stored, *self._validated} - {each.date for each in earlier if each.anomalies}
            dates = sorted(each for each in others if each < day.date)[-MOST_DAYS:]
            good = [GoodDay(each, known, each in self._accepted) for each in dates if (known := self._profile(each))]
            found["anomalies"] = input_anomalies(day.date, profile, good, self._columns, self._config.validation)
        return day.model_copy(update=found)

    def _read(self, day: dt.date) -> Profile | None:
        return self._profiles.on(day) or self._validated.get(day)


def input_anomalies(
    date: dt.date, profile: Profile, good: Sequence[GoodDay], columns: list[Column], settings: Validation
) -> list[Anomaly]:
    """What validation would find, and smaller faults too, since an alert costs less than a stopped run."""
    columns = [column for column in columns if column.name in profile.columns]
    anomalies, _ = judge(date, profile, good, columns, settings)
    named, days = {each.column for each in anomalies}, [day.profile for day in comparable_days(date, good)]
    for column in columns:
        known = [day for day in days if column.name in day.columns]
        if len(known) >= WEEK and column.name not in named:
            anomalies += list(_filled_in(ColumnHistory(column, profile, known), settings))[:1]
    return anomalies


def prediction_drift(day: MonitoredDay, earlier: Sequence[MonitoredDay]) -> dict[str, Any]:
    """The fields `drift` and `drifted`."""
    usual = [each for each in earlier if each.predictions and each.rows and not each.looks_broken][-MOST_DAYS:]
    if not (usual and day.predictions and day.rows):
        return {}
    today, *days = (ColumnProfile(present=each.rows, quantiles=each.predictions) for each in (day, *usual))
    chance = DEVIATIONS * 0.5 * (1 / today.present + 1 / days[-1].present) ** 0.5
    return {
        "drift": min(quantile_distance(today, each) for each in days),
        "drifted": stands_apart(today, days, quantile_distance, _DRIFT_FLOOR, 1, chance),
    }


def _filled_in(history: ColumnHistory, settings: Validation) -> Iterator[Anomaly]:
    """A blank or one number in more rows than on any good day, as when a join fails for some of them."""
    name, quantiles = history.column.name, history.today.quantiles
    checks = settings.features.get(name) or FeatureChecks()

    def has_grown(share: float, before: list[float]) -> bool:
        return (
            share > max(before)
            and beyond_chance(share, median(before), history.rows)
            and stands_apart(share, before, difference, _FILLED_FLOOR, checks.tolerance or settings.tolerance)
        )

    def anomaly(check: Any, what: str, share: float, before: list[float]) -> Anomaly:
        message = f"{history.subject} is {what} in {share:.0%} of the rows; usually in {median(before):.0%}."
        return history.anomaly(check, message, share, median(before))

    blanks = history.missing, history.missing_before
    if settings.runs("missing", name) and checks.max_missing is None and has_grown(*blanks):
        yield anomaly("missing", "missing", *blanks)
    if settings.runs("distribution", name) and checks.max_distance is None and history.comparable:
        for value, count in Counter([] if history.belongs_to_day else quantiles).most_common(2):
            shares = count / len(quantiles), [day.quantiles.count(value) / len(quantiles) for day in history.days]
            if has_grown(*shares):
                yield anomaly("distribution", number_text(value), *shares)
