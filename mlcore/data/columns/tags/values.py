"""Tags, as lists of strings. Each is spelled as a category is, and a row without any is null."""

import ast
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.category.values import category_text
from mlcore.data.columns.cells import as_text, blanked, how_many, is_binary, is_list, mask, simplified, unmarked
from mlcore.data.columns.declared import Column
from mlcore.data.columns.number.numbers import plain_numbers
from mlcore.data.columns.values import ColumnValues, Converted, Guess, Sampled, as_id, lost

TAG_COUNT = "number of tags"
_DELIMITERS = "|;,"
_BRACKETED = r"(?s)^(\[.*\]|\{.*\})$"
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_ITEM = re.compile(rf"\s*(?:({_QUOTED})(?=[\s,]|$)|([^,]+))")
_NULLS = ("None", "NULL", "null", "nan", "NaN")


class TagValues(ColumnValues):
    aspects: ClassVar[Mapping[str, Callable[[pa.Array], pa.Array]]] = {TAG_COUNT: pc.list_value_length}
    least_factor = 2.0

    def convert(self, column: Column, source: pa.Array) -> Converted:
        return self._cleaned(source) if is_list(source.type) else super().convert(column, source)

    def parse(self, column: Column, source: pa.Array) -> Converted:
        text = blanked(as_text(source), self.file.markers)
        lists = lists_in(text, column.delimiter)
        complaint = 'is not a list of tags. Write it as ["a", "b"] or as a|b.'
        return self._cleaned(lists).also(lost(text, lists), complaint)

    def _cleaned(self, lists: pa.Array) -> Converted:
        items = simplified(lists.flatten())
        rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())
        failed = np.zeros(len(lists), bool)
        if is_binary(items.type) or pa.types.is_nested(items.type):
            failed[rows[lost(items, as_text(items)) | pa.types.is_nested(items.type)]] = True
        tags = pc.replace_substring_regex(category_text(items, self.file.markers, []), r"[\r\n]+", " ")
        kept = mask(tags.is_valid())
        counts = np.bincount(rows[kept], minlength=len(lists))
        offsets = pa.array(np.append(0, counts.cumsum()).astype(np.int32), mask=np.append(counts == 0, False))
        complaint = "is not a list of UTF-8 texts or numbers. Correct it."
        return Converted(pa.ListArray.from_arrays(offsets, tags.drop_null())).also(failed, complaint)

    @staticmethod
    def recognise(column: Sampled) -> Guess | None:
        present = column.present
        if how_many(pc.match_substring_regex(present, _BRACKETED)) == len(present):
            lists = lists_in(present, None)
            # Arrays of numbers are of one length, or hold fractions.
            numbers = plain_numbers(tags := unmarked(lists.flatten()))
            is_array = numbers is not None and (
                _lengths(lists) == 1 or how_many(pc.not_equal(pc.floor(numbers), numbers))
            )
            unfit = as_id(pc.count_distinct(tags).as_py(), len(tags))
            return None if lists.null_count or is_array else Guess(column.name, "tags", column.text, unfit=unfit)
        marks = [mark for mark in _DELIMITERS if 10 * how_many(pc.match_substring(present, mark)) > len(present)]
        if not marks:
            return None
        lists = lists_in(present, marks[0])
        tags = pc.utf8_trim_whitespace(lists.flatten())
        # A name such as `Paris, TX` has two parts, and a number such as `1,234,567` has no letters.
        is_ordinary = marks[0] == "," and (
            _lengths(lists) < 3 or not how_many(pc.match_substring_regex(tags, r"\pL{2}"))
        )
        repeat = pc.count_distinct(tags).as_py() < min(column.distinct, len(tags) / 3)
        if is_ordinary or not repeat or pc.mean(pc.count_substring(tags, " ")).as_py() >= 2:
            return None
        holds_others = how_many(pc.match_substring_regex(tags, f"[{_DELIMITERS}]"))
        return Guess(column.name, "tags", column.text, options={"delimiter": marks[0]} if holds_others else {})


def lists_in(text: pa.Array, delimiter: str | None) -> pa.Array:
    """The items in each text. Null for one in brackets that is no flat list."""
    encoded = text.dictionary_encode()
    between = re.compile(re.escape(delimiter) if delimiter else f"[{_DELIMITERS}]")
    cells = encoded.dictionary.to_pylist()
    lists = [_items(cell) if cell.startswith(("[", "{")) else between.split(cell) for cell in cells]
    return pa.array(lists, pa.list_(pa.string())).take(encoded.indices)


def _items(cell: str) -> list[str] | None:
    """As JSON, Python, numpy, Spark or PostgreSQL writes a list."""
    if cell[-1] != {"[": "]", "{": "}"}[cell[0]]:
        return None
    inside, items = cell[1:-1], []
    if re.fullmatch(r"([-+\d\s.e]|nan)*", inside):
        return ["" if item in _NULLS else item for item in inside.split()]
    for quoted, bare in _ITEM.findall(inside):
        if bare.startswith(("[", "{", '"')):
            return None
        items.append(_unquoted(quoted) if quoted else "" if bare.strip() in _NULLS else bare)
    return items


def _unquoted(quoted: str) -> str:
    if "\\" in quoted:
        with suppress(ValueError, SyntaxError):
            return str((json.loads if quoted[0] == '"' else ast.literal_eval)(quoted).encode().decode())
    return quoted[1:-1]


def _lengths(lists: pa.Array) -> int:
    """How many different ones."""
    return int(pc.count_distinct(pc.list_value_length(lists)).as_py())
