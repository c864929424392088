"""Settings of the input columns, and of the transform that encodes them."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PositiveInt,
    TypeAdapter,
    field_validator,
    model_validator,
)

from mlcore.config.base import Address, KeyOf, Name, Section, absolute, escaped, resolved_by

MAX_VOCABULARY = 10_000_000
MAX_TOKENS = 128
_ENCODER = ("encoder", "fine_tune")
MAX_IMAGE_SIZE = 256
MAX_TAGS = 128
_VOCABULARY = ("min_count", "max_size", "hash_buckets", "embedding_size", "vocabulary")


@dataclass(frozen=True)
class ColumnType:
    """What is known of a type without loading it."""

    values: str
    tensors: str
    """The import paths of its `ColumnValues` and `ColumnTensors`."""
    options: tuple[str, ...] = ()
    """The fields of `Feature` that apply to it."""
    cells: int = 1
    """About how many numbers one value becomes. A forecast takes a type of more than one only as a static feature."""
    most_rows: int = 1 << 30
    """How many rows may be held at once, where values are large."""
    has_links: bool = False
    """Whether a cell may name a file that holds its value."""


COLUMN_TYPES = {
    "number": ColumnType(
        "mlcore.data.columns.number.values:NumberValues", "mlcore.data.columns.number.tensors:NumberTensors", ("shape",)
    ),
    "category": ColumnType(
        "mlcore.data.columns.category.values:CategoryValues",
        "mlcore.data.columns.category.tensors:CategoryTensors",
        _VOCABULARY,
    ),
    "tags": ColumnType(
        "mlcore.data.columns.tags.values:TagValues",
        "mlcore.data.columns.tags.tensors:TagTensors",
        (*_VOCABULARY, "max_tokens", "delimiter"),
        cells=MAX_TAGS,
    ),
    "text": ColumnType(
        "mlcore.data.columns.text.values:TextValues",
        "mlcore.data.columns.text.tensors:TextTensors",
        (*_VOCABULARY, "max_tokens", *_ENCODER),
        cells=128,
    ),
    "timestamp": ColumnType(
        "mlcore.data.columns.timestamp.values:TimestampValues", "mlcore.data.columns.timestamp.tensors:TimestampTensors"
    ),
    "image": ColumnType(
        "mlcore.data.columns.image.values:ImageValues",
        "mlcore.data.columns.image.tensors:ImageTensors",
        ("image_size", "folder", *_ENCODER),
        cells=3 * 128 * 128,
        most_rows=256,
        has_links=True,
    ),
}
FeatureType = Annotated[str, KeyOf(COLUMN_TYPES)]


def rows_at_once(types: Iterable[str], usual: int) -> int:
    """`usual`, or fewer where columns of these types would fill the memory."""
    return min([usual, *(COLUMN_TYPES[each].most_rows for each in types)])


def is_hub_name(encoder: str) -> bool:
    return re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@[\w./-]+)?", encoder) is not None


def _name_or_folder(encoder: str, folder: Path) -> str:
    """A folder wins over a model of the same name, as in Hugging Face's own libraries."""
    name = encoder.removeprefix("hf://")
    is_folder = name == encoder and (folder / name / "config.json").is_file()
    return name if is_hub_name(name) and not is_folder else absolute(encoder, folder)


class Feature(Section):
    type: FeatureType
    """What the column holds."""
    shape: Annotated[list[PositiveInt], Field(min_length=1, max_length=1)] | None = None
    """`[n]` for a number column whose cells are arrays of n numbers."""
    min_count: PositiveInt | None = None
    """Rarer values share the unknown id. Default: 1 for text. For a category 5, or less if that would hide
    many values that come back."""
    max_size: Annotated[int, Field(gt=0, le=MAX_VOCABULARY)] | None = None
    """Keep this many of the most frequent values. Default: 10,000 for a category, 20,000 for text."""
    hash_buckets: Annotated[int, Field(gt=0, le=MAX_VOCABULARY)] | None = None
    """Spread unknown values over this many ids by a hash. Default: 1."""
    embedding_size: PositiveInt | None = None
    """Width of the embedding. Default: `model.embedding_size`."""
    vocabulary: Address | None = None
    """A UTF-8 file with one value or token on each line, used in place of the values found in the data."""
    max_tokens: PositiveInt | None = None
    """Tokens read from the start of a text, or the most frequent of a row's tags. Default: for text, enough for
    nearly all; for tags, 128."""
    is_list: bool | None = Field(default=None, alias="list")
    """For a category: each row holds any number of them. That is the same as `type: tags`."""
    delimiter: Annotated[str, Field(min_length=1)] | None = None
    """What stands between tags in a text that is no list in brackets. Default: `|`, `;` or `,`."""
    encoder: Annotated[Name, resolved_by(_name_or_folder), PlainSerializer(escaped)] | None = None
    """A pretrained encoder of the text or image: `NAME` or `NAME@REVISION` on Hugging Face, or a folder."""
    fine_tune: NonNegativeInt | None = None
    """How many of the encoder's top layers are trained. Default: none."""
    image_size: Annotated[int, Field(ge=8, le=MAX_IMAGE_SIZE)] | None = None
    """The side, in pixels, of the square that an image is resized to. Default: 64."""
    folder: Address | None = None
    """Where an image's relative path starts. Default: the data file's folder."""

    @property
    def width(self) -> int:
        return math.prod(self.shape or [])

    @field_validator("is_list")
    @classmethod
    def _only_categories_are_listed(cls, is_list: bool | None) -> None:
        if is_list:
            raise ValueError("`list` applies to a category. Give an array of numbers a `shape`")

    @model_validator(mode="before")
    @classmethod
    def _listed_categories_are_tags(cls, given: Any) -> Any:
        is_listed = isinstance(given, dict) and given.get("type") in ("category", "tags")
        if is_listed and TypeAdapter(bool).validate_python(given.get("list") or False):
            return given | {"type": "tags", "list": None}
        return given

    @model_validator(mode="after")
    def _options_suit_type(self) -> Self:
        for option, value in self:
            if value is not None and option not in {"type", *COLUMN_TYPES[self.type].options}:
                names = [name for name, each in COLUMN_TYPES.items() if option in each.options]
                suits = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
                kind = {"image": "an image", "tags": "a list"}.get(self.type, f"a {self.type}")
                raise ValueError(f"`{option}` applies to {suits} features, and this one is {kind}; remove it")
        if self.fine_tune and not self.encoder:
            raise ValueError("`fine_tune` trains the top layers of an `encoder`; name one, or remove it")
        return self


def _expanded(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


FeatureSetting = Annotated[Feature, BeforeValidator(_expanded, json_schema_input_type=FeatureType | Feature)]


class Transform(Section):
    max_age_days: Annotated[int, Field(ge=0, le=36_600)] = 14
    """A run keeps the vocabularies and scaling of a run up to this many days before it, while they fit its data.
    With 0, every run analyses its window."""
