"""Drafts a project from the user's own data: the task, and the columns to use."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from mlcore.cli.drafting.draft_text import Draft, pipeline_lines
from mlcore.cli.drafting.layout import Layout, find_layout
from mlcore.cli.drafting.leaks import find_entity_key, find_leaks
from mlcore.cli.drafting.project import write_pipeline
from mlcore.cli.drafting.query import HIDDEN_CONNECTION, sample_query
from mlcore.cli.drafting.sample import guess_columns
from mlcore.cli.drafting.series import find_series
from mlcore.config.schedule import Schedule
from mlcore.data.columns.category.values import category_text
from mlcore.data.columns.cells import unmarked
from mlcore.data.columns.values import Guess
from mlcore.data.ingest.wild_labels import obviously_wild
from mlcore.data.readers.names import name_key
from mlcore.errors import ConfigError, DataError
from mlcore.pipeline.stages.plan import parse_date
from mlcore.tasks.binary import is_positive

_MOST_NUMBERED_CLASSES = 10
_AFFIRMATIVE = {"1", "y", "t", "j", "ja", "oui", "si", "sí", "sim", "wahr", "vrai"}


@dataclass(frozen=True)
class Wanted:
    """What the user has said about the task. The rest follows from the label."""

    task: str | None = None
    horizon: int | None = None
    group: str | None = None


def write_draft(
    data: str, label: str, folder: Path, wanted: Wanted = Wanted(), encoding: str | None = None
) -> tuple[Path, Draft]:
    """Write a project for the files at `data`. Returns its pipeline file, and what was found."""
    layout = find_layout(data, encoding)
    try:
        draft = _drafted(layout, label, wanted)
    except DataError as error:
        raise type(error)(str(error).replace("`data.csv.encoding`", "`--encoding` (`data.csv.encoding`)")) from None
    return write_pipeline(folder, pipeline_lines(draft, {"path": layout.path_in(folder)}, folder)), draft


def write_query_draft(
    query: str, connection: str, date: str | None, label: str, folder: Path, wanted: Wanted = Wanted()
) -> tuple[Path, Draft]:
    """Like `write_draft`. A URL that holds a password stays out of the project."""
    with tempfile.TemporaryDirectory(prefix="mlcore-") as scratch:
        last_day = parse_date(date) if date else Schedule().default_date()
        layout, stated = sample_query(query, connection, label, last_day, Path(scratch))
        try:
            draft = _drafted(layout, label, wanted)
        except (ConfigError, DataError) as error:
            raise type(error)(re.sub(rf"{re.escape(scratch)}/\S+parquet", "The query", str(error))) from None
    if stated == HIDDEN_CONNECTION != connection:
        draft.warnings.append(f"The URL holds a secret, so the pipeline file names {stated}. Set that to the URL.")
    return write_pipeline(folder, pipeline_lines(draft, {"query": query, "connection": stated}, folder)), draft


def _drafted(layout: Layout, label: str, wanted: Wanted) -> Draft:
    target, *columns = guess_columns(layout, label)
    if wanted.task == "forecast":
        return _forecast_draft(layout, target, columns, wanted.horizon)
    task, positive_label = (wanted.task, None) if wanted.task else _task(target)
    if wanted.group:
        others = [each for each in columns if name_key(each.name) != name_key(wanted.group)]
        if target.numbers is None or len(others) == len(columns):
            names = ", ".join(repr(each.name) for each in columns[:30])
            raise DataError(f"A ranking needs numbers in {label!r}, and one of these columns as --group: {names}.")
        columns = others
    usable = [column for column in columns if not column.unfit]
    if not usable:
        reasons = "".join(f" {column.name!r} {column.unfit}." for column in columns[:5])
        raise DataError(f"{layout.pattern} has no column to predict {label!r} from.{reasons} Add some to the data.")
    key = None if layout.last_day or wanted.group else find_entity_key(target, task == "regression", columns)
    leaks = find_leaks(target, task == "regression", usable) | ({key: "names the entity"} if key else {})
    warnings = []
    if all(column.name in leaks for column in usable):
        warnings = [f"{name!r} {why}. It is kept, since nothing else is left." for name, why in leaks.items()]
    else:
        columns = [replace(column, unfit=column.unfit or leaks.get(column.name)) for column in columns]
    warnings += _column_warnings(target, columns)
    return Draft(layout, task, target, positive_label, columns, warnings, key=key, group=wanted.group)


def _forecast_draft(layout: Layout, target: Guess, columns: list[Guess], horizon: int | None) -> Draft:
    """No column can leak the label, since the model reads only the past of each."""
    series = find_series(target, columns, horizon)

    def checked(column: Guess) -> Guess:
        moves = (column.type == "text" or column.width) and column.name not in series.static
        if column.type in ("image", "tags"):
            return replace(column, unfit="is an image or a list, which a forecast does not take")
        return replace(column, unfit=column.unfit or "is a text or array that changes over time") if moves else column

    columns = [checked(each) for each in columns if each.name not in series.keys]
    series = replace(series, static=[each.name for each in columns if each.name in series.static and not each.unfit])
    return Draft(layout, "forecast", target, None, columns, _column_warnings(target, columns), series)


def _column_warnings(target: Guess, columns: list[Guess]) -> list[str]:
    warnings = []
    for column in (target, *columns):
        if column.unfit and column is not target:
            warnings.append(f"{column.name!r} {column.unfit}. It is left out.")
        elif column.strays:
            strays = ", ".join(map(repr, column.strays))
            warnings.append(f"{column.name!r} has {strays} among its numbers. That is read as a missing value.")
        elif column.type == "number" and column.numbers is not None and (wild := obviously_wild(column.numbers)):
            warnings.append(
                f"{column.name!r} has {wild.farthest:.15g}, far from its other numbers. "
                "If that stands for no value, list it in `data.csv.missing`."
            )
    return warnings


def _task(label: Guess) -> tuple[str, str | None]:
    if label.type == "tags":
        return "multilabel", None
    counts = pc.value_counts(category_text(unmarked(label.text), [], []).drop_null()).to_pylist()
    by_rarity = [entry["values"] for entry in sorted(counts, key=lambda entry: (entry["counts"], entry["values"]))]
    sides = {is_positive(value, None) for value in by_rarity}
    if sides == {True, False}:
        return "binary", None
    if not by_rarity:
        raise DataError(
            f"The label {label.name!r} is blank in every row. If labels come late, draft from days that have them (for "
            "a query, with --date), and set `schedule.lag_days` to the days that they take."
        )
    if len(by_rarity) < 2:
        raise DataError(f"The label {label.name!r} needs two values or more, and has {by_rarity}. Name another column.")
    if len(by_rarity) == 2:
        affirmative = [value for value in by_rarity if value.lower() in _AFFIRMATIVE]
        return "binary", (affirmative or by_rarity)[0]
    if label.numbers is not None:
        values = label.numbers[~np.isnan(label.numbers)]
        if len(by_rarity) > _MOST_NUMBERED_CLASSES or (values != np.round(values)).any():
            return "regression", None
    return "multiclass", None
