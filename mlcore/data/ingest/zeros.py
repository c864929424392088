"""The rows that `forecast.absent: zero` stands for."""

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import DAY
from mlcore.data.ingest.steps import DAY_MICROS, to_clock
from mlcore.data.ingest.timeline import Timeline, micros_of
from mlcore.records.data import Windowing


def last_label(table: pa.Table, windowing: Windowing) -> int:
    """The time up to which the rows show what was sold. Later ones can only be planned."""
    has_label = np.isfinite([table[name].to_numpy() for name in windowing.labels]).any(axis=0)
    return int(micros_of(table[windowing.time_column])[has_label].max(initial=np.iinfo(np.int64).min))


def zero_rows(timeline: Timeline, end: int, most: int | None = None) -> pa.Table:
    """A row for each step without one, from a series' first row up to the time `end`, or for the `most` last steps.

    Its labels are 0, and its other columns repeat the row before it.
    """
    windowing, table, times = timeline.windowing, timeline.table, timeline.times
    to_end = timeline.steps.between(times, np.array([end]))
    to_end -= timeline.steps.after(times, to_end) > end + _slack(timeline)
    is_last = np.diff(timeline.series, append=-1) != 0
    reach = np.minimum(np.where(is_last, to_end, np.diff(timeline.places, append=0) - 1), to_end)
    skipped = np.zeros_like(reach) if most is None else np.maximum(to_end - most, 0)
    counts = np.maximum(reach - skipped, 0)
    before = np.repeat(np.arange(len(times)), counts)
    steps = np.arange(len(before)) - (counts.cumsum() - counts - skipped)[before] + 1
    added = timeline.steps.after(times[before], steps)
    moved = (to_clock(added, windowing.timezone) // DAY_MICROS) - to_clock(
        times[before], windowing.timezone
    ) // DAY_MICROS
    days = table[DAY].cast(pa.int32()).fill_null(0).to_numpy()[before] + moved
    columns = {
        **dict.fromkeys(windowing.labels, pa.array(np.zeros(len(before)))),
        windowing.time_column: pa.array(added).cast(table[windowing.time_column].type),
        DAY: pa.array(days.astype(np.int32)).cast(pa.date32()),
    }
    rows = table.take(before)
    return pa.table({name: columns.get(name, rows[name]) for name in table.column_names})


def _slack(timeline: Timeline) -> int:
    """Rows of one step may differ a little in their times."""
    return min(timeline.windowing.step.seconds * 1_000_000, DAY_MICROS) // 2
