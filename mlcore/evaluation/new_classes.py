"""Names the class labels of the test split that training never saw."""

from collections import Counter

from mlcore.data.columns.labels import is_positive
from mlcore.errors import DataError
from mlcore.records.model import LabelSpec

_NAMED = 6


def new_class_notes(counts: Counter[str], label: LabelSpec) -> list[str]:
    """A new class now and then is a mistake of the model. A third binary value, or mostly new ones, is bad data."""
    known = set(label.classes)
    if label.task == "binary":
        known |= {value for value in counts if any(is_positive(value, each) for each in label.classes)}
    new = [value for value, _ in counts.most_common() if value not in known]
    if not new:
        return []
    rows = sum(counts[value] for value in new)
    text = (
        f"The {label.task} label {label.names[0]!r} has values in {rows:,} of {counts.total():,} test rows that "
        f"training never saw: {_listed(new)}."
    )
    if label.task == "binary" or 2 * rows > counts.total():
        raise DataError(f"{text} Training saw {_listed(label.classes)}. Spell the labels alike in all files.")
    return [f"{text} They count as mistakes."]


def _listed(values: list[str]) -> str:
    return ", ".join(repr(value[:80]) for value in values[:_NAMED]) + (", ..." if len(values) > _NAMED else "")
