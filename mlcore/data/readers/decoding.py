"""Which encoding text is in, where `data.csv.encoding` does not say."""

import itertools
import re
import statistics

import chardet

from mlcore.errors import DataError

ASSUMED = "cp1252"
# The short cells of a table do not tell the older encodings apart: offered all of them, detectors misread Western text.
_CANDIDATES = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", ASSUMED]
_NOT_WESTERN = re.compile("[\xc0-\xff]{5}|\ufffd")


def encoding_of(sample: bytes) -> str | None:
    return chardet.detect(sample, include_encodings=_CANDIDATES, compat_names=False)["encoding"]


def as_utf8(data: bytes, url: str, line: int) -> tuple[bytes, str | None]:
    """Text in which ASCII means ASCII, as UTF-8, and a warning if its encoding had to be assumed."""
    if data.isascii():
        return data, None
    # Its commonest special characters speak for the text, so that a stray byte in UTF-8 spoils only its own row.
    runs = [run[0] for run in itertools.islice(re.finditer(rb"[\x80-\xff]+", data), 200)]
    if encoding_of(statistics.mode(runs) + b" ") != ASSUMED:
        return data, None
    text = data.decode(ASSUMED, "replace")
    cure = "set `data.csv.encoding`, or save the file as UTF-8."
    if garbled := _NOT_WESTERN.search(text):
        line += text.count("\n", 0, garbled.start())
        raise DataError(f"{url}, line {line}: the text is neither UTF-8 nor Windows-1252. To read it, {cure}")
    start = max(data.index(runs[0]) - 20, 0)
    words = re.finditer(r"\w{0,20}[^\0-\x7f][^\0-@|]{0,20}", text[start : start + 20_000])
    sample = ", ".join(map(repr, list(dict.fromkeys(word[0] for word in words))[:5]))
    return text.encode(), f"{url} is not Unicode, and is read as Windows-1252: {sample}. If that looks wrong, {cure}"
