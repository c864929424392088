"""Turns a window's verdicts into what people read: the summary, the notes, and the error that stops a run."""

import datetime as dt
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.config import Pipeline
from mlcore.config.features import MAX_TAGS
from mlcore.data.columns.declared import Column, columns_of
from mlcore.data.columns.tags.values import TAG_COUNT
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.ingest.stored import BAD_ROWS
from mlcore.records.data import ParsedPartition
from mlcore.records.validation import Anomaly, LeftOut, ValidationSummary
from mlcore.storage.workspace import Workspace
from mlcore.validation.distributions import distributions
from mlcore.validation.drift import FEWEST_DAYS
from mlcore.validation.schema import unread_features
from mlcore.validation.window import Judged

_ANOMALIES_SHOWN = 10
_EXAMPLE_ROWS = 3
_EXAMPLE_COLUMNS = 8
_EXAMPLE_CHARACTERS = 60


def newest_of(judged: list[Judged], date: dt.date) -> Judged:
    """The partition that stops the run if any does, else the run's own. No run can do without one that has no date."""
    needed = [each for each in judged if each.partition.source.date in (None, date)]
    return min(needed, key=lambda each: (each.good, each.partition.source.role != "data"))


def summarise(
    workspace: Workspace, config: Pipeline, judged: list[Judged], newest: Judged, schema: Any
) -> ValidationSummary:
    source, reading, columns = newest.partition.source, newest.partition.reading, columns_of(config)
    others = [each for each in judged if each is not newest]
    window = [
        each.partition.reading.profile
        for each in others
        if each.good and not each.warned and each.partition.source.role == source.role
    ]
    shown = [_with_examples(each, workspace, reading.parsed, columns) for each in newest.anomalies[:_ANOMALIES_SHOWN]]
    return ValidationSummary(
        date=source.date,
        passed=newest.good,
        warned=newest.warned,
        rows=reading.parsed.rows,
        used=sorted({date for each in judged if each.good and (date := each.partition.source.date)}),
        left_out=_left_out(others),
        anomalies=shown + newest.anomalies[_ANOMALIES_SHOWN:],
        distributions=distributions(columns, reading.profile, window, {each.column for each in newest.anomalies}),
        notes=_notes(config, judged, newest, schema),
    )


def warnings(config: Pipeline, judged: list[Judged]) -> list[str]:
    """Each partition that is used in spite of its anomalies."""
    return [
        f"Using {each.partition.name} in spite of its anomalies, because `validate.on_anomaly` is `warn`. "
        f"{_in_brief(each.anomalies)} {_cure(config, judged[: place + 1], each)}"
        for place, each in enumerate(judged)
        if each.warned
    ]


def stop_message(config: Pipeline, judged: list[Judged], newest: Judged, anomalies: list[Anomaly]) -> str:
    """Its last line stands by itself, because that is what a task's log ends with."""
    lines = [f"Validation stopped at {newest.partition.name}:"]
    for anomaly in anomalies[:_ANOMALIES_SHOWN]:
        lines.append(f"- {anomaly.message}")
        for row in anomaly.examples:
            cells = (f"{name}={'(missing)' if value is None else repr(value)}" for name, value in row.items())
            lines.append(f"    {', '.join(cells)}")
    if len(anomalies) > _ANOMALIES_SHOWN:
        lines.append(f"- and {len(anomalies) - _ANOMALIES_SHOWN} more, which the report lists.")
    columns = [repr(name) for name in dict.fromkeys(anomaly.column for anomaly in anomalies) if name][:5]
    where = f" in {', '.join(columns)}" if columns else ""
    lines.append(f"Something is wrong{where} with {newest.partition.name}. {_cure(config, judged, newest)}")
    return "\n".join(lines)


def _cure(config: Pipeline, judged: list[Judged], newest: Judged) -> str:
    """Late labels look like a fault in the label, and accepting the day would train on those that are not in yet."""
    parsed = newest.partition.reading.parsed
    late = (parsed.dropped and not parsed.rows) or any(
        each.column in config.label and each.check in ("missing", "distribution", "scale") for each in newest.anomalies
    )
    lag = (
        "If the labels come late, do not accept the day: raise `schedule.lag_days`. "
        if late and parsed.date and not config.outcome
        else ""
    )
    return lag + _correct_or_accept(judged, newest, config.origin.arguments)


def _correct_or_accept(judged: list[Judged], newest: Judged, arguments: str) -> str:
    if not _acceptable(newest):
        return "Correct the files, then run again."
    if (began := day_to_accept(judged, newest)) is None:
        return "Correct the files, or the schema and the limits under `validate`, then run again."
    is_earlier = began != newest.partition.source.date
    since = f" It began on {began}, and accepting that day has the later ones judged again." if is_earlier else ""
    return (
        f"Correct the files or, if the change is real, run `mlcore accept {arguments} --date {began}`.{since} "
        "Then run the day again."
    )


def day_to_accept(judged: list[Judged], newest: Judged) -> dt.date | None:
    """The day on which the change that stops `newest` began. None if no acceptance would help."""
    if not _acceptable(newest) or newest.partition.source.date is None:
        return None
    series = [each for each in judged if each.partition.source.role == newest.partition.source.role]
    faults = {(anomaly.check, anomaly.column) for anomaly in newest.anomalies}
    *_, first = takewhile(
        lambda each: not each.accepted and any((anomaly.check, anomaly.column) in faults for anomaly in each.anomalies),
        reversed(series),
    )
    return first.partition.source.date


def _acceptable(judged: Judged) -> bool:
    return all(anomaly.check != "read" for anomaly in judged.anomalies)


def _left_out(judged: list[Judged]) -> list[LeftOut]:
    reasons: dict[dt.date, list[str]] = {}
    for each in judged:
        source = each.partition.source
        if source.date and not each.good:
            role = "" if source.role == "data" else f"In {source.role}_path: "
            reasons.setdefault(source.date, []).append(role + _in_brief(each.anomalies))
    return [LeftOut(date=date, reason=" ".join(found)) for date, found in reasons.items()]


def _notes(config: Pipeline, judged: list[Judged], newest: Judged, schema: Any) -> list[str]:
    notes = [*warnings(config, judged), *newest.notes]
    if config.validation.drift and newest.partition.source.date and newest.good and newest.good_days < FEWEST_DAYS:
        notes.append(f"Drift was not judged: that takes {FEWEST_DAYS} good days before the newest.")
    for each in judged:
        partition = each.partition
        if each.accepted:
            expected = partition.source.date in config.validation.expected_dates
            how = "announced in `validate.expected_dates`" if expected else "accepted"
            notes.append(f"A change in {partition.name} was {how}: {_in_brief(each.anomalies)}")
        if each.good and (count := partition.reading.parsed.bad_rows):
            notes.append(f"Unreadable rows in {partition.name}: {count:,}, set aside in {partition.files / BAD_ROWS}.")
        for name, cells in partition.reading.profile.unusable.items() if each.good else ():
            notes.append(f"Images of {name!r} in {partition.name} that count as missing: {cells}")
    for name, column in newest.partition.reading.profile.columns.items():
        most = (config.features[name].max_tokens if name in config.features else None) or MAX_TAGS
        if name not in config.label and column.items and (longest := column.aspects[TAG_COUNT].quantiles[-1]) > most:
            notes.append(f"A row has {longest:,.0f} tags in {name!r}. The model reads {most}: raise its `max_tokens`.")
    if schema is not None and (unread := unread_features(schema, columns_of(config))):
        notes.append(f"The pipeline does not read these features of the schema, so they were not checked: {unread}.")
    return notes


def _in_brief(anomalies: list[Anomaly]) -> str:
    more = f" And {len(anomalies) - 2} more." if len(anomalies) > 2 else ""
    return " ".join(anomaly.message for anomaly in anomalies[:2]) + more


def _with_examples(anomaly: Anomaly, workspace: Workspace, parsed: ParsedPartition, columns: list[Column]) -> Anomaly:
    """With a few rows that show it."""
    column = next((column for column in columns if column.name == anomaly.column), None)
    if column is None or anomaly.check == "read":
        return anomaly
    names = [column.name, *(other.name for other in columns if other is not column)][:_EXAMPLE_COLUMNS]
    for shard in parsed.shards:
        table = read_shards([(workspace.home / shard.path).url]).select(names)
        if rows := _showing(anomaly, table).slice(0, _EXAMPLE_ROWS).to_pylist():
            examples = [{name: _shown(value) for name, value in row.items()} for row in rows]
            return anomaly.model_copy(update={"examples": examples})
    return anomaly


def _showing(anomaly: Anomaly, table: pa.Table) -> pa.Table:
    values = table.column(0)
    if anomaly.values and pa.types.is_list(values.type):
        lists = values.combine_chunks()
        found = pc.is_in(pc.list_flatten(lists), value_set=pa.array(anomaly.values))
        return table.take(pc.list_parent_indices(lists).filter(found).unique())
    if anomaly.values:
        return table.filter(pc.is_in(values, value_set=pa.array(anomaly.values)))
    if anomaly.check == "missing" or (anomaly.check == "schema" and values.null_count):
        return table.filter(values.is_null())
    if anomaly.check in ("range", "schema") and pa.types.is_floating(values.type):
        numbers = values.to_numpy()
        centre = np.nanmedian(numbers) if anomaly.usual is None else anomaly.usual
        return table.take(np.argsort(-np.abs(numbers - centre), kind="stable")[:_EXAMPLE_ROWS])
    return table.filter(values.is_valid())


def _shown(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, bytes):
        return "(an image)"
    text = f"{value:.12g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _EXAMPLE_CHARACTERS else f"{text[:_EXAMPLE_CHARACTERS]}..."
