"""Writes tables to one file, in the format that its name asks for. The file appears whole or not at all."""

import itertools
import json
import logging
import re
from collections.abc import Callable, Iterable
from functools import partial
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

_Writer = Callable[[Any, pa.Schema, Iterable[pa.Table], bool], int | None]
_CODECS = {".gz": "gzip", ".zst": "zstd"}
_STARTS_FORMULA = r"^[\s\pZ]*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]"
_MAY_START_FORMULA = np.isin(range(256), list(b"=+-@ \t\n\f\r\xc2\xe1\xe2\xe3\xef"))
"""By first byte. The last five start the wider spaces and signs in UTF-8."""
_INERT = r"^\s*(=+|[-+]?[\d.,]+[eE][-+]\d+|[-+@]+[\pL\pM\pN\p{Sc}\pZ_.,'%]*|@[\pL\pN_.-]+)\s*$"
"""Numbers and plain words: with no operator or bracket, there is nothing to run."""


def write_tables(target: Location, schema: pa.Schema, tables: Iterable[pa.Table], keep_formulas: bool = False) -> int:
    """Returns how many cells were kept from running as a spreadsheet's formulas."""
    write, codec = _format_of(target)
    with target.replaced() as path, pa.output_stream(str(path), compression=codec) as stream:
        count = write(stream, schema, tables, keep_formulas) or 0
    if count:
        log.warning(
            "A spreadsheet would run %d cells of %s as formulas, so each has a ' before it. "
            "--keep-formulas writes them as they are.",
            *(count, target),
        )
    return count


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


def _parquet(stream: Any, schema: pa.Schema, tables: Iterable[pa.Table], _: bool) -> None:
    with pq.ParquetWriter(stream, schema, version="2.6") as writer:
        for table in tables:
            writer.write_table(table)


def _delimited(delimiter: str, stream: Any, schema: pa.Schema, tables: Iterable[pa.Table], keep_formulas: bool) -> int:
    """pyarrow's own writer puts every text in quotes, and so a copied number too."""
    count = 0
    for table in itertools.chain([pa.table([[name] for name in schema.names], schema.names)], tables):
        cells = []
        for text in (as_text(simplified(column)) for column in table.columns):
            if not keep_formulas and (runs := _are_formulas(text)).any():
                text, count = pc.if_else(pa.array(runs), _joined(["'", text]), text), count + int(runs.sum())
            cells.append(_quoted(text, delimiter))
        _write_lines(stream, _joined(cells, delimiter))
    return count


def _are_formulas(text: pa.Array) -> np.ndarray:
    # A pattern costs more than all the rest of writing, so first bytes and a cast to numbers go before it.
    lengths = pc.binary_length(text).fill_null(0).to_numpy()
    firsts = np.frombuffer(content_of(text.fill_null("")) + b"\0", np.uint8)[np.cumsum(lengths) - lengths]
    suspects: np.ndarray = _MAY_START_FORMULA[firsts] & (lengths > 0)
    cells = text.filter(pa.array(suspects))
    if plain_numbers(cells) is not None:
        return np.zeros(len(text), bool)
    runs = pc.and_not(pc.match_substring_regex(cells, _STARTS_FORMULA), pc.match_substring_regex(cells, _INERT))
    suspects[suspects] = mask(runs)
    return suspects


def _quoted(text: pa.Array, delimiter: str) -> pa.Array:
    content = content_of(text)
    if not any(special in content for special in (delimiter.encode(), b'"', b"\n", b"\r")):
        return text
    enclosed = _joined(['"', pc.replace_substring(text, '"', '""'), '"'])
    return pc.if_else(pc.match_substring_regex(text, f'["\r\n{delimiter}]'), enclosed, text)


def _json_lines(stream: Any, schema: pa.Schema, tables: Iterable[pa.Table], _: bool) -> None:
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
    ".csv": partial(_delimited, ","),
    ".tsv": partial(_delimited, "\t"),
    ".parquet": _parquet,
    ".pq": _parquet,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json_lines,
}
