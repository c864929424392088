"""What every section of the pipeline file is made of."""

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationInfo,
    WrapValidator,
)
from pydantic_core import core_schema

from mlcore.config.messages import choices_hint
from mlcore.config.stores import NOT_AN_ADDRESS, bucket_scheme

# `${NAME}` stands for an environment variable. It is replaced once, as a pipeline file is loaded. A plan keeps the
# result, so every stage sees the same paths whatever its own environment holds, and a value from a trigger form can
# read no variable. In `sales${date}`, the dollar is part of a name and the braces stand for the day.
_VARIABLE = re.compile(r"\$\$\{|\$\{(?!date[:}])(?:(\w+)\})?")


def expanded(text: str, info: ValidationInfo) -> str:
    return _VARIABLE.sub(_variable_value, text) if (info.context or {}).get("is_file") else text


def escaped(text: str, info: SerializationInfo) -> str:
    """For settings that are written out as a pipeline file again."""
    return text.replace("${", "$${") if (info.context or {}).get("is_file") else text


def _variable_value(found: re.Match[str]) -> str:
    if found[0] == "$${":
        return "${"
    if not found[1]:
        raise ValueError("`${` has to begin a variable, as in ${ML_ROOT}. Write `$${` for the characters themselves")
    # An empty one would turn ${ML_ROOT}/store into /store.
    if not os.environ.get(found[1]):
        raise ValueError(f"the environment variable {found[1]} is not set, or is empty. Set it where this file is read")
    return os.environ[found[1]]


class Section(BaseModel):
    """A group of settings. The docstring under each field is its entry in the reference and the JSON Schema."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        serialize_by_alias=True,
        defer_build=True,
    )


class KeyOf:
    """Marks a text that has to name a member of one of the tables of plug-ins."""

    def __init__(self, table: Mapping[str, object]) -> None:
        self._table = table

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(self._member, core_schema.str_schema())

    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, Any]:
        return {"enum": list(self._table), "type": "string"}

    def _member(self, name: str) -> str:
        if name not in self._table:
            raise ValueError(f"{name!r} is not valid. {choices_hint(name, self._table).removesuffix('.')}")
        return name


class Stated(str):
    """A text that knows the folder at which it starts, should it be a relative path."""

    folder: Path | None = None

    @classmethod
    def at(cls, folder: Path | None, text: str) -> Self:
        stated = cls(text)
        stated.folder = folder
        return stated


class Unquoted(Stated):
    """A YAML scalar written without quotes. The setting that receives it decides its type."""


def typed(value: Any) -> Any:
    """The value, with each unquoted scalar that reads as JSON given that type."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, Unquoted):
        try:
            return json.loads(value.lower(), parse_constant=lambda _: str(value))
        except ValueError:
            pass
    return str(value) if isinstance(value, str) else value


def resolved_by(resolve: Callable[[str, Path], str]) -> WrapValidator:
    """`resolve` gets the text with its variables replaced, and the folder of the file that states it."""

    def validate(given: Any, as_text: Callable[[Any], str], info: ValidationInfo) -> str:
        folder = getattr(given, "folder", None) or (info.context or {}).get("folder") or Path.cwd()
        return resolve(expanded(as_text(given), info), folder)

    return WrapValidator(validate)


def absolute(path: str, folder: Path) -> str:
    if re.match(r"[\w+]+://[^/]*:.*@", path):
        raise ValueError(
            "it holds a password, which every plan would store. Give a database as data.connection, and a bucket's "
            "credentials in the environment or an Airflow connection"
        )
    if bucket_scheme(path):
        return path.rstrip("/")
    if "://" in path:
        raise ValueError(f"{path!r} {NOT_AN_ADDRESS}")
    return os.path.normpath(folder / Path(path).expanduser())


def _code(reference: str, folder: Path) -> str:
    is_file = reference.endswith(".py") or ".py:" in reference
    return absolute(reference, folder) if is_file else reference


def _function(reference: str) -> str:
    module, _, function = reference.rpartition(":")
    if not module or not function.isidentifier():
        raise ValueError(f"expected file.py:function or package.module:function, found {reference!r}")
    return reference


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(listed, json_schema_input_type=Name | list[Name])]
WithVariables = Annotated[Name, AfterValidator(expanded), PlainSerializer(escaped)]
Address = Annotated[Name, resolved_by(absolute), PlainSerializer(escaped)]
ModuleReference = Annotated[Name, resolved_by(_code), PlainSerializer(escaped)]
FunctionReference = Annotated[ModuleReference, AfterValidator(_function)]
# For values that mlcore only passes on: unquoted scalars that read as JSON get that type, the rest stay text.
FreeValue = Annotated[Any, BeforeValidator(typed)]
FreeForm = Annotated[dict[str, Any], BeforeValidator(typed)]
Share = Annotated[float, Field(ge=0, lt=1)]
