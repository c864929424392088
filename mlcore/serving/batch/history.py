"""Reads a forecast's input as groups of series, so that memory holds one group's last steps and never all the rows."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlcore.data.columns.declared import DAY
from mlcore.data.columns.timestamp.clock import DAY_MICROS, instants_of, to_clock
from mlcore.data.ingest.series_keys import MixedSeries, check_conflicts, with_likely_key
from mlcore.data.ingest.steps import Steps
from mlcore.data.ingest.timeline import Timeline, joined_keys, last_label, micros_of, zero_rows
from mlcore.data.ingest.wild_labels import wild_in_history
from mlcore.data.ingest.windows import with_blanks_for
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece
from mlcore.serving.batch.inputs import check_columns
from mlcore.serving.batch.job import Job

log = logging.getLogger(__name__)
_SERIES = "__mlcore_series"
_ROWS_HELD = 250_000


class SeriesInput:
    """The input, read once and sorted into files in `folder`. Series are numbered in the order of their first rows."""

    def __init__(self, job: Job, folder: Path) -> None:
        assert job.spec.windowing
        self.windowing, self._folder, self._job = job.spec.windowing, folder, job
        self.end = np.iinfo(np.int64).min
        """The time of the last label."""
        self._numbers: dict[str | None, int] = {}
        self._parts: dict[int, list[Path]] = defaultdict(list)
        self._group_size = max(1, _ROWS_HELD // (self.windowing.input_window + self.windowing.horizon))
        # A model that was trained on times without a zone is still asked about the local calendar.
        zone = job.config.schedule.timezone if self.windowing.timezone == "UTC" else self.windowing.timezone
        self.zoned, midnights = False, {"UTC": True, zone: True}
        for table in self._gathered():
            times = micros_of(table[self.windowing.time_column])
            midnights = {name: so and not (to_clock(times, name) % DAY_MICROS).any() for name, so in midnights.items()}
            self.end = max(self.end, last_label(table, self.windowing))
            self._spill(table)
        daily = self.windowing.step.seconds >= 86_400
        self.zoned &= not (daily and midnights["UTC"])
        self.clock = zone if self.zoned else "UTC"
        """The zone in which the input's times show the local clock."""
        self.has_dates = daily and midnights[self.clock]

    @property
    def series(self) -> int:
        return len(self._numbers)

    def groups(self, wanted: range) -> Iterator[tuple[Timeline, np.ndarray]]:
        """The last steps of each group that has a wanted series, and for each of its rows whether it is of one."""
        for group in sorted(self._parts):
            if wanted and wanted.start // self._group_size <= group <= wanted[-1] // self._group_size:
                timeline = self._timeline(self._parts[group])
                numbers = timeline.table[_SERIES].to_numpy()
                yield timeline, (wanted.start <= numbers) & (numbers < wanted.stop)

    def for_model(self, times: pa.FixedSizeListArray) -> pa.FixedSizeListArray:
        """The times as training had them: a time without a zone is on the clock of the model's zone."""
        if self.zoned or self.windowing.timezone == "UTC":
            return times
        moments = instants_of(times.flatten().cast(pa.int64()).to_numpy(), self.windowing.timezone)
        return pa.FixedSizeListArray.from_arrays(pa.array(moments).cast(times.type.value_type), times.type.list_size)

    def _gathered(self) -> Iterator[pa.Table]:
        waiting: list[pa.Table] = []
        for number, file in enumerate(self._job.files):
            absent = {each.name for each in self._job.settings.columns}
            for batch in read_piece(FilePiece(file), self._job.settings):
                absent &= set(batch.absent)
                self.zoned |= batch.zoned
                self._job.set_aside(batch.bad)
                # A file counts as a day's delivery, so that a later one may correct it.
                delivery = pa.array(np.full(batch.table.num_rows, number, np.int32)).cast(pa.date32())
                waiting.append(batch.table.drop([DAY]).append_column(DAY, delivery))
                if not absent and sum(map(len, waiting)) >= _ROWS_HELD:
                    yield pa.concat_tables(waiting)
                    waiting = []
            check_columns(file, absent)
        if sum(map(len, waiting)):
            yield pa.concat_tables(waiting)

    def _spill(self, table: pa.Table) -> None:
        keys = joined_keys(table, self.windowing.keys) if self.windowing.keys else pa.nulls(len(table), pa.string())
        encoded = keys.dictionary_encode(null_encoding="encode")
        known = [self._numbers.setdefault(key, len(self._numbers)) for key in encoded.dictionary.to_pylist()]
        numbers = np.array(known)[encoded.indices.to_numpy()]
        table, groups = table.append_column(_SERIES, pa.array(numbers)), numbers // self._group_size
        for group in np.unique(groups).tolist():
            self._parts[group].append(path := self._folder / f"{group}-{len(self._parts[group])}")
            with pa.ipc.new_file(str(path), table.schema) as writer:
                writer.write_table(table.filter(pa.array(groups == group)))

    def _timeline(self, parts: list[Path]) -> Timeline:
        windowing = self.windowing.model_copy(update={"timezone": self.clock})
        tables: list[pa.Table] = []
        repeats, rows, fresh = Counter[str](), 0, 0
        off_step: set[int] = set()
        for path in parts:
            with pa.OSFile(str(path)) as file:
                table = pa.ipc.open_file(file).read_all()
            tables.append(table.filter(pa.array(Steps(windowing).is_open(micros_of(table[windowing.time_column])))))
            rows, fresh = rows + len(table), fresh + len(table)
            if fresh >= _ROWS_HELD or path == parts[-1]:
                timeline = Timeline(pa.concat_tables(tables), windowing)
                repeats += timeline.repeats
                off_step.update(np.unique(timeline.table[_SERIES].to_numpy()[timeline.off_step]).tolist())
                tables, fresh = [_last_steps(timeline)], 0
        try:
            check_conflicts(repeats, rows, windowing)
        except MixedSeries as error:
            raise with_likely_key(error, self._job.files, self._job.settings, windowing.keys) from None
        wild_labels = [] if self._job.config.split.keep_wild_labels else wild_in_history(tables[0], windowing)
        for wild in wild_labels:
            log.warning(
                "predict: %d wild values of %r, such as %.10g, count as blank.", wild.count, wild.column, wild.farthest
            )
        tables = [with_blanks_for(tables[0], wild_labels)]
        if windowing.absent_is_zero:
            tables.append(zero_rows(Timeline(tables[0], windowing), self.end, windowing.input_window))
        timeline = Timeline(pa.concat_tables(tables), windowing)
        # The rows that show these two are no longer among the last steps.
        timeline.repeats, timeline.off_step = repeats, np.isin(timeline.table[_SERIES], list(off_step))
        return timeline


def _last_steps(timeline: Timeline) -> pa.Table:
    """The rows that bear on each series' last window. The first row stays too, since zeros start from it."""
    windowing, series, places = timeline.windowing, timeline.series, timeline.places
    last = np.zeros(series.max(initial=-1) + 1, np.int64)
    last[series[timeline.labelled]] = places[timeline.labelled]
    is_recent = places >= last[series] - windowing.input_window - windowing.max_gap
    return timeline.table.filter(pa.array(is_recent | (np.diff(series, prepend=-1) != 0)))
