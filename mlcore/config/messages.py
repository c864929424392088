"""Turns pydantic's findings into sentences that name the key and the nearest valid choice."""

import difflib
import re
import typing
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails


def choices_hint(found: str, choices: Iterable[str]) -> str:
    """The nearest choice as a question, followed by all the choices."""
    options = list(choices)
    nearest = difflib.get_close_matches(found.lower(), options, 1, cutoff=0.5)
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"Choose from: {', '.join(options)}."


def explain(error: ValidationError, model: type[BaseModel], source: str) -> str:
    # An unknown key comes first: it is often the misspelling of one that is reported as missing.
    findings = sorted(error.errors(), key=lambda finding: finding["type"] != "extra_forbidden")
    return "\n".join(f"{source}: {_sentence(finding, model)}" for finding in findings[:10])


def _sentence(finding: ErrorDetails, model: type[BaseModel]) -> str:
    path = [str(part) for part in finding["loc"] if not re.fullmatch(r"\[\w+\]|literal\[.*", str(part))]
    key, found, kind = ".".join(path), finding["input"], finding["type"]
    if kind == "extra_forbidden":
        text = f"unknown key. {choices_hint(path[-1], _fields_at(model, path[:-1], finding['loc']))}"
    elif kind == "missing":
        text = "required, and not given. Add it."
    elif kind == "literal_error":
        options = re.findall(r"'([^']*)'", finding["ctx"]["expected"])
        text = f"{found!r} is not valid. {choices_hint(str(found), options)}"
    elif kind == "string_pattern_mismatch":
        text = f"{found!r:.80} is not valid. {_fields_at(model, path[:-1])[path[-1]].description}"
    elif kind == "value_error":
        text = f"{finding['ctx']['error']}."
    elif kind in ("model_type", "dict_type"):
        text = f"expected `key: value` pairs, found {found!r:.80}."
    else:
        text = f"{finding['msg'].replace('Input should', 'should')}; found {found!r:.80}."
    return f"{key}: {text}" if key else text


def _fields_at(model: type[BaseModel], path: Sequence[str], tags: Sequence[object] = ()) -> dict[str, FieldInfo]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    if not path:
        return fields
    # A part that is no field is a list index or a key of the user's choosing, which leaves the model as it is.
    inner = [*sections_in(fields[path[0]].annotation), model] if path[0] in fields else [model]
    tagged = (each for each in inner if f"[{each.__name__.lower()}]" in tags)
    return _fields_at(next(tagged, inner[0]), path[1:], tags)


def sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """The models that a field's type mentions."""
    if typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from sections_in(argument)
