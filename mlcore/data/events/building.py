"""Builds days of rows from the logs. A day is named by the events that it depends on, so it is built only once."""

import datetime as dt
import functools
import logging
import math
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mlcore.config import Pipeline
from mlcore.config.events import start_of
from mlcore.config.history import OWN_ROWS
from mlcore.data.events import index, passes
from mlcore.data.events.index import IndexedShard, KeyRange, obtain_all, on_beam, paths_in
from mlcore.data.events.logs import Log, title_of
from mlcore.data.events.needs import DAY, REVISION, KeyedLog, Span, days_read, definition_of, groupings_of
from mlcore.data.events.passes import DayTask, KeyTask
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.ingest.profiles import ProfileSettings
from mlcore.errors import DataError
from mlcore.records.data import ParsedPartition
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.outputs import Output
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)

TASK_EVENTS = 3_000_000
"""About how many events, or rows, one worker holds. All those of one key go to one worker, however many they are."""
_FEW_ROWS, _FEW_EVENTS = 0.05, 0.1
_ENOUGH_EVENTS = 20


@dataclass(frozen=True)
class RowBuilder:
    """`given` are the partitions of `data`, read without the columns that events give. `data.each` has none."""

    config: Pipeline
    logs: Mapping[str, Log]
    given: Sequence[ParsedPartition]
    profiling: ProfileSettings
    keeps_unlabelled: bool = False

    def build(self, days: Sequence[dt.date]) -> dict[dt.date, Output[ParsedPartition]]:
        """A partition for each of these days that has rows."""
        outputs = self._workspace.outputs("partition", ParsedPartition)
        keys = {day: self._key(day) for day in days if self._has_rows(day)}
        found = {key: output for key in keys.values() if (output := outputs.find(key))}
        if new := [day for day, key in keys.items() if key not in found]:
            log.info("events: building the rows of %d of %d days", len(new), len(keys))
            # It lies among the outputs, so that retention removes what a killed run has left.
            work = outputs.attempt(f"work-{uuid.uuid4().hex}")
            assemble = functools.partial(passes.assemble, self.config, self.profiling, self.keeps_unlabelled)
            try:
                tasks = {keys[task.day]: task for task in self._measured(new, self._workspace.home.relative(work))}
                found |= obtain_all(self.config, outputs, assemble, tasks)
            finally:
                work.parent.delete()
        return {day: found[key] for day, key in keys.items()}

    def _measured(self, days: list[dt.date], work: str) -> Iterator[DayTask]:
        """Has the new columns of these days' rows computed, in the folder `work`."""
        config, times = self.config, functools.reduce(Span.joined, map(self._times, days))
        if config.data.each:
            shards = self._entities(days, work)
        else:
            shards = list({each.name: each for day in days for each in _of_day(self._given, day)}.values())
        rows = sum(count for shard in shards for count in shard.days.values())
        tasks = [task for each in groupings_of(config) for task in self._divided(each, times, rows, work)]
        indexes = {by: [shard.indexes[by].path for shard in shards] for by in shards[0].indexes}
        counts = on_beam(config, functools.partial(passes.measure, config, indexes), tasks)
        for grouping in groupings_of(config):
            own = [each for each, task in zip(counts, tasks, strict=True) if task.grouping == grouping]
            self._check_keys(grouping, shards, times, *map(sum, zip(*own, strict=True)))

        numbers = {shard.name: number for number, shard in enumerate(shards)}
        dropped, measured = {each.date: each.dropped for each in self.given}, [task.output for task in tasks]
        for day in days:
            paths = {numbers[each.name]: each.path for each in _of_day(shards, day)}
            yield DayTask(day, paths, measured, self._times(day), dropped.get(day, 0))

    def _entities(self, days: list[dt.date], work: str) -> list[IndexedShard]:
        assert self.config.data.each
        tasks = self._divided(KeyedLog.of(self.config.data.each), Span(days[0], days[-1]), 0, f"{work}/each")
        listed = on_beam(self.config, functools.partial(passes.list_entities, self.config, days), tasks)
        return [shard for shards in listed for shard in shards]

    def _divided(self, grouping: KeyedLog, times: Span, rows: int, work: str) -> list[KeyTask]:
        events, days = self.logs[grouping.log], days_read(self.config, times, labelled=True)[grouping.log]
        paths = paths_in(events.shards, grouping.by, days)
        parts = KeyRange.parts(math.ceil((events.events_in(days) + rows + 1) / TASK_EVENTS))
        return [
            KeyTask(grouping, keys, paths, events.known, f"{work}/{fingerprint(grouping)}-{number}")
            for number, keys in enumerate(parts)
        ]

    def _key(self, day: dt.date) -> str:
        config, times = self.config, self._times(day)
        read, outcome = days_read(self.config, times, labelled=True), config.outcome
        return fingerprint(
            (REVISION, library_line(), day, times, self.profiling, self.keeps_unlabelled),
            definition_of(config),
            [shard.name for shard in _of_day(self._given, day)],
            [self.logs[each.log].digests(each.by, read[each.log]) for each in groupings_of(config)],
            # Where the log begins after an outcome's window does, the label is not known.
            outcome and max(self.logs[outcome.events].known.first, times.first),
        )

    def _has_rows(self, day: dt.date) -> bool:
        if (each := self.config.data.each) is None:
            return bool(_of_day(self._given, day))
        start = each.active.added_to(start_of(day, self.config.schedule.timezone), -1)
        return any(self.logs[each.events].digests(tuple(each.by), Span(start.date(), day - DAY)))

    def _times(self, day: dt.date) -> Span:
        """The days of the rows' own times. Near midnight, those of a day's files may lie in the day before or after."""
        counts = Counter[dt.date]()
        for shard in _of_day(self._given, day):
            counts.update(shard.days if shard.date else {})
        near = [each for each in counts if abs(each - day) <= DAY]
        if 2 * sum(counts[each] for each in near) < counts.total():
            raise DataError(
                f"Most rows in the files of {day} are dated more than a day from it, such as {max(counts)}. Histories "
                "and outcomes are counted from `data.time_column`, so name the time of the prediction there."
            )
        return Span(min([day, *near]), max([day, *near]))

    def _check_keys(self, grouping: KeyedLog, shards: list[IndexedShard], times: Span, *totals: int) -> None:
        """Few rows may have events, and few events may be of these rows, but not both."""
        rows, rows_found, events, events_found = totals
        source = self.logs[grouping.log]
        # The events that fall to these rows' days, of all the days that their windows span.
        spanned = days_read(self.config, times, labelled=True)[grouping.log].days
        due = events * len(times.days) / max(len(spanned), len(times.days))
        is_own = grouping.log in (OWN_ROWS, self.config.data.each and self.config.data.each.events)
        are_few = rows_found < _FEW_ROWS * rows and events_found < _FEW_EVENTS * due
        if is_own or not are_few or min(rows, due) < _ENOUGH_EVENTS:
            return
        ours, theirs = (self._some_keys(each[-1].path, grouping.by) for each in (shards, source.shards))
        raise DataError(
            f"Only {rows_found:,} of {rows:,} rows find their {' and '.join(map(repr, grouping.by))} in "
            f"{title_of(grouping.log)}. The rows have keys such as {ours}, and the events such as {theirs}. Keys are "
            "compared as text, so write them the same way on both sides, or correct `by`."
        )

    def _some_keys(self, path: str, by: tuple[str, ...]) -> str:
        rows = read_shards([self._workspace.home / path], list(by)).drop_null().slice(0, 3).to_pylist()
        return ", ".join(repr("/".join(row.values())[:40]) for row in rows)

    @functools.cached_property
    def _given(self) -> list[IndexedShard]:
        return index.indexed(self.config, self.given, index.settings_for_rows(self.config))

    @property
    def _workspace(self) -> Workspace:
        return Workspace.of(self.config)


def _of_day(shards: Sequence[IndexedShard], day: dt.date) -> list[IndexedShard]:
    return [each for each in shards if (each.date == day if each.date else day in each.days)]
