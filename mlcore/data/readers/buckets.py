"""The frozen hash that puts a row in a split.

Changing any number here moves rows between splits, so that a live model would be tested on rows that it trained on.
So a change is a new version. Version 1 rounds every number to float32; version 2 keeps large ones, such as ids, exact.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.category.values import category_text
from mlcore.data.columns.cells import (
    as_text,
    content_of,
    how_many,
    is_list,
    is_moment,
    is_numeric,
    mask,
    simplified,
    unmarked,
)
from mlcore.data.columns.image.cells import cells_of
from mlcore.data.columns.number import numbers
from mlcore.data.columns.number.values import NumberValues
from mlcore.data.columns.timestamp import timestamps
from mlcore.data.columns.timestamp.values import TimestampValues
from mlcore.data.hashing import hash_sums, mixed, unit_interval
from mlcore.data.readers.json_lines import PACKED
from mlcore.data.readers.names import name_key

_ZERO = np.uint64(0)


def key_buckets(keys: pa.Array) -> np.ndarray:
    """Rows without a key may belong together with any others, so they get 0, which is never held out."""
    text = category_text(keys, [], [])
    return np.where(mask(text.is_valid()), unit_interval(_text_hashes(text)), 0.0)


@dataclass(frozen=True)
class RowHasher:
    """Reads the numbers and times in every column, declared or not, as their file spells them."""

    numbers: NumberValues
    times: TimestampValues
    version: int

    def buckets(self, table: pa.Table) -> np.ndarray:
        """Depends on what the cells mean: not on their spelling or order, nor on which of them the pipeline uses."""
        total = np.zeros(table.num_rows, np.uint64)
        for name, column in zip(table.column_names, table.columns, strict=True):
            if name in PACKED and column.null_count < len(column):
                total += self._packed_hashes(column.combine_chunks())
            # What has no name is the row number that pandas or R added.
            elif name and not name.startswith("__index_level_"):
                cells = self._cell_hashes(simplified(column), name)
                total += np.where(cells == 0, _ZERO, mixed(cells + _text_hashes(pa.array([name_key(name)]))))
        return unit_interval(total)

    def _packed_hashes(self, fields: pa.Array) -> np.ndarray:
        """For each row, what its packed fields would add if each had a column."""
        parts = dict(zip((field.name for field in fields.type.value_type), fields.flatten().flatten(), strict=True))
        cells = self._cell_hashes(parts["value"], "")
        hashes = np.where(cells == 0, _ZERO, mixed(cells + _text_hashes(parts["name"])))
        return hash_sums(pc.list_value_length(fields), lambda _: hashes)

    def _cell_hashes(self, values: pa.Array, name: str) -> np.ndarray:
        """Zero for a missing cell and for the number 0, which sparse formats leave out."""
        if is_list(values.type):
            items = self._cell_hashes(simplified(values.flatten()), name)
            return hash_sums(pc.list_value_length(values), lambda places: items * (2 * places + np.uint64(1)))
        if is_numeric(values.type):
            return _number_hashes(values, self.version)
        if is_moment(values.type):
            return _time_hashes(values.cast(pa.timestamp("us", getattr(values.type, "tz", None)), safe=False))
        text = unmarked(as_text(values), self.numbers.file.markers)
        encoded = text.dictionary_encode()
        hashes = np.append(self._written_hashes(encoded.dictionary, name), _ZERO)
        return np.asarray(hashes[encoded.indices.fill_null(len(encoded.dictionary)).to_numpy()])

    def _written_hashes(self, text: pa.Array, name: str) -> np.ndarray:
        plain = numbers.plain_numbers(text)
        if plain is not None and not (self.numbers.suspects_commas and b"." in content_of(text)):
            return _number_hashes(plain, self.version, text)
        hashes = _text_hashes(text)
        decimal = "."
        if self.numbers.suspects_commas or b"," in content_of(text):
            decimal = (
                numbers.decimal_mark([text]) or (how_many(numbers.two_readings(text)) and self.numbers.decimal) or "."
            )
        parsed = numbers.parse_numbers(text, decimal)
        hashes = np.where(mask(parsed.is_valid()), _number_hashes(parsed, self.version, text), hashes)

        dated = mask(pc.and_(parsed.is_null(), pc.match_substring_regex(text, r"^\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}")))
        if dated.any():
            dates = text.filter(pa.array(dated))
            times = timestamps.iso_times(dates) or timestamps.parse_times(
                dates, None, lambda _: self.times.day_first(name)
            )
            hashes[dated] = np.where(mask(times.instants.is_valid()), _time_hashes(times.instants), hashes[dated])

        listed = mask(pc.match_substring_regex(text, r"^\[[-+\d\s.,e]+\]$"))
        if listed.any():
            inside = pc.utf8_trim(text.filter(pa.array(listed)), "[] ")
            hashes[listed] = self._cell_hashes(pc.split_pattern_regex(inside, r"[,\s]+"), name)
        return hashes


def with_digests(table: pa.Table, images: Mapping[str, pa.Array]) -> pa.Table:
    """Adds a digest of each image that is given as bytes. Those are no text, and would count as missing cells."""
    for name, source in images.items():
        digests = [
            hashlib.sha256(cell).hexdigest() if isinstance(cell, bytes) else None for cell in cells_of(source, [], "")
        ]
        table = table.append_column(f"{name} digest", pa.array(digests, pa.string()))
    return table


def _number_hashes(values: pa.Array, version: int, written: pa.Array | None = None) -> np.ndarray:
    double = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    # At single precision, which is all that some formats keep.
    with np.errstate(over="ignore"):
        single = double.astype(np.float32)
    single = np.where(np.isfinite(single) & (single != 0), single, np.float32(0))
    hashes = mixed(single.view(np.uint32).astype(np.uint64))
    if version > 1:
        size = np.where(np.isfinite(double), np.abs(double), 0)
        large, beyond_float64 = size >= 2.0**24, size >= 2.0**53
        hashes[large] = mixed(double[large].view(np.uint64))
        if beyond_float64.any():
            digits = (values if written is None else written).filter(pa.array(beyond_float64))
            hashes[beyond_float64] = _text_hashes(as_text(digits))
    return hashes


def _time_hashes(instants: pa.Array) -> np.ndarray:
    return mixed(instants.cast(pa.int64()).fill_null(0).to_numpy().view(np.uint64))


def _text_hashes(text: pa.Array) -> np.ndarray:
    text = text.fill_null("")
    content = np.frombuffer(content_of(text), np.uint8)
    return hash_sums(pc.binary_length(text), lambda places: mixed((places + np.uint64(1)) << np.uint64(8) | content))
