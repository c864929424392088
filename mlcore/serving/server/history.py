"""Fills in a request's history from the newest day's state, and refuses where that would be out of date."""

import datetime as dt
import logging
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.config.durations import Duration
from mlcore.config.history import HistoryColumn
from mlcore.data.columns.declared import MOMENT
from mlcore.data.columns.timestamp.clock import day_starts, local_days
from mlcore.data.columns.timestamp.timestamps import INSTANT
from mlcore.data.events.lookup import HistoryLookup
from mlcore.data.events.needs import DAY, Span
from mlcore.data.events.rows import Look
from mlcore.errors import DataError, MissingDataError, MlcoreError

log = logging.getLogger(__name__)


class NightlyHistory:
    """The history columns of one version that share a `delay`, or have none."""

    def __init__(self, config: Pipeline, features: dict[str, HistoryColumn], max_days: int) -> None:
        local = config.beam.model_copy(update={"args": []})
        self._config, self._max_days = config.model_copy(update={"features": features, "beam": local}), max_days
        self.columns, self.delay = list(features), next(iter(features.values())).history.delay
        self.keys = {name: each.history.by for name, each in features.items()}
        self._lookup: HistoryLookup | None = None

    @classmethod
    def all_of(cls, config: Pipeline, max_days: int) -> list["NightlyHistory"]:
        groups: dict[Duration | None, dict[str, HistoryColumn]] = {}
        for name, feature in config.features.items():
            if isinstance(feature, HistoryColumn):
                groups.setdefault(feature.history.delay, {})[name] = feature
        return [cls(config, features, max_days) for features in groups.values()]

    @property
    def day(self) -> dt.date | None:
        """The state is as this day began."""
        return self._lookup.days.last if self._lookup else None

    @property
    def problem(self) -> str | None:
        is_current = self.day and (self._config.schedule.local_day() - self.day).days <= self._max_days
        return None if is_current or self.delay is not None else self._behind(self.columns[0])

    def refresh(self, last_run: dt.date) -> None:
        """Takes the newest day that the events reach. It runs no query: those are taken as the nights read them."""
        today = self._config.schedule.local_day()
        days = sorted({today, today - DAY, min(last_run + DAY, today), last_run}, reverse=True)
        for day in (day for day in days if day >= (self.day or day)):
            try:
                # With the day before, for rows whose time is just before midnight.
                lookup = HistoryLookup.open(self._config, Span(day - DAY, day), Look(refresh=False))
            except MlcoreError as error:
                log.log(
                    logging.WARNING if day == days[-1] else logging.DEBUG, "serve: no history for %s. %s", day, error
                )
                continue
            old = self._lookup
            if not old or (old.days, old.indexes, old.known) != (lookup.days, lookup.indexes, lookup.known):
                # One row loads the events, so that no request waits for that.
                keys = {key: pa.nulls(1, pa.string()) for by in self.keys.values() for key in by}
                self._filled(lookup, pa.table(keys), self.columns, self._start(np.array([day - DAY], "datetime64[D]")))
                self._lookup = lookup
            return

    def filled(self, rows: pa.Table, columns: Collection[str], moments: np.ndarray) -> pa.Table:
        lookup, name = self._lookup, next(iter(columns))
        days = local_days(moments, self._config.schedule.timezone).astype("datetime64[D]")
        if self.delay is not None:
            if lookup and days.max().item() <= lookup.days.last and days.min().item() >= lookup.days.first:
                return self._filled(lookup, rows, columns, moments)
            raise DataError(
                f"The history {name!r} counts events up to {self.delay} before the row's time, which a nightly state "
                f"does not have. Send the inputs {', '.join(columns)}."
            )
        if lookup is None or (days.max().item() - lookup.days.last).days > self._max_days:
            raise MissingDataError(self._behind(name))
        if days.min().item() < lookup.days.first:
            raise DataError(f"The history {name!r} is not loaded for rows before {lookup.days.first}. Send its values.")
        return self._filled(lookup, rows, columns, self._start(np.minimum(days, np.datetime64(lookup.days.last))))

    def _behind(self, name: str) -> str:
        state = f"has the events only up to {self.day - DAY}" if self.day else "could not be loaded"
        return f"The history {name!r} {state}. Send its values, or see that the events and the nightly run arrive."

    def _start(self, days: np.ndarray) -> np.ndarray:
        return day_starts(days, self._config.schedule.timezone)

    @staticmethod
    def _filled(lookup: HistoryLookup, rows: pa.Table, columns: Collection[str], moments: np.ndarray) -> pa.Table:
        return lookup.filled(rows.append_column(MOMENT, pa.array(moments, INSTANT)), columns).drop([MOMENT])
