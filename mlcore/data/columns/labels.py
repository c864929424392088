"""How the text of a binary label becomes one of two classes."""

from collections.abc import Iterable

from mlcore.errors import DataError

_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def is_positive(value: str, positive_label: str | None) -> bool | None:
    """The class of one label, or None if it cannot be told.

    Spellings of true are one class, so a file that says TRUE agrees with one that says 1.
    """
    truth, wanted = _TRUTH.get(value.lower()), _TRUTH.get((positive_label or "1").lower())
    if truth is not None and wanted is not None:
        return truth == wanted
    return None if positive_label is None else value == positive_label


def binary_classes(by_frequency: Iterable[str], name: str, positive_label: str | None) -> list[str]:
    """The negative and the positive class, each in its most frequent spelling."""
    values = list(by_frequency)
    shown = ", ".join(map(repr, values[:6])) + (", ..." if len(values) > 6 else "")
    if len({_TRUTH.get(value.lower(), value) for value in values}) > 2:
        raise DataError(f"The binary label {name!r} has more than two values: {shown}. Use `task: multiclass`.")
    sides = [is_positive(value, positive_label) for value in values]
    if None in sides:
        raise DataError(f"The label {name!r} holds {shown}. Set `positive_label` to the one that is positive.")
    if len(set(sides)) < 2:
        raise DataError(
            f"The training split needs both classes of {name!r}, and has {shown}. "
            "Check `positive_label`, or widen `data.window_days`."
        )
    return [values[sides.index(False)], values[sides.index(True)]]
