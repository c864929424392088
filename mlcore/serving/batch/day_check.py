"""Validates a day before it is scored, as a run would but without its label."""

import dataclasses
import datetime as dt
import logging
from itertools import islice

from mlcore.config import Pipeline
from mlcore.data.columns.declared import columns_of
from mlcore.data.events.needs import DAY, Span, definition_of, logs_read, role_of
from mlcore.data.events.rows import Look
from mlcore.data.ingest.stored import StoredPartition
from mlcore.errors import DataError
from mlcore.records.data import Partition
from mlcore.runs.plan import Plan
from mlcore.serving.scored_days import DayInputs, ScoredDays
from mlcore.storage import locate
from mlcore.storage.workspace import Workspace
from mlcore.validation.acceptances import accepted_in
from mlcore.validation.drift import MOST_DAYS, GoodDay
from mlcore.validation.logs import judge_log
from mlcore.validation.schema import check_schema, parse_schema
from mlcore.validation.verdicts import RuleKeys
from mlcore.validation.window import judge_inputs

log = logging.getLogger(__name__)
_ANOMALIES_SHOWN = 5


def check_day(plan: Plan, day: dt.date, rows: StoredPartition) -> DayInputs | None:
    """Raises DataError for a broken day. None means that it is broken, and `predict.on_anomaly` is `warn`.

    `plan` is the version's, with today's limits.
    """
    config, workspace = plan.config, Workspace.of(plan.config)
    _check_logs(plan, day)
    days, reading = ScoredDays(workspace), RuleKeys.of(plan).reading + definition_of(config)
    # Where labels come late, the days that runs have judged are weeks old, and know nothing of an accepted change.
    earlier = [
        GoodDay(each.date, each.inputs.profile, each.inputs.accepted)
        for each in islice(days.newest_first(before=day), MOST_DAYS)
        if each.inputs and each.inputs.reading == reading
    ]
    columns = [each for each in columns_of(config) if each.name in config.features or config.has_windows]
    profiles = rows.reading.profile.columns
    kept = {each.name: profiles[each.name] for each in columns if each.name in profiles}
    profile = rows.reading.profile.model_copy(update={"columns": kept, "correlations": {}})
    anomalies, _ = judge_inputs(plan, rows.source.date, profile, earlier)
    if file := config.validation.schema_file:
        anomalies += check_schema(parse_schema(locate(file).read_bytes().decode(), file), columns, rows, None)[0]

    source = rows.source.model_copy(update={"date": day})
    source.write(days.checked_rows(day))
    accepted = bool(accepted_in(workspace, [source])) or day in config.validation.expected_dates
    if accepted or not anomalies:
        return DayInputs(reading=reading, profile=profile, accepted=accepted)
    found = " ".join(each.message for each in anomalies[:_ANOMALIES_SHOWN])
    if config.predict.on_anomaly == "stop":
        raise DataError(
            f"Validation stopped at the rows of {day}. {found} Nothing was written. Repair the input, or if these rows "
            f"are right, {how_to_accept(config, day)}."
        )
    log.warning("predict: scoring %s in spite of its anomalies. %s", day, found)
    return None


def how_to_accept(config: Pipeline, day: dt.date) -> str:
    return f"run `mlcore accept {config.origin.arguments} --date {day}` and score the day again"


def _check_logs(plan: Plan, day: dt.date) -> None:
    """One broken day of events hardly shows in a history of four weeks."""
    config, rows = plan.config, Span(day, day)
    needed = logs_read(config, rows, labelled=False)
    for name, events in Look(refresh=False).logs(config, rows, labelled=False).items():
        whole = Span(events.known.first, min(events.known.last, needed[name].last, config.schedule.local_day() - DAY))
        used = [each for each in events.partitions if (each.source.date or whole.last) <= whole.last]
        # A day of a file that holds them all is accepted as a partition without files.
        sources = [each.source for each in used] + [
            Partition(date=each, role=role_of(name), files=[]) for each in whole.days
        ]
        accepted = {*accepted_in(Workspace.of(config), sources), *config.validation.expected_dates}
        for warning in judge_log(
            config, dataclasses.replace(events, known=whole, partitions=used), RuleKeys.of(plan), accepted
        ):
            log.warning("predict: %s", warning)
