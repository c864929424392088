"""Which cells stand for a missing value."""

import functools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.cells import how_many
from mlcore.data.columns.declared import MISSING_MARKERS

NO_TEXT = pa.scalar(None, pa.string())


def blanked(text: pa.Array, markers: Sequence[str] = (), any_case: Sequence[str] = ()) -> pa.Array:
    """Trimmed text, with null for blanks and markers. `any_case` holds markers in lower case."""
    text = pc.utf8_trim_whitespace(text)
    missing = pc.is_in(text, marker_set(tuple(markers), tuple(any_case)))
    return pc.if_else(missing, NO_TEXT, text) if how_many(missing) else text


@functools.cache
def marker_set(markers: tuple[str, ...], any_case: tuple[str, ...]) -> pa.Array:
    # Listing the spellings is quicker than lowering every cell.
    cases = [form for marker in any_case for form in (marker, marker.upper(), marker.title())]
    mixed = [marker for marker in ("NaN", "NaT") if marker.lower() in any_case]
    return pa.array(["", *markers, *cases, *mixed])


def unmarked(text: pa.Array, markers: Sequence[str] = ()) -> pa.Array:
    """For numbers and times, in which words such as NA are markers too."""
    return blanked(text, markers, MISSING_MARKERS)
