"""Finds the series in a sample of rows, for the draft of a forecast."""

import datetime as dt
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlcore.data.columns.cells import unmarked
from mlcore.data.columns.timestamp.timestamps import parse_times
from mlcore.data.columns.values import Guess
from mlcore.data.ingest.cadence import default_season, infer_step
from mlcore.data.ingest.series_keys import likely_key
from mlcore.errors import DataError
from mlcore.records.data import Step

_SEASONS_READ = 8
_LONGEST_WINDOW = 336


@dataclass(frozen=True)
class Series:
    time: str
    keys: list[str]
    static: list[str]
    step: Step
    input_window: int
    horizon: int
    first_day: dt.date
    last_day: dt.date


def find_series(label: Guess, columns: list[Guess], horizon: int | None) -> Series:
    if label.numbers is None:
        raise DataError(f"A forecast predicts numbers, and {label.name!r} holds other values. Name another column.")
    stamps = [each for each in columns if each.type == "timestamp"]
    if not stamps:
        raise DataError("A forecast needs a column of dates or times, and the files have none that mlcore can read.")
    time = max(stamps, key=lambda each: (not each.unfit, each.distinct))
    if time.unfit:
        raise DataError(f"{time.name!r} {time.unfit}.")
    instants = parse_times(unmarked(time.text), None, lambda _: time.day_first).instants.to_pandas()
    rows = pd.DataFrame(
        {each.name: each.text.to_pandas() for each in columns if each.type != "timestamp" and not each.width}
    )
    rows = rows.reindex(instants.index).fillna("").assign(**{time.name: instants})[instants.notna()]
    # A number can be a shop's id, but a name is more likely to be one.
    names = [each.name for each in columns if each.name in rows and each.type in ("category", "text")]
    keys = likely_key(rows[[*names, time.name]], time.name)
    keys = likely_key(rows, time.name) if keys is None else keys
    if keys is None:
        raise DataError(
            f"Many rows share a {time.name!r}, and no columns tell them apart as series. A forecast needs one row for "
            "each series and step, so sum the rows first."
        )
    series = rows.sort_values(time.name).groupby(keys or (lambda _: 0))
    intervals = series[time.name].diff().dt.total_seconds().to_numpy()
    if not (intervals > 0).any():
        raise DataError(f"No series has rows at two different times in {time.name!r}. A forecast needs a history.")
    step, length = infer_step(intervals[intervals > 0]), int(np.median(series.size()))
    season = default_season(step)
    horizon = horizon or max(1, min(season if season > 1 else 6, length // 8))
    window = max(min(season * _SEASONS_READ, max(_LONGEST_WINDOW, season)), 2 * horizon, 8)
    static = [name for name in rows if name not in (*keys, time.name) and series[name].nunique().max() == 1]
    days = instants.min().date(), instants.max().date()
    return Series(time.name, keys, static, step, max(2, min(window, length)), horizon, *days)
