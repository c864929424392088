"""The validate stage: reads each new partition once, judges it, and leaves broken days out."""

import datetime as dt
import difflib
import logging
from dataclasses import dataclass
from typing import Self

from mlcore.config import Pipeline
from mlcore.data.ingest.partitions import by_key, stored_partitions
from mlcore.data.ingest.profiles import ProfileSettings
from mlcore.data.readers.settings import ParseSettings, parse_settings
from mlcore.errors import ConfigError, DataError
from mlcore.records.data import Partition
from mlcore.records.validation import SCHEMA, Validated
from mlcore.runs.plan import Plan
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import Output
from mlcore.validation.freshness import require_fresh
from mlcore.validation.summary import FAILED_SUMMARY, SUMMARY
from mlcore.validation.verdicts import Rules

log = logging.getLogger(__name__)

REVISION = 1
VERDICT_REVISION = 1
"""Raising this one has the days of the window judged again, as a change of settings does."""


@dataclass(frozen=True)
class Inputs:
    """What the stage depends on, and the keys that follow from it."""

    parsing: ParseSettings
    profiling: ProfileSettings
    partitions: dict[str, Partition]
    """By the key of their output."""
    schema: str | None
    accepted: list[dt.date]
    due: dt.date | None
    """The day that the rows should reach, where only `data.time_column` dates them."""
    rules: Rules
    key: str

    @classmethod
    def of(cls, plan: Plan) -> Self:
        config, settings = plan.config, plan.config.validation
        parsing, profiling = parse_settings(config, plan.code), ProfileSettings.of(config)
        _check_names(config, [column.name for column in profiling.columns])
        partitions = by_key(plan.partitions, parsing, profiling)
        schema = plan.attachments[settings.schema_file] if settings.schema_file else None
        dates = {partition.date for partition in plan.partitions}
        accepted = sorted(date for date in {*plan.accepted, *settings.expected_dates} if date in dates)
        limits = settings.model_dump(exclude={"schema_file", "expected_dates", "on_anomaly"}, exclude_defaults=True)
        # These change no row that a verdict is about.
        judged = parsing.model_dump(exclude={"by_hash", "hash_key", "hash_version", "refuses_bad_rows"})
        rules = Rules(reading=fingerprint(judged, profiling), checks=fingerprint(VERDICT_REVISION, schema, limits))
        due = plan.date if config.data.time_column and not config.data.dated else None
        warns = settings.on_anomaly == "warn"
        key = fingerprint(
            REVISION,
            rules,
            list(partitions),
            accepted,
            due,
            config.data.max_bad_rows,
            warns,
            config.split.find_entities,
        )
        return cls(parsing, profiling, partitions, schema, accepted, due, rules, key)


def validate(run: Run) -> Output[Validated]:
    inputs = Inputs.of(run.plan)
    outputs = run.workspace.outputs("validate", Validated)
    output = outputs.obtain(_key(run, inputs), lambda files: _make(run, inputs, files))
    for warning in output.value.warnings:
        log.warning("validate: %s", warning)
    return output


def validate_key(run: Run) -> str:
    return _key(run, Inputs.of(run.plan))


def _key(run: Run, inputs: Inputs) -> str:
    found = run.workspace.outputs("validate", Validated).find(inputs.key)
    if found and found.value.since and found.value.since > _first_day(run):
        return fingerprint(inputs.key, _first_day(run))
    return inputs.key


def _first_day(run: Run) -> dt.date:
    return dt.date.fromordinal(max(run.plan.date.toordinal() - run.config.data.window_days + 1, 1))


def _make(run: Run, inputs: Inputs, files: Location) -> Validated:
    from mlcore.data.ingest.grouping import described, find_grouping
    from mlcore.validation import outcome, schema, window

    config, columns = run.config, inputs.profiling.columns
    given = None if inputs.schema is None else schema.parse_schema(inputs.schema, str(config.validation.schema_file))
    partitions = stored_partitions(
        run.workspace,
        inputs.partitions,
        inputs.parsing,
        inputs.profiling,
        config.beam.args,
        run.plan.date,
        _first_day(run),
    )
    judged = window.judge_window(run.workspace, config, partitions, inputs.rules, inputs.accepted, given)
    newest = outcome.newest_of(judged, run.plan.date)
    summary = outcome.summarise(run.workspace, config, judged, newest, given)
    for day in summary.left_out:
        log.warning("validate: %s is left out. %s", day.date, day.reason)
    warnings = outcome.warnings(config, judged)
    for note in summary.notes:
        # A run that passes logs its warnings from the output, so that a cached one shows them too.
        if note not in warnings or not summary.passed:
            log.log(logging.WARNING if note in warnings else logging.INFO, "validate: %s", note)
    if not summary.passed:
        summary.write(run.folder / FAILED_SUMMARY)
        raise DataError(outcome.stop_message(config, judged, newest, summary.anomalies))
    good = [each.partition.reading for each in judged if each.good]
    if inputs.due:
        require_fresh((day for each in good if each.parsed.role == "data" for day in each.parsed.days), inputs.due)
    sources = [
        file
        for each in judged[::-1]
        if each.good and each.partition.source.role == "data"
        for file in each.partition.source.files
    ]
    grouping = find_grouping(config, run.workspace.home, [each.parsed for each in good], sources, inputs.parsing)
    if grouping:
        log.info("validate: %s", described(grouping))
        summary = summary.model_copy(update={"notes": [*summary.notes, described(grouping)]})
    (files / SCHEMA).write_bytes(schema.schema_text(columns, [reading.profile for reading in good], given).encode())
    summary.write(files / SUMMARY)
    return Validated(
        partitions=[reading.parsed for reading in good],
        left_out=summary.left_out,
        notes=summary.notes,
        warnings=warnings,
        partition_keys=list(dict.fromkeys([*inputs.partitions, *(each.reading.parsed.key for each in partitions)])),
        shard_keys=[shard.key for reading in good for shard in reading.parsed.shards if shard.key],
        grouping=grouping,
        since=_first_day(run) if inputs.due else None,
    )


def _check_names(config: Pipeline, columns: list[str]) -> None:
    for name in config.validation.features:
        if name not in columns:
            nearest = difflib.get_close_matches(name, columns, n=1, cutoff=0)[0]
            raise ConfigError(f"validate.features.{name}: the pipeline reads no such column. Did you mean {nearest!r}?")
