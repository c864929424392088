"""Exact summaries of the events in a window of time, for many keys and windows at once.

Sorted by key and time, a window's events are one slice. No summary walks its slice, so a key with millions of events
costs no more than many small ones. Each depends on the window's own events alone, down to the last digit: not on their
order, nor on which other events were loaded.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mlcore.config.history import Take
from mlcore.data.columns.timestamp.clock import DAY_MICROS

_DIGIT_BITS = 32
_SMALLEST_DIGIT = -160
"""The exponent at which sums stop. float32, which the model takes, ends at -149."""


@dataclass(frozen=True)
class Slices:
    """For each window, its first event and the one after its last."""

    first: np.ndarray
    stop: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return np.asarray(self.stop - self.first)


class SortedEvents:
    """Events in the order of key and time. A key is a uint64, a time is in microseconds, and a missing value is NaN."""

    def __init__(self, keys: np.ndarray, times: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
        # A stable sort merges the runs in which the events are stored, and then finds the times nearly in order.
        by_key = np.argsort(keys, kind="stable")
        keys, times = keys[by_key], times[by_key]
        is_first = np.append(True, keys[1:] != keys[:-1])[: len(keys)]
        places = _places(np.cumsum(is_first) - 1, times)
        by_time = np.argsort(places, kind="stable")
        order = by_key[by_time]
        self.keys: np.ndarray = keys[is_first]
        self._starts = np.append(np.flatnonzero(is_first), len(keys))
        self._places = places[by_time]
        self._times = times[by_time]
        self._values = {name: _Values(column[order]) for name, column in values.items()}

    def numbers_of(self, keys: np.ndarray) -> np.ndarray:
        """The position of each key among `self.keys`, or -1 for one without events."""
        if not len(self.keys):
            return np.full(len(keys), -1)
        found = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[found] == keys, found, -1)

    def only(self, keys: np.ndarray) -> Self:
        """The events of these keys, so that a few rows pay for their own events and not for all."""
        numbers = self.numbers_of(np.unique(keys))
        numbers = numbers[numbers >= 0]
        first, sizes = self._starts[numbers], self._starts[numbers + 1] - self._starts[numbers]
        chosen = np.repeat(first - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        values = {name: each.values[chosen] for name, each in self._values.items()}
        return type(self)(np.repeat(self.keys[numbers], sizes), self._times[chosen], values)

    def position(self, numbers: np.ndarray, times: np.ndarray) -> np.ndarray:
        """For each key, by its number, where its events at or after the time begin."""
        return np.searchsorted(self._places, _places(numbers, times))

    def summary(self, take: Take, of: str | None, slices: Slices, cutoffs: np.ndarray) -> np.ndarray:
        """One float64 for each slice."""
        if take == "count":
            return slices.sizes.astype(np.float64)
        if take == "since_last":
            days, held = np.full(len(cutoffs), np.nan), slices.sizes > 0
            days[held] = (cutoffs[held] - self._times[slices.stop[held] - 1]) / DAY_MICROS
            return days
        assert of
        values = self._values[of]
        match take:
            case "sum":
                return values.sums(slices)
            case "mean":
                counts = values.counts(slices)
                return np.asarray(values.sums(slices) / np.where(counts > 0, counts, np.nan))
            case "min":
                return values.extremes(np.fmin, slices)
            case "max":
                return values.extremes(np.fmax, slices)
            case "distinct":
                return values.distinct(slices)
            case "last":
                return values.extremes(np.fmax, self._latest(values, slices))

    def _latest(self, values: "_Values", slices: Slices) -> Slices:
        """Of each slice, the events at the last time that has a value. Among those the greatest counts as the last,
        since a database gives them in no fixed order."""
        first, stop, held = np.zeros_like(slices.first), np.zeros_like(slices.stop), values.counts(slices) > 0
        stop[held] = np.searchsorted(values.present_before, values.present_before[slices.stop[held]])
        first[held] = np.searchsorted(self._places, self._places[stop[held] - 1])
        return Slices(first, stop)


@dataclass
class _Values:
    """One column of a timeline."""

    values: np.ndarray

    @cached_property
    def present_before(self) -> np.ndarray:
        return _running(~np.isnan(self.values))

    def counts(self, slices: Slices) -> np.ndarray:
        return np.asarray(self.present_before[slices.stop] - self.present_before[slices.first])

    def sums(self, slices: Slices) -> np.ndarray:
        sums = np.zeros(len(slices.first))
        for unit, running in self._running_digits:
            sums += unit * (running[slices.stop] - running[slices.first])
        return sums

    def extremes(self, choose: np.ufunc, slices: Slices) -> np.ndarray:
        """Climbs a segment tree: each level holds the choice from two neighbours of the level below."""
        found = np.full(len(slices.first), np.nan)
        level, waiting = self.values, np.flatnonzero(slices.sizes)
        first, stop = slices.first[waiting], slices.stop[waiting]
        while len(waiting):
            # An end that is chosen again on the next level does no harm to a minimum or a maximum.
            found[waiting] = choose(found[waiting], choose(level[first], level[stop - 1]))
            first, stop = (first + 1) // 2, stop // 2
            goes_on = first < stop
            waiting, first, stop = waiting[goes_on], first[goes_on], stop[goes_on]
            level = choose(level[:-1:2], level[1::2])
        return found

    def distinct(self, slices: Slices) -> np.ndarray:
        """The values in each slice, less those that repeat an earlier one of the same slice."""
        earlier, later = self._repeats
        counts, waiting = self.counts(slices), np.lexsort((slices.first, slices.stop))
        while len(waiting):
            # Where both ends rise from slice to slice, a repeat lies in a run of them. They do, but for a clock change.
            rises = slices.first[waiting] == np.maximum.accumulate(slices.first[waiting])
            chosen, waiting = waiting[rises], waiting[~rises]
            begins = np.searchsorted(slices.stop[chosen], later, "right")
            ends = np.maximum(np.searchsorted(slices.first[chosen], earlier, "right"), begins)
            size = len(chosen) + 1
            counts[chosen] -= np.cumsum(np.bincount(begins, minlength=size) - np.bincount(ends, minlength=size))[:-1]
        return counts.astype(np.float64)

    @cached_property
    def _running_digits(self) -> list[tuple[float, np.ndarray]]:
        """Running sums of floats would carry the rounding of all earlier events into each window. So the values are
        cut into digits of 32 bits, whose running sums are exact. The highest digit comes first, with its unit."""
        rest, digits = np.nan_to_num(self.values), []
        highest = int(np.frexp(np.abs(rest).max(initial=0))[1])
        for exponent in range(highest - highest % _DIGIT_BITS, _SMALLEST_DIGIT - 1, -_DIGIT_BITS):
            if not rest.any():
                break
            digit = np.trunc(rest * 2.0**-exponent)
            rest -= digit * 2.0**exponent
            digits.append((2.0**exponent, _running(digit.astype(np.int64))))
        return digits

    @cached_property
    def _repeats(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of each two events that have the same value, with no third between them that has it."""
        order = np.argsort(self.values, kind="stable")
        same = self.values[order[1:]] == self.values[order[:-1]]
        return order[:-1][same], order[1:][same]


def _places(numbers: np.ndarray, times: np.ndarray) -> np.ndarray:
    """NumPy sorts and searches complex numbers by their real part first. Microseconds are exact until 2255."""
    places = np.empty(len(numbers), np.complex128)
    places.real, places.imag = numbers, times
    return places


def _running(counts: np.ndarray) -> np.ndarray:
    running = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=running[1:])
    return running
