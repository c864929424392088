"""Rows put in order of series and step, and the windows that can be cut from them.

A window is named by its origin: the row, with a label, on which its history ends. Training and prediction both cut
their windows here.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.declared import DAY
from mlcore.data.columns.timestamp.clock import DAY_MICROS, local_days
from mlcore.data.ingest.steps import Steps
from mlcore.records.data import Windowing

ABSENT = -1
_NAMED_SERIES = 10
_SEASONS_SEARCHED = 4
_FEWEST_CONFLICTS = 10
# A series' own step is read from so many of its newest intervals.
_FEWEST_INTERVALS, _MOST_INTERVALS = 2, 6
# Wide enough for February to pass as a month.
_UNEVENNESS = 0.12
_OTHER_STEP_FACTOR = 1.5


class Timeline:
    """One row for each step of each series. Of several, the last one that has a label is kept."""

    def __init__(self, table: pa.Table, windowing: Windowing) -> None:
        self.windowing, self.steps = windowing, Steps(windowing)
        series, times = series_of(table, windowing.keys), micros_of(table[windowing.time_column])
        labels = np.stack([table[name].to_numpy() for name in windowing.labels], axis=1)
        has_label = np.isfinite(labels).any(axis=1)
        places = _places(series, times, self.steps)
        self._order = np.lexsort((has_label, places))
        self._firsts = np.flatnonzero(np.diff(places[self._order], prepend=-1))
        self._has_label = has_label[self._order]
        kept = self._order[np.flatnonzero(np.diff(places[self._order], append=-1))]

        self.table = table.take(kept).combine_chunks()
        duplicates = table.num_rows - len(kept)
        winners = np.repeat(kept, np.diff(self._firsts, append=len(places)))
        days = table[DAY].cast(pa.int32()).fill_null(0).to_numpy()
        differs = (np.abs(labels[self._order] - labels[winners]) > 0).any(axis=1)
        timed = self._order[self._has_label]
        timed = timed[np.lexsort((times[timed], series[timed]))] if duplicates else timed
        own_steps = _own_steps(series[timed], self.steps.intervals(times[timed]), series.max(initial=-1) + 1)
        # Where absent rows are zeros, rows that come once a week say nothing about the step.
        is_off_step = (own_steps < 1) | ((own_steps > 1) & (not windowing.absent_is_zero))
        self.off_step = is_off_step[series[kept]]
        """For each row, whether its series has a step of its own, as weekly totals have among daily ones."""
        differs &= (days[self._order] == days[winners]) & ~is_off_step[series[self._order]]
        mixed = np.bincount(series[self._order], differs) >= np.maximum(
            _FEWEST_CONFLICTS, np.bincount(series[kept]) / 2
        )
        self.repeats = Counter(duplicates=duplicates, conflicts=int(differs.sum()), mixed=int(mixed.sum()))
        """The rows that gave way to another; those of them that had other labels, though they came on the same day and
        so were not corrected; and the series that have such a row on most steps, and so are really several."""
        self.series, self.times = series[kept], times[kept]
        self.places = places[kept]
        """Ascending. Within a series, the difference of two is a number of steps."""
        self.labels = np.where(np.isfinite(labels[kept]), labels[kept], np.nan)
        self.labelled = np.flatnonzero(has_label[kept])

        # A stretch is a run of labelled rows with no long gap in it.
        at = self.places[self.labelled]
        follows = np.diff(self.series[self.labelled], prepend=-1) == 0
        self.gaps = np.where(follows, np.diff(at, prepend=0) - 1, 0)
        """For each labelled row, the steps without a label just before it."""
        opens = ~follows | (self.gaps > windowing.max_gap)
        stretch = np.cumsum(opens) - 1
        self.behind, self.ahead = np.zeros((2, len(kept)), np.int64)
        """For a labelled row, the steps of its stretch up to and with it, and those after it."""
        self.behind[self.labelled] = at - at[opens][stretch] + 1
        self.ahead[self.labelled] = at[np.roll(opens, -1)][stretch] - at

    def least(self, values: np.ndarray) -> np.ndarray:
        """Given integers for the rows as they came, the least among each step's labelled rows."""
        highest = np.iinfo(np.int32).max
        return np.minimum.reduceat(np.where(self._has_label, values[self._order], highest), self._firsts)

    def origins(self, is_target: np.ndarray, partial: bool = False) -> np.ndarray:
        """The windows with enough history, whose horizon begins among the target rows.

        It also stays in their stretch, or with `partial` at least begins there.
        """
        rows, following = self.labelled[:-1], self.labelled[1:]
        horizon = self.windowing.horizon
        fits = (self.behind[rows] >= self.windowing.min_history) & (self.ahead[rows] >= (1 if partial else horizon))
        return rows[fits & is_target[following] & (self.gaps[1:] < horizon) & ~self.off_step[rows]]

    def named(self, rows: np.ndarray) -> str:
        """For a message: how many series these rows are of, and the keys of the first few."""
        if not self.windowing.keys:
            return "the series"
        firsts = np.searchsorted(self.series, np.unique(self.series[rows]))
        shown = self.table.select(self.windowing.keys).take(firsts[:_NAMED_SERIES]).to_pylist()
        names = ["/".join(map(repr, each.values())) for each in shown] + ["..."] * (len(firsts) > _NAMED_SERIES)
        return f"{len(firsts):,} series ({', '.join(names)})"

    def off_step_note(self) -> str:
        return (
            f"The rows of {self.named(self.off_step)} come at another step than {self.windowing.step}, so they are "
            "left out and get no forecast. Give them a pipeline of their own, or bring them to one row for each step. "
            "If a step without a row had a value of 0, set `forecast.absent: zero`."
        )

    def rows_at(self, origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The rows that lie these steps after each origin, as [origins, offsets], or ABSENT."""
        wanted = self.places[origins, None] + offsets
        rows = np.minimum(np.searchsorted(self.places, wanted), len(self.places) - 1)
        return np.where((self.places[rows] == wanted) & (self.series[rows] == self.series[origins, None]), rows, ABSENT)

    def horizon_rows(self, origins: np.ndarray) -> np.ndarray:
        return self.rows_at(origins, np.arange(1, self.windowing.horizon + 1))

    def labels_at(self, rows: np.ndarray) -> np.ndarray:
        return np.where((rows == ABSENT)[..., None], np.nan, self.labels[rows])

    def times_at(self, origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """In microseconds: each row's own time, or where there is no row, the time that it would have."""
        rows = self.rows_at(origins, offsets)
        return np.where(rows == ABSENT, self.steps.after(self.times[origins, None], offsets), self.times[rows])

    def inputs(self, origins: np.ndarray, names: Iterable[str]) -> dict[str, pa.Array]:
        """A model's raw inputs: a value for each static one, and a list of steps for each of the others."""
        windowing = self.windowing
        offsets = np.arange(1 - windowing.input_window, windowing.horizon + 1)
        rows = np.where(offsets > -self.behind[origins, None], self.rows_at(origins, offsets), ABSENT)
        columns = {}
        for name in names:
            column, shape = self.table[name].combine_chunks(), windowing.shapes[name]
            if not shape:
                columns[name] = column.take(origins)
                continue
            (steps,) = shape
            if name == windowing.time_column:
                values = pa.array(self.times_at(origins, offsets[:steps]).ravel()).cast(column.type)
            else:
                chosen = rows[:, :steps].ravel()
                values = column.take(pa.array(chosen, mask=chosen == ABSENT))
            columns[name] = pa.FixedSizeListArray.from_arrays(values, steps)
        return columns

    def naive(self, origins: np.ndarray) -> np.ndarray:
        """[origins, horizon, labels]: the newest known value a whole number of seasons earlier, else the last one."""
        season = self.windowing.season
        offsets = np.arange(self.windowing.horizon) % season + 1 - season
        values = self.labels_at(self.rows_at(origins, offsets))
        for back in range(1, _SEASONS_SEARCHED):
            unknown = np.flatnonzero(np.isnan(values).any(axis=(1, 2)))
            earlier = self.labels_at(self.rows_at(origins[unknown], offsets - back * season))
            values[unknown] = np.where(np.isnan(values[unknown]), earlier, values[unknown])
        return np.where(np.isnan(values), self.labels[origins, None], values)

    def scales(self, origins: np.ndarray) -> np.ndarray:
        """[origins, labels]: the mean absolute change over a season, in all the series' history.

        Until that shows a change, as in the first year of weekly data, it is over one step. It is 0 if there is none.
        """
        over_season, over_step = (self._mean_changes(steps)[origins] for steps in (self.windowing.season, 1))
        return np.where(over_season > 0, over_season, over_step)

    def _mean_changes(self, steps: int) -> np.ndarray:
        earlier = self.rows_at(np.arange(len(self.places)), np.array([-steps]))[:, 0]
        changes = pd.DataFrame(np.abs(self.labels - self.labels_at(earlier)))
        totals, counts = (each.groupby(self.series).cumsum() for each in (changes.fillna(0), changes.notna()))
        return np.asarray(totals / counts.clip(lower=1))


def series_of(table: pa.Table, keys: Sequence[str]) -> np.ndarray:
    """Series are numbered in the order of their first rows. A blank in a key is a value like any other."""
    series = np.zeros(table.num_rows, np.int64)
    for key in keys:
        values = table[key].combine_chunks().dictionary_encode(null_encoding="encode")
        pairs = pa.array(series * len(values.dictionary) + values.indices.to_numpy())
        series = pairs.dictionary_encode().indices.to_numpy().astype(np.int64)
    return series


def joined_keys(table: pa.Table, keys: Sequence[str]) -> pa.Array:
    """One text for each row, which is the same throughout a series."""
    columns = [table[key].combine_chunks() for key in keys]
    return columns[0] if len(keys) == 1 else pc.binary_join_element_wise(*columns, "\x1f", null_handling="replace")


def micros_of(times: pa.ChunkedArray) -> np.ndarray:
    return times.cast(pa.int64()).to_numpy()


def _own_steps(series: np.ndarray, intervals: np.ndarray, count: int) -> np.ndarray:
    """For each series, its own step in the pipeline's steps: 1, unless its newest rows keep to quite another.

    `series` is of the labelled rows in order, and `intervals` lie between those.
    """
    counts = (np.diff(series) == 0) & (intervals > 0)
    owners, intervals = series[1:][counts], intervals[counts]
    age = np.cumsum(np.bincount(owners))[owners] - 1 - np.arange(len(owners))
    newest, is_new = np.full((count, _MOST_INTERVALS), np.nan), age < _MOST_INTERVALS
    newest[owners[is_new], age[is_new]] = intervals[is_new]
    found = np.isfinite(newest).sum(axis=1)
    typical = np.sort(newest)[np.arange(count), (found - 1) // 2]
    ratios = newest / typical[:, None]
    # An absent row doubles an interval. Rows that come only now and then have intervals of any length.
    is_regular = ~(np.abs(ratios - ratios.round().clip(1)) > _UNEVENNESS).any(axis=1)
    is_regular &= (3 * (ratios.round() == 1).sum(axis=1) >= 2 * found) & (found >= _FEWEST_INTERVALS)
    return np.where(is_regular & (np.maximum(typical, 1 / typical) >= _OTHER_STEP_FACTOR), typical, 1)


def _places(series: np.ndarray, times: np.ndarray, steps: Steps) -> np.ndarray:
    """Each row goes to the nearest step, counted from its series' last row."""
    last = np.full(series.max(initial=-1) + 1, np.iinfo(np.int64).min)
    np.maximum.at(last, series, times)
    back = steps.between(times, last[series])
    span = back.max(initial=0) + 1
    return (series + 1) * span - back


def last_label(table: pa.Table, windowing: Windowing) -> int:
    """The time up to which the rows show what was sold. Later ones can only be planned."""
    has_label = np.isfinite([table[name].to_numpy() for name in windowing.labels]).any(axis=0)
    return int(micros_of(table[windowing.time_column])[has_label].max(initial=np.iinfo(np.int64).min))


def zero_rows(timeline: Timeline, end: int, most: int | None = None) -> pa.Table:
    """A row for each step without one, from a series' first row up to the time `end`, or for the `most` last steps.

    These are the rows that `forecast.absent: zero` stands for. The labels of each are 0, and its other columns repeat
    the row before it.
    """
    windowing, table, times = timeline.windowing, timeline.table, timeline.times
    to_end = timeline.steps.between(times, np.array([end]))
    # Rows of one step may differ a little in their times.
    slack = min(windowing.step.seconds * 1_000_000, DAY_MICROS) // 2
    to_end -= timeline.steps.after(times, to_end) > end + slack
    is_last = np.diff(timeline.series, append=-1) != 0
    reach = np.minimum(np.where(is_last, to_end, np.diff(timeline.places, append=0) - 1), to_end)
    skipped = np.zeros_like(reach) if most is None else np.maximum(to_end - most, 0)
    counts = np.maximum(reach - skipped, 0)
    before = np.repeat(np.arange(len(times)), counts)
    steps = np.arange(len(before)) - (counts.cumsum() - counts - skipped)[before] + 1
    added = timeline.steps.after(times[before], steps)
    moved = local_days(added, windowing.timezone) - local_days(times[before], windowing.timezone)
    days = table[DAY].cast(pa.int32()).fill_null(0).to_numpy()[before] + moved
    columns = {
        **dict.fromkeys(windowing.labels, pa.array(np.zeros(len(before)))),
        windowing.time_column: pa.array(added).cast(table[windowing.time_column].type),
        DAY: pa.array(days.astype(np.int32)).cast(pa.date32()),
    }
    rows = table.take(before)
    return pa.table({name: columns.get(name, rows[name]) for name in table.column_names})
