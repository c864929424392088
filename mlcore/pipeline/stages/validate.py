"""The validate stage: reads each new partition once, judges it, and leaves broken days out."""

import datetime as dt
import difflib
import logging

from mlcore.config import Pipeline
from mlcore.data.columns.declared import columns_of
from mlcore.data.events import needs
from mlcore.data.events.reading import parsing_of_rows
from mlcore.data.ingest.partitions import partition_keys, read_partitions
from mlcore.data.ingest.profiles import ProfileSettings
from mlcore.data.readers.settings import parse_settings
from mlcore.errors import ConfigError, DataError
from mlcore.records.validation import SCHEMA, Validated
from mlcore.runs.plan import Plan
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import Output
from mlcore.validation.freshness import labelled_days, require_fresh
from mlcore.validation.summary import FAILED_SUMMARY, SUMMARY
from mlcore.validation.verdicts import RuleKeys

log = logging.getLogger(__name__)

REVISION = 1


def validate(run: Run) -> Output[Validated]:
    output = run.workspace.outputs("validate", Validated).obtain(validate_key(run), lambda files: _make(run, files))
    for warning in output.value.warnings:
        log.warning("validate: %s", warning)
    return output


def validate_key(run: Run) -> str:
    plan, config = run.plan, run.config
    _check_names(config)
    return fingerprint(
        REVISION,
        RuleKeys.of(plan),
        partition_keys(plan.partitions, parse_settings(config, plan.code), ProfileSettings.of(config)),
        _accepted(plan),
        _is_dated_by_column(config) and (plan.date, config.data.window_days),
        (config.data.max_bad_rows, config.validation.on_anomaly, config.split.find_entities),
        config.uses_events and _how_rows_are_built(plan),
    )


def _how_rows_are_built(plan: Plan) -> object:
    settings = plan.config.model_dump(include={"features", "events", "outcome", "data", "split", "schedule"})
    return needs.REVISION, plan.date, settings, [code.digest() for code in plan.code.values()]


def _accepted(plan: Plan) -> list[dt.date]:
    dates = {partition.date for partition in plan.partitions}
    return sorted(date for date in {*plan.accepted, *plan.config.validation.expected_dates} if date in dates)


def _is_dated_by_column(config: Pipeline) -> bool:
    """Then the same files give other rows for another window, and no absent folder shows that the feed has stopped."""
    return bool(config.data.time_column) and not config.data.dated


def _make(run: Run, files: Location) -> Validated:
    from mlcore.data.events.rows import BuiltRows
    from mlcore.data.ingest.grouping import described, find_grouping
    from mlcore.validation import logs, outcome, schema, window

    plan, config, schema_file = run.plan, run.config, run.config.validation.schema_file
    given = schema.parse_schema(plan.attachments[schema_file], schema_file) if schema_file else None
    parsing, profiling = parsing_of_rows(config, plan.code), ProfileSettings.of(config)
    if config.uses_events:
        keys, rows = [], logs.checked_rows(plan, _accepted(plan))
    else:
        keys, days = partition_keys(plan.partitions, parsing, profiling), needs.window_of(config, plan.date)
        rows = BuiltRows(read_partitions(run.workspace, config, plan.partitions, parsing, days))
    judged = window.judge_window(run.workspace, config, rows.partitions, RuleKeys.of(plan), _accepted(plan), given)
    newest = outcome.newest_of(judged, rows.newest_day or plan.date)
    summary = outcome.summarise(run.workspace, config, judged, newest, given)
    summary = summary.model_copy(update={"notes": [*rows.notes, *summary.notes]})
    for day in summary.left_out:
        log.warning("validate: %s is left out. %s", day.date, day.reason)
    warnings = [*rows.notes, *outcome.warnings(config, judged)]
    for note in summary.notes:
        # A run that passes logs its warnings from the output, so that a cached one shows them too.
        if note not in warnings or not summary.passed:
            log.log(logging.WARNING if note in warnings else logging.INFO, "validate: %s", note)
    if not summary.passed:
        summary.write(run.folder / FAILED_SUMMARY)
        message = outcome.stop_message(config, judged, newest, summary.anomalies)
        raise DataError(message, day_to_accept=outcome.day_to_accept(judged, newest))
    good = [each.partition.reading for each in judged if each.good]
    if _is_dated_by_column(config):
        parsed = (each.parsed for each in good if each.parsed.role == "data")
        require_fresh((day for each in parsed for day in labelled_days(config, each)), rows.due or plan.date)
    used = {None, *(each.parsed.date for each in good if each.parsed.role == "data")}
    sources = [
        file for each in plan.partitions[::-1] if each.role == "data" and each.date in used for file in each.files
    ]
    grouping = find_grouping(config, run.workspace.home, [each.parsed for each in good], sources, parsing)
    if grouping:
        log.info("validate: %s", described(grouping))
        summary = summary.model_copy(update={"notes": [*summary.notes, described(grouping)]})
    (files / SCHEMA).write_bytes(
        schema.schema_text(profiling.columns, [reading.profile for reading in good], given).encode()
    )
    summary.write(files / SUMMARY)
    read = [*(each.reading.parsed for each in rows.partitions), *rows.parts]
    return Validated(
        partitions=[reading.parsed for reading in good],
        left_out=summary.left_out,
        notes=summary.notes,
        warnings=warnings,
        partition_keys=list(dict.fromkeys([*keys, *(each.key for each in read)])),
        shard_keys=[shard.key for each in read for shard in each.shards if shard.key],
        grouping=grouping,
    )


def _check_names(config: Pipeline) -> None:
    logs = [needs.config_of(config, each.log) for each in needs.groupings_of(config)]
    columns = [column.name for each in (config, *logs) for column in columns_of(each)]
    for name in config.validation.features:
        if name not in columns:
            nearest = difflib.get_close_matches(name, columns, n=1, cutoff=0)[0]
            raise ConfigError(f"validate.features.{name}: the pipeline reads no such column. Did you mean {nearest!r}?")
