"""Numbers from text, as they are written in different countries."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.cells import NO_TEXT, how_many

_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_SPACERS = "[ '\u00a0\u202f\u2009\u2019]"
_UNIT = r"%|[A-Z]{0,2}\p{Sc}"
_TWO_READINGS = r"^[-+\x{2212}]?[1-9]\d{0,2}[.,]\d{3}$"


def plain_numbers(text: pa.Array) -> pa.Array | None:
    """The numbers, if every cell is written as a program would write it."""
    try:
        # A cast that fails goes on through every cell, slowly. The first few usually tell.
        text[:32].cast(pa.float64())
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def parse_numbers(text: pa.Array, decimal: str) -> pa.Array:
    """float64 from trimmed text, with null for what is no number under this decimal mark."""
    truth = pc.take(pa.array(_TRUTHS.values()), pc.index_in(pc.ascii_lower(text), pa.array(_TRUTHS.keys())))
    text = pc.if_else(pc.match_substring_regex(text, _grammar(decimal)), text, NO_TEXT)
    text = pc.replace_substring_regex(text, f"{_SPACERS}|[{_other(decimal)}]|^[+]", "")
    text = pc.replace_substring(pc.replace_substring(text, ",", "."), "\u2212", "-")
    return pc.coalesce(text, truth).cast(pa.float64())


def marker_numbers(markers: Sequence[str], decimal: str) -> pa.Array:
    """Those markers of a missing value that are numbers, such as -999."""
    return parse_numbers(pa.array(markers, pa.string()), decimal).drop_null()


def unit_of(text: pa.Array) -> str | None:
    """The currency or percent sign of the first cell that has a digit other than 0, or "" if it has no sign."""
    telling = text.filter(pc.match_substring_regex(text, "[1-9]"))[:1]
    if not len(telling):
        return None
    return str((pc.extract_regex(telling, f"(?P<unit>{_UNIT})")[0].as_py() or {"unit": ""})["unit"])


def without_unit(text: pa.Array, unit: str | None) -> pa.Array:
    """`-$5`, `($5)` and `-5 $` become `-5`. Any other cell but a zero becomes "", which is no number."""
    if not unit:
        return text
    sign = rf"[\s\pZ]*\Q{unit}\E[\s\pZ]*"
    text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")
    fits = pc.match_substring_regex(text, rf"^[-+\x{{2212}}]?{sign}|{sign}$|^[0.,]+$")
    return pc.if_else(fits, pc.replace_substring_regex(text, sign, "", max_replacements=1), "")


def two_readings(text: pa.Array) -> pa.Array:
    """Which cells are like `1.234` or `1,234`: just over one, or over a thousand."""
    return pc.match_substring_regex(text, _TWO_READINGS).fill_null(False)


def decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """The mark that most of the telling cells show, or None if no cell tells."""
    votes = {".": 0.0, ",": 0.0}
    for text in columns:
        fits = {mark: pc.match_substring_regex(text, _grammar(mark)) for mark in votes}
        for mark in votes:
            votes[mark] += how_many(pc.and_not(fits[mark], fits[_other(mark)]))
            votes[mark] += 1e-6 * groups_thousands(text, _other(mark))
    return max(votes, key=votes.__getitem__) if votes["."] != votes[","] else None


def groups_thousands(text: pa.Array, mark: str) -> bool:
    """What writes 227 with no decimals does not write 1.4 as `1.400`, so that is fourteen hundred."""
    patterns = (rf"^[-+\x{{2212}}]?[1-9]\d{{0,2}}[{mark}]\d\d0$", r"^-?[1-9]\d{0,2}$")
    return all(how_many(pc.match_substring_regex(text, pattern)) for pattern in patterns)


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _grammar(decimal: str) -> str:
    group = _other(decimal)
    # The last alternative is the Indian grouping, 12,34,567.
    whole = rf"\d+|[1-9]\d{{0,2}}(([{group}]\d{{3}})+|({_SPACERS}\d{{3}})+)|[1-9]\d?([{group}]\d\d)+[{group}]\d{{3}}"
    return rf"(?i)^[-+\x{{2212}}]?((({whole})([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
