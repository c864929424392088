"""Numbers and arrays of them, as float64. `mlcore init` tells them from codes and row numbers."""

import functools
import logging
import math
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.cells import (
    NO_TEXT,
    as_text,
    blanked,
    content_of,
    how_many,
    is_list,
    is_numeric,
    mask,
    simplified,
    unmarked,
)
from mlcore.data.columns.declared import Column
from mlcore.data.columns.number import numbers
from mlcore.data.columns.values import AmbiguousCell, ColumnValues, Converted, Guess, OpenFile, Sampled, as_id, lost

log = logging.getLogger(__name__)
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


class NumberValues(ColumnValues):
    precedence = 1
    measure = "value"

    def __init__(self, file: OpenFile, columns: list[Column]) -> None:
        super().__init__(file, columns)
        self._names = [column.name for column in columns if not column.shape]
        self._units: dict[str, str | None] = {}
        self.suspects_commas = file.csv.decimal == ","
        """Whether `1.234` might be over a thousand in this file."""

    def look_at(self, sources: Mapping[str, pa.Array], delimiter: str | None) -> None:
        """A comma in one number column bears on the points in all the others."""
        if self.file.csv.decimal is None and not self.suspects_commas:
            written = [sources[name] for name in self._names if name in sources]
            self.suspects_commas = delimiter == ";" or any(_hints_at_commas(each, delimiter) for each in written)

    def convert(self, column: Column, source: pa.Array) -> Converted:
        return self._arrays(source, math.prod(column.shape)) if column.shape else super().convert(column, source)

    def parse(self, column: Column, source: pa.Array) -> Converted:
        if is_numeric(source.type):
            return Converted(self._finite(source.cast(pa.float64(), safe=False)))
        text = as_text(source)
        plain = numbers.plain_numbers(text)
        if plain is None:
            text = unmarked(text, self.file.markers)
            plain = numbers.plain_numbers(text)
        doubts_points = self.suspects_commas and not pa.types.is_decimal(source.type)
        if plain is not None and not (doubts_points and b"." in content_of(text)):
            return Converted(self._finite(plain))
        unit = self._unit(column.name) if plain is None else ""
        if unit is None:
            # Nothing but zeros, such as `0%`.
            unit = numbers.unit_of(pc.replace_substring(text, "0", "1"))
        text = numbers.without_unit(text, unit)
        decimal = self.decimal if how_many(pc.match_substring_regex(text, r"[.,]\d")) else "."
        if decimal is None:
            undecided = mask(numbers.two_readings(text)) & (doubts_points | mask(pc.match_substring(text, ",")))
            if undecided.any():
                cure = 'which may be a fraction or over a thousand. Set `data.csv.decimal` to "." or ",".'
                raise AmbiguousCell(text, int(undecided.argmax()), cure)
        values = numbers.parse_numbers(text, decimal or ".")
        values = pc.divide(values, 100.0) if unit == "%" else values
        style = f" in {unit}, as the column's first is" if unit else ""
        style += " with a decimal comma (`data.csv.decimal`)" if decimal == "," else ""
        complaint = f"is not a number{style}. Correct it, list it in `data.csv.missing`, or change the column's type."
        return Converted(self._finite(values), lost(text, values), complaint)

    @staticmethod
    def are_whole(values: pa.Array) -> bool:
        each = values.to_numpy(zero_copy_only=False)
        return bool(((each == np.floor(each)) & (np.abs(each) < 2**63)).all())

    @staticmethod
    def recognise(column: Sampled) -> Guess | None:
        values, present = column.values, column.present
        if how_many(pc.match_substring_regex(present, r"^\[|^\{[^:]*\}$")) == len(present):
            return _guess_array(column.name, column.text, present)
        bare = numbers.without_unit(values, numbers.unit_of(values))
        parsed = numbers.parse_numbers(bare, numbers.decimal_mark([bare]) or ".")
        words = values.filter(pc.and_(values.is_valid(), parsed.is_null()))
        strays = tuple(pc.unique(words).to_pylist())
        is_measured = column.distinct - len(strays) > _MOST_CODES
        if len(strays) <= _MOST_STRAYS and (is_measured or len(words) <= 0.05 * len(present)):
            return _guess_number(
                column.name, pc.if_else(parsed.is_valid(), values, NO_TEXT), parsed, strays, column.files
            )
        return None

    def _finite(self, values: pa.Array) -> pa.Array:
        """NaN, infinity and markers such as -999 are missing values."""
        present = pc.is_finite(values)
        if self.file.csv.missing:
            listed = numbers.marker_numbers(self.file.markers, self.file.csv.decimal or ".")
            present = pc.and_not(present, pc.is_in(values, listed))
        return pc.if_else(present, values, pa.scalar(None, pa.float64())) if how_many(pc.invert(present)) else values

    def _arrays(self, source: pa.Array, width: int) -> Converted:
        """A missing array is one of missing numbers, because Parquet cannot hold a null of fixed size."""
        if not is_list(source.type):
            text = blanked(pc.utf8_trim(unmarked(as_text(source), self.file.markers), "[](){}"))
            between = r"\s*[;|]\s*|\s+" if self.file.csv.decimal == "," else r"\s*[,;|]\s*|\s+"
            source = pc.split_pattern_regex(text, between)
        lengths = pc.list_value_length(source).fill_null(0).to_numpy()
        whole = lengths == width
        failed = ~whole & (lengths > 0)
        items = source.filter(pa.array(whole)).flatten()
        if is_numeric(items.type):
            values = simplified(items).cast(pa.float64(), safe=False)
        else:
            text = unmarked(as_text(items), self.file.markers)
            values = numbers.plain_numbers(text) or numbers.parse_numbers(text, self.file.csv.decimal or ".")
            failed[whole] = lost(text, values).reshape(-1, width).any(axis=1)
        cells = np.full((len(source), width), np.nan)
        cells[whole] = values.to_numpy(zero_copy_only=False).reshape(-1, width)
        arrays = pa.FixedSizeListArray.from_arrays(self._finite(pa.array(cells.ravel())), width)
        return Converted(arrays, failed, f"is not an array of {width} numbers. Correct it, or the feature's `shape`.")

    @functools.cached_property
    def decimal(self) -> str | None:
        """The file's decimal mark: the setting, else what the first batch that tells shows."""
        if self.file.csv.decimal:
            return self.file.csv.decimal
        marks = (
            numbers.decimal_mark(numbers.without_unit(text, numbers.unit_of(text)) for text in batch)
            for batch in self.file.texts(self._names)
        )
        mark = next(filter(None, marks), None)
        if mark == ",":
            log.info("%s has decimal commas.", self.file.url)
        return mark

    def _unit(self, name: str) -> str | None:
        """The currency or percent sign that the column's first number has, and so all its numbers must have."""
        if name not in self._units:
            units = (numbers.unit_of(text) for batch in self.file.texts([name]) for text in batch)
            self._units[name] = next((unit for unit in units if unit is not None), None)
        return self._units[name]


def _hints_at_commas(values: pa.Array, delimiter: str | None) -> bool:
    if not pa.types.is_string(values.type):
        return False
    content = content_of(values)
    return b"," in content or (delimiter != "," and b"." in content and numbers.groups_thousands(values, "."))


def _guess_number(name: str, text: pa.Array, parsed: pa.Array, strays: tuple[str, ...], files: np.ndarray) -> Guess:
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


def _guess_array(name: str, text: pa.Array, present: pa.Array) -> Guess:
    items = pc.split_pattern_regex(pc.utf8_trim(present, "[]{} "), r"[,\s]+")
    widths = pc.unique(pc.list_value_length(items)).to_pylist()
    if len(widths) == 1 and numbers.plain_numbers(unmarked(items.flatten())) is not None:
        return Guess(name, "number", text, width=widths[0])
    return Guess(name, "text", text, unfit="holds lists that are neither tags nor numbers of one length")
