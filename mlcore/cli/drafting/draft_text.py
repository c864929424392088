"""What was found in the data, and the commented pipeline file that says it."""

import datetime as dt
import json
import re
from dataclasses import dataclass
from pathlib import Path

from mlcore.cli.drafting.layout import Layout
from mlcore.cli.drafting.series import Series
from mlcore.config.tasks import TASKS
from mlcore.data.columns.values import Guess

_ENCODERS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "image": "timm/resnet18.a1_in1k"}


@dataclass(frozen=True)
class Draft:
    layout: Layout
    task: str
    label: Guess
    positive_label: str | None
    columns: list[Guess]
    warnings: list[str]
    series: Series | None = None
    key: str | None = None
    """The column whose rows have to stay in one split."""
    group: str | None = None

    @property
    def last_day(self) -> dt.date | None:
        return self.layout.last_day or (self.series.last_day if self.series else None)


def project_name(folder: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", folder.resolve().name).strip("_.-")[:100] or "model"


def pipeline_lines(draft: Draft, source: dict[str, str], folder: Path) -> list[str]:
    lines = [
        "# Drafted by `mlcore init` from a sample of the data. Check the task and each column's type.",
        f"name: {yaml_scalar(project_name(folder))}",
        f"task: {draft.task}  # one of {', '.join(TASKS)}",
        f"label: {yaml_scalar(draft.label.name)}",
    ]
    if draft.positive_label is not None:
        lines.append(f"positive_label: {yaml_scalar(draft.positive_label)}  # the class whose probability is predicted")
    if draft.group:
        lines.append(f"group: {yaml_scalar(draft.group)}  # rows with the same value are ranked together")
    if draft.task == "regression":
        lines.append("# quantiles: [0.1, 0.9]  # also predict a range that holds 80% of the labels")
    lines += ["", "# number, category, text, timestamp or image. Keep only what is known when a prediction is needed."]
    lines += ["features:", *(_feature_line(each, draft.series is not None) for each in draft.columns), ""]
    lines += ["data:", *(f"  {name}: {yaml_scalar(value)}" for name, value in source.items())]
    used = [draft.label, *(column for column in draft.columns if not column.unfit)]
    lines += csv_lines(used, draft.layout.csv.encoding)
    if draft.series:
        lines += _forecast_lines(draft, draft.series)
    elif draft.layout.last_day or "{date" in draft.layout.pattern:
        lines += ["  window_days: 28  # the run's date and the days before it", ""]
        lines.append("# split: {eval_days: 2, test_days: 2}  # the newest days are held out")
    else:
        if time := next((column for column in used if column.type == "timestamp"), None):
            lines.append("  # To train on recent rows only, and test on the newest days, add:")
            lines += [f"  # time_column: {yaml_scalar(time.name)}", "  # window_days: 28"]
        by_row = "# split: {eval: 0.1, test: 0.1}  # add `key: COLUMN` to keep related rows in one split"
        by_key = f"split: {{key: {yaml_scalar(draft.key or '')}}}  # rows with the same value are nearly equal"
        lines += ["", by_key if draft.key else by_row]
    if draft.layout.lag_days > 1:
        lines.append(f"schedule: {{lag_days: {draft.layout.lag_days}}}  # the days that a label takes to come")
    else:
        lines.append('# schedule: {cron: "0 0 * * *", timezone: UTC, lag_days: 1}')
    return lines


def _forecast_lines(draft: Draft, series: Series) -> list[str]:
    def names(listed: list[str]) -> str:
        return f"[{', '.join(map(yaml_scalar, listed))}]"

    days = ((draft.last_day or series.last_day) - series.first_day).days + 1
    return [
        f"  time_column: {yaml_scalar(series.time)}",
        f"  window_days: {days}  # the run's date and the days before it",
        "",
        "forecast:",
        f"  horizon: {series.horizon}  # steps of {series.step} to predict",
        f"  input_window: {series.input_window}  # steps of history that the model reads",
        *([f"  series_key: {names(series.keys)}"] if series.keys else []),
        *([f"  static: {names(series.static)}  # the same throughout a series"] if series.static else []),
        "  # known_future: [COLUMN]  # features that are known in advance, such as promotions",
        "  # quantiles: [0.1, 0.5, 0.9]",
        "  # point: mean  # for totals that add up; the default is the median",
        "  # holidays: US",
        "",
    ]


def csv_lines(used: list[Guess], encoding: str | None) -> list[str]:
    lines = [f"    encoding: {yaml_scalar(encoding)}"] if encoding else []
    if strays := sorted({stray for column in used for stray in column.strays}):
        lines.append(f"    missing: [{', '.join(map(yaml_scalar, strays))}]  # words found among numbers")
    orders = {column.day_first for column in used} - {None}
    if len(orders) == 1:
        lines.append(f"    day_first: {json.dumps(orders.pop())}  # one day's file may not tell day from month")
    return ["  csv:", *lines] if lines else []


def _feature_line(column: Guess, forecasts: bool) -> str:
    options = [f"shape: [{column.width}]"] if column.width else ["list: true"] * (column.type == "tags")
    options += [f"{name}: {yaml_scalar(value)}" for name, value in column.options.items()]
    named = "category" if column.type == "tags" else column.type
    kind = f"{{type: {named}, {', '.join(options)}}}" if options else column.type
    if column.unfit:
        return f"  # {yaml_scalar(column.name)}: {kind}  # left out, as it {column.unfit}"
    if column.type in _ENCODERS and not forecasts:
        better = ", ".join([f"type: {column.type}", *options, f"encoder: {_ENCODERS[column.type]}"])
        return f"  {yaml_scalar(column.name)}: {kind}  # often better, but slower: {{{better}}}"
    is_code = column.type == "category" and column.numbers is not None
    return f"  {yaml_scalar(column.name)}: {kind}" + (
        f"  # {column.distinct:,} whole numbers, taken as codes" * is_code
    )


def yaml_scalar(text: str) -> str:
    """As YAML that reads back as this text, on one line."""
    is_plain = re.fullmatch(r"[A-Za-z_/][\w./-]*", text, re.ASCII) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())
