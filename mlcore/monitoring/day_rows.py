"""Reads a day from where the pipeline finds it today, into the columns that one version took."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from mlcore.data.columns.declared import Column, columns_of, name_in_file, prefix_of_version
from mlcore.data.events.needs import Span, as_found_today, key_columns
from mlcore.data.events.rows import EventRows, Look
from mlcore.data.events.versions import require_buildable
from mlcore.data.hashing import row_hashes
from mlcore.data.ingest.partitions import read_partitions
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.ingest.profiles import Profile, ProfileSettings
from mlcore.data.ingest.split_rules import on_days
from mlcore.data.ingest.splits import Splits
from mlcore.data.ingest.statistics import Profiler
from mlcore.data.ingest.stored import Reading
from mlcore.data.ingest.wild_labels import screened
from mlcore.data.readers.settings import parse_settings
from mlcore.data.sources.partitions import current_partition
from mlcore.errors import DataError
from mlcore.records.data import Partition, SplitRule
from mlcore.records.registry import Version
from mlcore.runs.run import Run, StandaloneRun


class AbsentColumns(DataError):
    def __init__(self, names: list[str]) -> None:
        super().__init__(f"The rows lack {', '.join(map(repr, names))}.")
        self.names = names


@dataclass(frozen=True)
class DayRows:
    run: Run
    day: dt.date
    whole: Reading
    """With the rows that have no label."""
    labelled: list[Reading]
    """Empty without labels. Before the day's own come a forecast's inputs, or else the last day that was trained on."""

    def tables(self) -> Iterator[pa.Table]:
        """All the day's rows. No table is empty."""
        for shard in self.whole.parsed.shards:
            rows = read_shards([(self.run.workspace.home / shard.path).url])
            if (table := rows.filter(pa.array(on_days(rows, [(self.day, self.day)])))).num_rows:
                yield table.combine_chunks()

    @property
    def count(self) -> int:
        return self.whole.parsed.days.get(self.day, 0)

    @property
    def content(self) -> str:
        """A fingerprint of these rows alone. One file may hold every day, and changes whenever another is added."""
        if self.whole.parsed.date:
            return self.whole.parsed.key
        sums = (row_hashes(rows.columns).sum() for rows in self.tables())
        return f"{sum(map(int, sums)) % 2**64:x}"

    @property
    def profile(self) -> Profile:
        if self.whole.parsed.date:
            return self.whole.profile
        profiler = Profiler(ProfileSettings.of(self.run.config))
        for table in self.tables():
            profiler.add(table)
        return profiler.finish()[0]


class DayReader:
    def __init__(self, run: StandaloneRun, version: Version) -> None:
        self._present, self._version = run, version
        made = Run.open((run.workspace.home / version.run).url)
        config = as_found_today(made.config, run.config)
        self.run = Run(made.folder, made.plan.model_copy(update={"config": config}))
        self._trained_with = made.config.data
        as_text = {*key_columns(config), *(each.name for each in columns_of(config) if each.type == "category")}
        self.key = [name if name in as_text else prefix_of_version(0) + name for name in run.config.key]
        """The columns that hold `predict.key` as text."""
        self._key_columns = [
            Column(name=name, type="category", role="other") for name in self.key if name not in as_text
        ]

    def read(self, day: dt.date, partition: Partition, *, labels_due: bool, with_key: bool = False) -> DayRows | None:
        """None if the day has no rows. A day that has all its labels is read as a run reads it, and so only once."""
        more = self._key_columns if with_key else []
        labelled = self._readings(day, partition, more, keeps_unlabelled=False) if labels_due else []
        is_whole = labelled and not labelled[-1].parsed.dropped
        whole = labelled if is_whole else self._readings(day, partition, [], keeps_unlabelled=True)
        if not (whole and whole[-1].parsed.days.get(day)):
            return None
        return DayRows(self.run, day, whole[-1], labelled if labelled and labelled[-1].parsed.days.get(day) else [])

    def splits(self, rows: DayRows) -> Splits:
        """The day as a test split. A horizon that is longer than a day is scored as far as the day goes."""
        day, windowing = rows.day, self._version.split.windowing
        cut = "test" if windowing and windowing.horizon * windowing.step.seconds > 86_400 else None
        days = {"first_day": self._first_read(day), "last_day": day, "eval_from": day, "test_from": day}
        rule = SplitRule.model_validate({"kind": "days", "windowing": windowing, "partial_horizons": cut, **days})
        return screened(Splits(self.run.config, self.run.workspace.home, [each.parsed for each in rows.labelled], rule))

    def _first_read(self, day: dt.date) -> dt.date:
        """A forecast takes its inputs from the days before."""
        return self._trained_with.first_day(day) if self._version.split.windowing else day

    def _readings(
        self, day: dt.date, partition: Partition, more: list[Column], *, keeps_unlabelled: bool
    ) -> list[Reading]:
        config, code = self.run.config, self._present.request.code
        if config.uses_events or self._present.config.uses_events or (keeps_unlabelled and not config.has_windows):
            require_buildable(config)
            rows = EventRows.of_days(config, Span(day, day), Look(code, refresh=False))
            stored = rows.build([day], keeps_unlabelled=keeps_unlabelled, more=more).partitions
        else:
            days, parsing = Span(self._first_read(day), day), parse_settings(config, code, more)
            before = days.days[:-1] or [self._version.date]
            found = (current_partition(config, "data", each, looking=True) for each in before if partition.date)
            stored = read_partitions(self.run.workspace, config, [*filter(None, found), partition], parsing, days)
        for own in (each.reading for each in stored[-1:]):
            if absent := [name for name in own.absent if name not in config.label and name == name_in_file(name)]:
                raise AbsentColumns(absent)
            if own.failure or own.parsed.bad_rows > config.data.max_bad_rows:
                raise DataError(own.failure or f"Too many rows are unreadable: {'; '.join(own.first_bad)}")
        return [each.reading for each in stored]
