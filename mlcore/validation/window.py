"""Judges the partitions of a window, oldest first, each against the good days before it, in the window or earlier."""

import datetime as dt
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from mlcore.config import Pipeline
from mlcore.config.data import Data
from mlcore.config.validation import Validation
from mlcore.data.columns.declared import Column, columns_of
from mlcore.data.events.needs import was_built_otherwise
from mlcore.data.ingest.profiles import Profile
from mlcore.data.ingest.stored import StoredPartition
from mlcore.data.sources.partitions import current_partition, has_arrived
from mlcore.errors import ConfigError, DataError
from mlcore.records.data import Partition, Role
from mlcore.records.validation import Anomaly
from mlcore.runs.plan import Plan
from mlcore.storage.workspace import Workspace
from mlcore.validation.acceptances import accepted_in
from mlcore.validation.drift import FEWEST_DAYS, MOST_DAYS, GoodDay, comparable_days, judge
from mlcore.validation.schema import check_schema
from mlcore.validation.verdicts import RuleKeys, Verdict, Verdicts


@dataclass(frozen=True)
class Judged:
    partition: StoredPartition
    anomalies: list[Anomaly]
    notes: list[str]
    accepted: bool = False
    """It has anomalies, and a person took them as real."""
    good_days: int = 0
    warned: bool = False
    """It has anomalies, and is used because of `on_anomaly: warn`. Later days are not compared with it."""

    @property
    def good(self) -> bool:
        return self.accepted or self.warned or not self.anomalies


def judge_window(
    workspace: Workspace,
    config: Pipeline,
    partitions: list[StoredPartition],
    rules: RuleKeys,
    accepted: Collection[dt.date],
    schema: Any,
) -> list[Judged]:
    """Each role has a history of its own."""
    verdicts = Verdicts(workspace, rules)
    histories: dict[Role, list[GoodDay]] = {}
    previous: dict[Role, StoredPartition] = {}
    judged = []
    for partition in sorted(partitions, key=lambda partition: partition.source.date or dt.date.max):
        date, role = partition.source.date, partition.source.role
        if role not in histories:
            histories[role] = good_days_before(workspace, config, verdicts, date, role) if date else []
        if unusable := _unusable(partition, config.data):
            judged.append(Judged(partition, unusable, []))
            continue
        earlier = histories[role][-MOST_DAYS:]
        give = partial(_verdict, config, verdicts, partition, earlier, schema, previous.get(role))
        verdict = verdicts.obtain(partition.source, earlier, give)
        excused = bool(verdict.anomalies) and date in accepted
        warned = bool(verdict.anomalies) and not excused and config.validation.on_anomaly == "warn"
        judged.append(Judged(partition, verdict.anomalies, verdict.notes, excused, verdict.good_days, warned))
        if date and judged[-1].good and not warned:
            histories[role].append(GoodDay(date, partition.reading.profile, excused))
            previous[role] = partition
    return judged


def _verdict(
    config: Pipeline,
    verdicts: Verdicts,
    partition: StoredPartition,
    earlier: list[GoodDay],
    schema: Any,
    previous: StoredPartition | None,
) -> Verdict:
    source, profile, columns = partition.source, partition.reading.profile, columns_of(config)
    anomalies, notes = judge_day(config, source.role, source.date, profile, earlier, verdicts.under_other_rules(source))
    if schema is not None:
        mismatches, warnings = check_schema(schema, columns, partition, previous)
        anomalies, notes = mismatches + anomalies, warnings + notes
    return Verdict(
        rules=verdicts.rules,
        partition=source,
        columns=columns,
        profile=profile,
        anomalies=anomalies,
        notes=notes,
        good_days=len(earlier),
        accepted_days=[day.date for day in earlier if day.accepted],
    )


def _unusable(partition: StoredPartition, data: Data) -> list[Anomaly]:
    """What makes the partition unfit whatever other days look like. None of this can be accepted."""
    faults, parsed = partition.faults(data.max_bad_rows), partition.reading.parsed
    if faults or parsed.rows:
        return faults
    labels = f" with a label ({parsed.dropped:,} have none)" if parsed.dropped else ""
    chosen = " among those that `data.where` keeps" if data.where else ""
    return [Anomaly(check="read", message=f"There are no rows{labels} in {partition.origin}{chosen}.")]


def good_days_before(
    workspace: Workspace, config: Pipeline, verdicts: Verdicts, first: dt.date, role: Role
) -> list[GoodDay]:
    """Oldest first. Stopped days are left out, so that a fault does not become normal by lasting.

    A verdict under the present rules stands. Without one, a day that no rules have stopped is good, and any other is
    judged again from its stored figures, so that neither a lax nor a strict experiment decides for later runs.
    """
    columns = columns_of(config)
    days: list[tuple[GoodDay, list[Verdict]]] = []
    certain = 0
    for date, given in _judged_before(config, verdicts, first, role):
        stops = [verdict for verdict in given if verdict.anomalies]
        profile = _figures(given, verdicts.rules, columns)
        expected = date in config.validation.expected_dates
        if not stops or expected or accepted_in(workspace, [given[0].partition]):
            days.append((GoodDay(date, profile, accepted=bool(stops)), []))
            certain += 1
        elif given[0].rules != verdicts.rules:
            days.append((GoodDay(date, profile), stops))
        if certain == MOST_DAYS:
            break
    good: list[GoodDay] = []
    for day, stops in reversed(days):
        if not stops or _admitted(config, role, day, stops, good):
            good.append(day)
    return good[-MOST_DAYS:]


def judge_inputs(
    plan: Plan, date: dt.date | None, profile: Profile, more: Sequence[GoodDay] = ()
) -> tuple[list[Anomaly], list[str]]:
    """A day against the good days that runs have judged, in whatever columns its profile has. It stores nothing.

    So a day can be checked before its labels have come. `more` are further good days, which were checked in this way.
    """
    workspace = Workspace.of(plan.config)
    verdicts = Verdicts(workspace, RuleKeys.of(plan))
    judged = good_days_before(workspace, plan.config, verdicts, date, "data") if date else []
    earlier = {day.date: day for day in (*judged, *more)}
    return judge_day(plan.config, "data", date, profile, [earlier[day] for day in sorted(earlier)], [])


def judge_day(
    config: Pipeline,
    role: Role,
    date: dt.date | None,
    profile: Profile,
    earlier: Sequence[GoodDay],
    others: Sequence[Verdict],
) -> tuple[list[Anomaly], list[str]]:
    """A day's anomalies and notes. `others` are its verdicts under other rules.

    What stopped it then stands while there are too few days to compare it with, unless that check is now off.
    """
    settings = config.validation
    if role != "data":
        # Ready-made held-out rows may be few, and the same ones every day.
        settings = settings.model_copy(update={"min_rows": None, "checks": {**settings.checks, "repeated": False}})
    columns = [column for column in columns_of(config) if column.name in profile.columns]
    anomalies, notes = judge(date, profile, earlier, columns, settings)
    if date and not anomalies and len(comparable_days(date, earlier)) < FEWEST_DAYS:
        compared = (verdict.anomalies for verdict in others if verdict.good_days >= FEWEST_DAYS)
        standing = ([each for each in found if _still_checked(each, profile, settings)] for found in compared)
        anomalies = next(filter(None, standing), [])
    return anomalies, notes


def _still_checked(anomaly: Anomaly, profile: Profile, settings: Validation) -> bool:
    if anomaly.check == "schema" or not settings.runs(anomaly.check, anomaly.column):
        return False
    if anomaly.check == "rows":
        return settings.min_rows is None
    return anomaly.column is None or anomaly.column in profile.columns


def _admitted(config: Pipeline, role: Role, day: GoodDay, stops: list[Verdict], earlier: list[GoodDay]) -> bool:
    # The stored figures are too few to check a schema with.
    if config.validation.schema_file and any(each.check == "schema" for stop in stops for each in stop.anomalies):
        return False
    anomalies, _ = judge_day(config, role, day.date, day.profile, earlier, stops)
    return not anomalies


def _figures(given: list[Verdict], rules: RuleKeys, columns: list[Column]) -> Profile:
    """Those that were read most nearly as the day would be now, without the columns that had another type or use."""

    def kind(column: Column) -> object:
        return column.name, column.type, column.shape, column.role == "label"

    def shared(verdict: Verdict) -> list[str]:
        then = {column.name: kind(column) for column in verdict.columns}
        return [column.name for column in columns if then.get(column.name) == kind(column)]

    best = max(given, key=lambda verdict: (verdict.rules.reading == rules.reading, len(shared(verdict))))
    return best.profile.model_copy(update={"columns": {name: best.profile.columns[name] for name in shared(best)}})


def _judged_before(
    config: Pipeline, verdicts: Verdicts, date: dt.date, role: Role
) -> Iterator[tuple[dt.date, list[Verdict]]]:
    """Earlier days that still hold the bytes that were judged, newest first, each with its verdicts."""
    for given in verdicts.before(date, role):
        partition = given[0].partition
        if partition.date is None or _far_apart(config, partition.date, date):
            return
        if partition.date < date and _current(config, partition) and not was_built_otherwise(partition, config):
            date = partition.date
            yield date, given


def _far_apart(config: Pipeline, earlier: dt.date, later: dt.date) -> bool:
    """Whether so much data lies between two days that the earlier is of another stretch, such as an old backfill.

    Days without files do not count, so that no outage of the feed is too long.
    """
    between = [later - dt.timedelta(days=count) for count in range(1, (later - earlier).days)]
    arrived = (day for day in between if has_arrived(config, day))
    try:
        return len(between) > MOST_DAYS and any(islice(arrived, MOST_DAYS, None))
    except ConfigError:  # A job on Vertex AI is not given the query's connection.
        return True


def _current(config: Pipeline, partition: Partition) -> bool:
    """Files that were deleted or touched still tell what is normal. Those that hold other bytes do not."""
    try:
        now = current_partition(config, partition.role, partition.date)
    except DataError:  # They are being written.
        return False
    return now is None or {file.version for file in now.files} <= {file.version for file in partition.files}
