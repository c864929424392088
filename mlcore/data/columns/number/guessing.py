"""Tells numbers from other cells, and amounts from codes and row numbers."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.cells import how_many
from mlcore.data.columns.guesses import Guess, Sampled, as_id
from mlcore.data.columns.missing import NO_TEXT, unmarked
from mlcore.data.columns.number import numbers

# These match a name in lower case, with `_` between its words.
_INDEX_NAME = re.compile(r"unnamed_\d+(_\d+)?|level_0|row_?(names?|num|number|no)|null_dask_index")
_ID_NAME = re.compile(r"(.*_)?(id|uuid|guid|key|index)")
_COUNT_NAME = re.compile(r"(n|num|count|total|number_of|no_of)_.*|.*_per_.*")
_CODE_NAME = re.compile(
    r"id_.*|(.*_)?(id|key|code|zip|zipcode|postcode|sku|type|category|status|region|zone|store|shop|agent|company)"
    r"|(customer|user|account|product|item|vendor|seller|merchant|store|shop|flight|route|station)_?(id|no|nbr|number)?"
)
_CALENDAR_NAME = re.compile(r"(.*_)?(season|quarter|month|mnth|weekday|day_?of_?week|dow|hour|hr)")
_TIME_NAME = re.compile(r"(.*_)?(date|day|time|timestamp|ts|at|epoch)(_.*)?")
_MOST_CODES = 31
"""The days of a month."""
_ROWS_FOR_A_CODE = 100
_MOST_STRAYS = 3


def guess_numbers(column: Sampled) -> Guess | None:
    values, present = column.values, column.present
    if how_many(pc.match_substring_regex(present, r"^\[|^\{[^:]*\}$")) == len(present):
        return _array(column.name, column.text, present)
    bare = numbers.without_unit(values, numbers.unit_of(values))
    parsed = numbers.parse_numbers(bare, numbers.decimal_mark([bare]) or ".")
    words = values.filter(pc.and_(values.is_valid(), parsed.is_null()))
    strays = tuple(pc.unique(words).to_pylist())
    is_measured = column.distinct - len(strays) > _MOST_CODES
    if len(strays) <= _MOST_STRAYS and (is_measured or len(words) <= 0.05 * len(present)):
        return _numeric(column.name, pc.if_else(parsed.is_valid(), values, NO_TEXT), parsed, strays, column.files)
    return None


def _numeric(name: str, text: pa.Array, parsed: pa.Array, strays: tuple[str, ...], files: np.ndarray) -> Guess:
    values = parsed.to_numpy(zero_copy_only=False)
    values = np.where(np.isfinite(values), values, np.nan)
    present, files = values[~np.isnan(values)], files[~np.isnan(values)]
    kind = "number"
    unfit = None
    if len(present) and (present == np.round(present)).all() and not numbers.unit_of(text):
        words = "_".join(re.findall(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*", name)).lower()
        if _are_codes(words, text, present):
            kind = "category"
        if kind == "category" or _ID_NAME.fullmatch(words):
            unfit = as_id(len(pc.unique(text.drop_null())), len(present))
        if _INDEX_NAME.fullmatch(words) or _number_rows(present, files, bool(_ID_NAME.fullmatch(words))):
            unfit = "looks like an id or a row index: it numbers the rows"
    return Guess(name, kind, text, values, strays=strays, unfit=unfit)


def _are_codes(words: str, text: pa.Array, present: np.ndarray) -> bool:
    """Whether whole numbers name things. Those that show no sign of it are taken to count things."""
    if how_many(pc.match_substring_regex(text, r"^0\d+$")):
        return True
    if _COUNT_NAME.fullmatch(words) or (_TIME_NAME.fullmatch(words) and not _CALENDAR_NAME.fullmatch(words)):
        return False
    distinct = len(np.unique(present))
    if _CALENDAR_NAME.fullmatch(words):
        return 2 < distinct <= min(_MOST_CODES, len(present) / _ROWS_FOR_A_CODE)
    # Amounts that large differ in length, or are round, or seldom come twice.
    digits = {len(f"{value:.0f}") for value in (present.min(), present.max())}
    are_serials = len(digits) == 1 and present.min() >= 10_000 and (present % 5).any() and distinct < len(present) / 3
    return bool(_CODE_NAME.fullmatch(words) or are_serials)


def _number_rows(present: np.ndarray, files: np.ndarray, is_named_so: bool) -> bool:
    """Whether the numbers of each file count up or fill a range, and hardly any comes twice."""
    each_file = [present[files == file] for file in np.unique(files)]
    # A day's file with one row for each hour is no index.
    fewest = 10 if is_named_so or len(each_file) == 1 else _MOST_CODES

    def numbered(values: np.ndarray) -> bool:
        distinct = len(np.unique(values))
        return bool((np.diff(values) > 0).all() or distinct > max(0.9 * len(values), np.ptp(values) / 1.05))

    return max(map(len, each_file)) > fewest and (all(map(numbered, each_file)) or numbered(present))


def _array(name: str, text: pa.Array, present: pa.Array) -> Guess:
    items = pc.split_pattern_regex(pc.utf8_trim(present, "[]{} "), r"[,\s]+")
    widths = pc.unique(pc.list_value_length(items)).to_pylist()
    if len(widths) == 1 and numbers.plain_numbers(unmarked(items.flatten())) is not None:
        return Guess(name, "number", text, width=widths[0])
    return Guess(name, "text", text, unfit="holds lists that are neither tags nor numbers of one length")
