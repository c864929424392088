"""Finds columns that give the label away, and so are probably unknown when a prediction is needed."""

import re

import numpy as np
import pyarrow as pa

from mlcore.data.columns.cells import mask
from mlcore.data.columns.values import Guess
from mlcore.data.ingest.entities import Values, names_entities

_FEWEST_ROWS = 50
_LEAKING_ERROR = 0.01
"""Of the error of knowing nothing."""
_FEWEST_MISSES = 10
"""That guessing would make. Among fewer, a column may make none by luck."""
_EXACT_ERROR = 1e-6
_MOST_TERMS = 200
_KEY_SAMPLE_ROWS = 50_000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|no|nr|number))$|I[dD]$")


def find_leaks(label: Guess, regresses: bool, columns: list[Guess]) -> dict[str, str]:
    """The reason for each such column."""
    target = label.numbers if regresses and label.numbers is not None else _codes(label.text)
    known = ~np.isnan(target)
    if known.sum() < _FEWEST_ROWS:
        return {}
    leaks = {}
    for column in columns:
        if not column.width and column.type != "image":  # The model never sees an image's path.
            # Neighbours in time are alike in any smooth series, so of a time it only counts whether there is one.
            cells = column.text.is_valid() if column.type == "timestamp" else column.text
            values = _codes(cells) if column.numbers is None else column.numbers
            # The model cannot look up a measurement's value as it can a category, unless few values repeat often.
            is_code = column.type == "category" or column.distinct < known.sum() / 10
            if _neighbour_error(values[known], target[known], regresses, is_code) < _LEAKING_ERROR:
                leaks[column.name] = f"gives the label away: it alone predicts {label.name!r} almost perfectly"
    if regresses:
        terms = _exact_terms(target, {each.name: each.numbers for each in columns if each.numbers is not None})
        formula = f"gives the label away: {label.name!r} can be computed from {' and '.join(map(repr, terms))}"
        leaks |= dict.fromkeys(terms, formula)
    return leaks


def find_entity_key(label: Guess, regresses: bool, columns: list[Guess]) -> str | None:
    """The column, such as a customer's id, whose rows are nearly equal and share their label."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(mask(label.text.is_valid())))[:_KEY_SAMPLE_ROWS]

    def values(column: Guess, as_numbers: bool) -> Values:
        cells = pa.array(column.numbers, from_pandas=True) if as_numbers else column.text
        return Values.of(column.name, cells.take(order), not as_numbers and column.type != "text")

    labels = [values(label, regresses)]
    features = [values(each, each.type == "number" and not each.width) for each in columns if not each.unfit]
    for column in sorted(columns, key=lambda each: not _ID_NAME.search(each.name)):
        key, others = values(column, False), [each for each in features if each.name != column.name]
        # A measurement, such as an income, may tell customers apart too. The run finds that by itself.
        may_be_key = column.type != "number" or _ID_NAME.search(column.name)
        # An id with many rows, such as a shop's, is likelier to be a feature.
        if may_be_key and names_entities(key, others if key.distinct > len(order) / 20 else features, labels):
            return column.name
    return None


def _codes(text: pa.Array) -> np.ndarray:
    return np.asarray(text.dictionary_encode().indices.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _neighbour_error(values: np.ndarray, target: np.ndarray, regresses: bool, is_code: bool) -> float:
    """The error of guessing each label from the row with the nearest value, over that of guessing from any row."""

    def errors(labels: np.ndarray) -> np.ndarray:
        steps = np.diff(labels)
        return np.asarray(steps**2 if regresses else steps != 0)

    # Shuffled first, so that the order of the file does not decide among equal values.
    shuffled = np.random.default_rng(0).permutation(len(target))
    values, target = values[shuffled], target[shuffled]
    order = np.argsort(values, kind="stable")
    chance, nearest = errors(target), errors(target[order])
    # One code says nothing about the next, so only neighbours with the same code count, if there are enough.
    alike = np.diff(np.nan_to_num(values[order], nan=-0.5)) == 0
    if is_code and alike.mean() > 0.25 and np.count_nonzero(chance[alike]) >= _FEWEST_MISSES:
        nearest = nearest[alike]
    return float(nearest.mean() / chance.mean()) if chance.any() else 1.0


def _exact_terms(target: np.ndarray, columns: dict[str, np.ndarray]) -> list[str]:
    """The columns of which the label is a weighted sum, if there are any."""
    names = [name for name, values in columns.items() if np.isnan(values[~np.isnan(target)]).mean() < 0.1]
    if not 0 < len(names) <= _MOST_TERMS:
        return []
    table = np.column_stack([target, *(columns[name] for name in names)])
    table = table[~np.isnan(table).any(axis=1)]
    if len(table) < max(_FEWEST_ROWS, 5 * len(names)):
        return []
    spread = table.std(axis=0)
    table = (table - table.mean(axis=0)) / np.where(spread > 0, spread, 1)
    weights = np.linalg.lstsq(table[:, 1:], table[:, 0], rcond=1e-10)[0]
    if np.mean((table[:, 1:] @ weights - table[:, 0]) ** 2) > _EXACT_ERROR:
        return []
    return [name for name, weight in zip(names, weights, strict=True) if abs(weight) > 1e-3]
