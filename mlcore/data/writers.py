"""Writes tables to one file, in the format that its name asks for. The file appears whole or not at all."""

import itertools
import json
import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mlcore.data.columns.cells import as_text, content_of, is_numeric, mask, simplified
from mlcore.data.columns.number.numbers import plain_numbers
from mlcore.errors import ConfigError
from mlcore.storage import Location

log = logging.getLogger(__name__)

_Writer = Callable[[Any, pa.Schema, Iterable[pa.Table]], None]
_CODECS = {".gz": "gzip", ".zst": "zstd"}
_STARTS_FORMULA = r"^[\s\pZ]*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]"
_MAY_START_FORMULA = np.isin(range(256), list(b"=+-@ \t\n\f\r\xc2\xe1\xe2\xe3\xef"))
"""By first byte. The last five start the wider spaces and signs in UTF-8."""
_INERT = r"^\s*(=+|[-+]?[\d.,]+[eE][-+]\d+|[-+@]+[\pL\pM\pN\p{Sc}\pZ_.,'%]*|@[\pL\pN_.-]+)\s*$"
"""Numbers and plain words: with no operator or bracket, there is nothing to run."""


def write_tables(target: Location, schema: pa.Schema, tables: Iterable[pa.Table], keep_formulas: bool = False) -> int:
    """Returns how many cells were kept from running as a spreadsheet's formulas."""
    write, codec = _format_of(target)
    formulas = _Formulas()
    if isinstance(write, _Delimited) and not keep_formulas:
        write = replace(write, guard=formulas.neutralised)
    with target.replaced() as path, pa.output_stream(str(path), compression=codec) as stream:
        write(stream, schema, tables)
    if formulas.count:
        log.warning(
            "A spreadsheet would run %d cells of %s as formulas, so each has a ' before it. "
            "--keep-formulas writes them as they are.",
            *(formulas.count, target),
        )
    return formulas.count


def check_writable_format(target: Location) -> None:
    """For callers that would otherwise learn of a wrong name after long work."""
    _format_of(target)


def _format_of(target: Location) -> tuple[_Writer, str | None]:
    name = Path(target.name.lower())
    codec = _CODECS.get(name.suffix)
    writer = _WRITERS.get((name.with_suffix("") if codec else name).suffix)
    if writer is None or (codec and writer is _parquet):
        raise ConfigError(
            f"The name {target} does not say which format to write. End it in .csv, .tsv or .jsonl, "
            "with .gz or .zst if you like, or in .parquet."
        )
    return writer, codec


def _parquet(stream: Any, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(stream, schema, version="2.6") as writer:
        for table in tables:
            writer.write_table(table)


@dataclass(frozen=True)
class _Delimited:
    """pyarrow's own writer puts every text in quotes, and so a copied number too."""

    delimiter: str
    guard: Callable[[pa.Array], pa.Array] = lambda text: text

    def __call__(self, stream: Any, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        header = pa.table([[name] for name in schema.names], schema.names)
        for table in itertools.chain([header], tables):
            cells = [_quoted(self.guard(as_text(simplified(column))), self.delimiter) for column in table.columns]
            _write_lines(stream, _joined(cells, self.delimiter))


class _Formulas:
    count = 0

    def neutralised(self, text: pa.Array) -> pa.Array:
        # A pattern costs more than all the rest of writing, so first bytes and a cast to numbers go before it.
        lengths = pc.binary_length(text).fill_null(0).to_numpy()
        firsts = np.frombuffer(content_of(text.fill_null("")) + b"\0", np.uint8)[np.cumsum(lengths) - lengths]
        suspects = _MAY_START_FORMULA[firsts] & (lengths > 0)
        cells = text.filter(pa.array(suspects))
        if plain_numbers(cells) is not None:
            return text
        runs = pc.and_not(pc.match_substring_regex(cells, _STARTS_FORMULA), pc.match_substring_regex(cells, _INERT))
        suspects[suspects] = mask(runs)
        self.count += int(suspects.sum())
        return pc.if_else(pa.array(suspects), _joined(["'", text]), text) if suspects.any() else text


def _quoted(text: pa.Array, delimiter: str) -> pa.Array:
    content = content_of(text)
    if not any(special in content for special in (delimiter.encode(), b'"', b"\n", b"\r")):
        return text
    enclosed = _joined(['"', pc.replace_substring(text, '"', '""'), '"'])
    return pc.if_else(pc.match_substring_regex(text, f'["\r\n{delimiter}]'), enclosed, text)


def _json_lines(stream: Any, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    for table in tables:
        parts: list[Any] = []
        for name, column in zip(schema.names, table.columns, strict=True):
            parts += [f"{', ' if parts else '{'}{_json(name)}: ", _json_values(simplified(column)).fill_null("null")]
        _write_lines(stream, _joined([*parts, "}"]))


def _json_values(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_finite(values), values.cast(pa.string()), pa.scalar(None, pa.string()))
    text = as_text(values)
    if is_numeric(values.type) or pa.types.is_nested(values.type) or pa.types.is_decimal(values.type):
        return text
    if re.search(rb'["\\\x00-\x1f]', content_of(text)):
        return pa.array(map(_json, text.to_pylist()), pa.string())
    return pc.binary_join_element_wise('"', text, '"', "")


def _json(value: str | None) -> str:
    return json.dumps(value, ensure_ascii=False)


def _joined(parts: list[Any], separator: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*parts, separator, null_handling="replace")


def _write_lines(stream: Any, lines: pa.Array) -> None:
    stream.write(content_of(_joined([lines, "\n"])))


_WRITERS: dict[str, _Writer] = {
    ".csv": _Delimited(","),
    ".tsv": _Delimited("\t"),
    ".parquet": _parquet,
    ".pq": _parquet,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json_lines,
}
