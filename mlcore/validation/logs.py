"""Judges each day of a log against the days before it. A broken day cannot be left out, since histories span it."""

import datetime as dt
from collections.abc import Collection
from dataclasses import replace

from mlcore.config import Pipeline
from mlcore.data.events.days import profiled_days
from mlcore.data.events.logs import Log, title_of
from mlcore.data.events.needs import config_of
from mlcore.data.events.rows import BuiltRows, EventRows
from mlcore.data.ingest.profiles import ProfileSettings
from mlcore.errors import DataError, MissingDataError
from mlcore.runs.plan import Plan
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.workspace import Workspace
from mlcore.validation.verdicts import RuleKeys
from mlcore.validation.window import judge_window

_DAYS_SHOWN = 5


def checked_rows(plan: Plan, accepted: Collection[dt.date]) -> BuiltRows:
    """The days of a run's window whose labels are known, built once the logs have passed."""
    rows = EventRows.of_run(plan.config, plan.partitions, plan.date, plan.code)
    warnings = [
        warning for log in rows.logs.values() for warning in _judge(plan.config, log, RuleKeys.of(plan), accepted)
    ]
    built = rows.build(rows.labelled_days)
    if not built.partitions:
        covered = " ".join(
            f"{title_of(name)} from {log.known.first} to {log.known.last}," for name, log in rows.logs.items()
        )
        raise MissingDataError(
            f"No day from {rows.days.first} to {rows.days.last} has rows whose history and label are known. The run "
            f"has {covered} so check their paths, run for a later day, or shorten the periods."
        )
    return replace(built, notes=[*warnings, *built.notes])


def _judge(config: Pipeline, log: Log, rules: RuleKeys, accepted: Collection[dt.date]) -> list[str]:
    """Raises if a day has anomalies that nobody has accepted. Returns warnings about those that are used anyway."""
    view = config_of(config, log.name)
    rules = rules.model_copy(update={"reading": fingerprint(log.name, ProfileSettings.of(view))})
    judged = judge_window(Workspace.of(config), view, profiled_days(view, log), rules, accepted, None)
    lines = {
        each.partition.source.date: f"{each.partition.source.date}: {each.anomalies[0].message}"
        for each in judged
        if each.warned or not each.good
    }
    if all(each.good for each in judged):
        return [f"Using {title_of(log.name)} in spite of an anomaly on {line}" for line in lines.values()]
    shown = "".join(f"- {line}\n" for line in list(lines.values())[:_DAYS_SHOWN])
    more = f"- and {len(lines) - _DAYS_SHOWN} more days.\n" if len(lines) > _DAYS_SHOWN else ""
    first = next(iter(lines))
    raise DataError(
        f"Validation stopped at {title_of(log.name)}:\n{shown}{more}"
        f"Something is wrong with the events of {first} in {title_of(log.name)}. Correct them or, if the change is "
        f"real, run `mlcore accept {config.origin.arguments} --date {first}`. Then run the day again."
    )
