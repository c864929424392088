"""What a history, an outcome and an active entity are. Training, the gate, the monitor and predictions all ask here."""

import functools
from dataclasses import dataclass

import numpy as np

from mlcore.config import Pipeline
from mlcore.config.durations import Duration
from mlcore.config.events import Outcome, is_of_label, label_lag_days
from mlcore.data.columns.timestamp.clock import day_starts, local_days, moved
from mlcore.data.events.index import BLANK
from mlcore.data.events.needs import DAY, KeyedLog, Span
from mlcore.data.events.windows import Slices, SortedEvents

TOO_EARLY = "__mlcore_too_early"
"""1 for a row whose cutoff the events do not reach yet."""


@dataclass(frozen=True)
class Measures:
    """Rows, by their keys and moments, against the events of one grouping. `known` are the days that the log covers."""

    config: Pipeline
    grouping: KeyedLog
    timeline: SortedEvents
    known: Span

    def columns(self, keys: np.ndarray, moments: np.ndarray) -> dict[str, np.ndarray]:
        """The histories, and the label if it is an outcome of this grouping."""
        columns, outcome = self.histories(keys, moments), self.config.outcome
        if outcome and KeyedLog.of(outcome) == self.grouping:
            labels = self._outcomes(outcome, self.timeline.numbers_of(keys), moments)
            # Without a key there is no telling what followed.
            columns[self.config.label[0]] = np.where(keys == BLANK, np.nan, labels)
        return columns

    def histories(self, keys: np.ndarray, moments: np.ndarray) -> dict[str, np.ndarray]:
        """The grouping's history columns, in which NaN is a missing value, and TOO_EARLY."""
        config, numbers = self.config, self.timeline.numbers_of(keys)
        columns = {TOO_EARLY: np.zeros(len(keys))}

        @functools.cache
        def edge(delay: Duration | None, over: Duration | None) -> tuple[np.ndarray, np.ndarray]:
            """A time for each row, and where it lies among the events. Histories share most of these."""
            times = self._back(edge(delay, None)[0], over) if over else self._cutoffs(moments, delay)
            return times, self.timeline.position(numbers, times)

        for name, history in config.histories.items():
            if KeyedLog.of(history) != self.grouping:
                continue
            cutoffs, stop = edge(history.delay, None)
            ends = cutoffs
            if is_of_label(config, history):
                ends = np.minimum(cutoffs, self._unknown_from(cutoffs))
                stop = self.timeline.position(numbers, ends)
            too_early = ends > self._edges[1]
            columns[TOO_EARLY][too_early] = 1
            for column, (take, over) in history.columns(name).items():
                slices = Slices(np.minimum(edge(history.delay, over)[1], stop), stop)
                columns[column] = self.timeline.summary(take, history.of, slices, cutoffs)
                columns[column][too_early] = np.nan
        return columns

    def active_keys(self, start: int) -> np.ndarray:
        """For each of the timeline's keys, whether `data.each` has a row for it on the day that begins at `start`."""
        assert self.config.data.each
        numbers, end = np.arange(len(self.timeline.keys)), np.array([start])
        first = self.timeline.position(numbers, self._back(end, self.config.data.each.active))
        return np.asarray(first < self.timeline.position(numbers, end))

    def _outcomes(self, outcome: Outcome, numbers: np.ndarray, moments: np.ndarray) -> np.ndarray:
        # A row with a time of its own is often an event too, and must not be its own outcome.
        after = int(bool(self.config.data.time_column))
        starts, ends = moments + after, moved(moments, outcome.within, self._zone) + after
        slices = Slices(*(self.timeline.position(numbers, times) for times in (starts, ends)))
        found = self.timeline.summary("sum" if outcome.of else "count", outcome.of, slices, ends)
        is_covered = (self._edges[0] <= starts) & (ends <= self._edges[1])
        return np.where(is_covered, np.minimum(found, 1) if outcome.take == "any" else found, np.nan)

    def _cutoffs(self, moments: np.ndarray, delay: Duration | None) -> np.ndarray:
        return day_starts(local_days(moments, self._zone), self._zone) if delay is None else self._back(moments, delay)

    def _unknown_from(self, cutoffs: np.ndarray) -> np.ndarray:
        """The time of the first of the pipeline's own rows whose label is not known at the cutoff."""
        if outcome := self.config.outcome:
            return self._back(cutoffs, outcome.within) + int(not self.config.data.time_column)
        return day_starts(local_days(cutoffs, self._zone) - label_lag_days(self.config) + 1, self._zone)

    def _back(self, times: np.ndarray, by: Duration) -> np.ndarray:
        # Adding no time must not move the second of two equal clock times to the first.
        return moved(times, by, self._zone, -1) if by.seconds else times

    @functools.cached_property
    def _edges(self) -> np.ndarray:
        """The instants at which the log begins and ends."""
        return day_starts(np.array([self.known.first, self.known.last + DAY], "datetime64[D]"), self._zone)

    @property
    def _zone(self) -> str:
        return self.config.schedule.timezone
