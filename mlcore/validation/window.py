"""Judges the partitions of a window, oldest first, each against the good days before it."""

import datetime as dt
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from mlcore.config import Pipeline
from mlcore.config.data import Data
from mlcore.data.columns.declared import columns_of
from mlcore.data.ingest.stored import BAD_ROWS, StoredPartition
from mlcore.records.data import Role
from mlcore.records.validation import Anomaly
from mlcore.storage.workspace import Workspace
from mlcore.validation.drift import MOST_DAYS, GoodDay
from mlcore.validation.history import good_days_before, judge_day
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
    reading, parsed = partition.reading, partition.reading.parsed
    where = partition.source.files[0].url if partition.source.files else partition.name
    if len(partition.source.files) > 1:
        where += f" and the {len(partition.source.files) - 1} other files"
    if reading.failure:
        return [Anomaly(check="read", message=reading.failure)]
    if reading.absent:
        cure = "Restore it, or remove it from the pipeline file."
        return [
            Anomaly(check="read", column=name, message=f"The column {name!r} is absent from {where}. {cure}")
            for name in reading.absent
        ]
    if parsed.bad_rows > data.max_bad_rows:
        message = (
            f"{parsed.bad_rows:,} of its rows cannot be read, and `data.max_bad_rows` allows {data.max_bad_rows:,}: "
            f"{'; '.join(row.rstrip('.') for row in reading.first_bad)}. All are in {partition.files / BAD_ROWS}."
        )
        return [Anomaly(check="read", message=message, found=parsed.bad_rows)]
    if not parsed.rows:
        labels = f" with a label ({parsed.dropped:,} have none)" if parsed.dropped else ""
        chosen = " among those that `data.where` keeps" if data.where else ""
        return [Anomaly(check="read", message=f"There are no rows{labels} in {where}{chosen}.")]
    return []
