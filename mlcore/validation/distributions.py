"""Each column's distribution on the newest day and on the good days before it, ready to be drawn."""

from collections.abc import Collection

import numpy as np

from mlcore.data.columns import values_of
from mlcore.data.columns.declared import Column
from mlcore.data.ingest.profiles import ColumnProfile, Profile, pooled_values
from mlcore.records.validation import Distribution

_BINS = 16
_VALUES = 8
_COLUMNS = 200


def distributions(
    columns: list[Column], newest: Profile, window: list[Profile], anomalous: Collection[str | None]
) -> list[Distribution]:
    """Anomalous columns first, so that a very wide table loses none of those."""
    found = []
    for column in sorted(columns, key=lambda column: column.name not in anomalous)[:_COLUMNS] if newest.rows else []:
        today, days = newest.columns[column.name], [profile.columns[column.name] for profile in window]
        present = sum(day.present for day in days)
        shares = _values(today, days) if values_of(column.type).measure is None else _bins(today, days)
        fields = {
            "column": column.name,
            "measure": "element" if column.shape else values_of(column.type).measure or "value",
            "newest_missing": 1 - today.present / newest.rows,
            "window_missing": 1 - present / sum(profile.rows for profile in window) if window else None,
            "anomalous": column.name in anomalous,
        }
        found.append(Distribution.model_validate(shares | fields))
    return found


def _values(today: ColumnProfile, days: list[ColumnProfile]) -> dict[str, object]:
    pooled, present = pooled_values(days), max(sum(day.total for day in days), 1)
    newest = {value: today.share(value) for value in today.values}
    window = {value: rows / present for value, rows in pooled.most_common(_VALUES)}
    labels = sorted(window | newest, key=lambda value: -max(newest.get(value, 0), window.get(value, 0)))[:_VALUES]
    return {
        "kind": "values",
        "labels": labels,
        "newest": [newest.get(value, 0.0) for value in labels],
        "window": [pooled[value] / present for value in labels] if days else None,
    }


def _bins(today: ColumnProfile, days: list[ColumnProfile]) -> dict[str, object]:
    measured = [day for day in [today, *days] if day.quantiles]
    # Without each day's extremes, which would squeeze all else into one bin.
    low = min((day.quantiles[1] for day in measured), default=0.0)
    high = max((day.quantiles[-2] for day in measured), default=0.0)
    if all(day.whole for day in measured) and high - low < 2 * _BINS:
        edges = low - 0.5 + np.arange(high - low + 2)
    else:
        edges = np.histogram_bin_edges([low, high], _BINS)
    return {
        "kind": "bins",
        "edges": edges.tolist(),
        "newest": _shares([today], edges),
        "window": _shares(days, edges) if days else None,
    }


def _shares(days: list[ColumnProfile], edges: np.ndarray) -> list[float]:
    """Read off each day's quantiles, between which the values are taken to lie evenly."""
    total = np.zeros(len(edges) - 1)
    bounds = np.concatenate([[np.nextafter(edges[0], -np.inf)], edges[1:]])
    for day in days:
        if day.quantiles:
            total += day.present * np.diff(np.interp(bounds, day.quantiles, np.linspace(0, 1, len(day.quantiles))))
    return list((total / max(sum(day.present for day in days), 1)).round(4).tolist())
