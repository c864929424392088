"""Features that summarise earlier events. Each gives columns that the rest of mlcore takes for plain numbers."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    GetPydanticSchema,
    Tag,
    WrapSerializer,
    model_validator,
)

from mlcore.config.base import Name, Names, Section, listed
from mlcore.config.durations import Duration, Period
from mlcore.config.features import Feature, FeatureSetting

MAX_FEATURES = 10_000
OWN_ROWS = "data"
"""Stands for the pipeline's own rows wherever a log is named."""

Take = Literal["count", "sum", "mean", "min", "max", "last", "distinct", "since_last"]
NUMERIC_TAKES = frozenset({"sum", "mean", "min", "max", "last"})
Keys = Annotated[Names, Field(min_length=1)]


class History(Section):
    """A feature with `type: history` gives a column `NAME_TAKE_OVER` for each pair of `take` and `over`."""

    type: Literal["history"]
    """Summarises the events before each row."""
    events: Name | None = None
    """The log, by its name under `events`. Default: the pipeline's own rows."""
    by: Keys
    """The column, or columns, that a row and its events have in common."""
    of: Name | None = None
    """The events' column to summarise. `count` and `since_last` need none."""
    take: Annotated[list[Take], Field(min_length=1), BeforeValidator(listed, json_schema_input_type=Take | list[Take])]
    """Any of `count`, `sum`, `mean`, `min`, `max`, `last`, `distinct` and `since_last`, which is in days."""
    over: Annotated[
        list[Period], Field(min_length=1), BeforeValidator(listed, json_schema_input_type=Period | list[Period])
    ]
    """How far each window reaches back from the cutoff, such as `[3h, 7d]`."""
    delay: Duration | None = None
    """Puts the cutoff this long before the row's `data.time_column`. Default: the start of the row's day."""

    @property
    def log(self) -> str:
        return self.events or OWN_ROWS

    def columns(self, name: str) -> dict[str, tuple[Take, Duration]]:
        """What the feature `name` gives, by column."""
        return {f"{name}_{take}_{over}": (take, over) for take in self.take for over in self.over}

    @model_validator(mode="after")
    def _has_values(self) -> Self:
        if not self.of and (needy := [take for take in self.take if take not in ("count", "since_last")]):
            raise ValueError(f"`take: {needy[0]}` needs `of`, the column of the events to summarise")
        return self


class HistoryColumn(Feature):
    """One of a history's columns, which remembers the feature that it comes from."""

    feature: str = Field(exclude=True)
    history: History = Field(exclude=True)

    @classmethod
    def of(cls, feature: str, history: History) -> "HistoryColumn":
        return cls.model_construct(type="number", feature=feature, history=history)


def as_declared(features: Any) -> Any:
    """The features as the file has them, with each history in place of its columns."""
    if not isinstance(features, Mapping):
        return features
    return dict(
        (each.feature, each.history) if isinstance(each, HistoryColumn) else (name, each)
        for name, each in features.items()
    )


def _as_columns(declared: dict[str, Feature | History]) -> dict[str, Feature]:
    features: dict[str, Feature] = {}
    for name, each in declared.items():
        if isinstance(each, Feature):
            features[name] = each
            continue
        for column in each.columns(name):
            if column in declared:
                raise ValueError(f"the history {name!r} gives a column {column!r}, as does a feature; rename one")
            features[column] = HistoryColumn.of(name, each)
    return features


def _kind(given: Any) -> str:
    stated = given.get("type") if isinstance(given, dict) else getattr(given, "type", given)
    return "[history]" if stated == "history" else "[column]"


def _dumped(features: dict[str, Feature], dump: Callable[[Any], Any]) -> Any:
    return dump(as_declared(features))


_Declared = Annotated[
    dict[
        Name,
        Annotated[
            Annotated[FeatureSetting, Tag("[column]")] | Annotated[History, Tag("[history]")], Discriminator(_kind)
        ],
    ],
    Field(min_length=1, max_length=MAX_FEATURES),
    BeforeValidator(as_declared),
    AfterValidator(_as_columns),
    WrapSerializer(_dumped),
]
Features = Annotated[
    dict[str, Annotated[Feature, History]], GetPydanticSchema(lambda _, schema_of: schema_of(_Declared))
]
"""Read and written as declared, and held as columns. It names `History` so that a message can list its keys."""
