"""Dates and times, as microseconds in UTC."""

import logging

import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.cells import as_text, is_moment, unmarked
from mlcore.data.columns.declared import Column
from mlcore.data.columns.timestamp import timestamps
from mlcore.data.columns.timestamp.timestamps import INSTANT, Times
from mlcore.data.columns.values import AmbiguousCell, ColumnValues, Converted, Guess, OpenFile, Sampled, lost

log = logging.getLogger(__name__)


class TimestampValues(ColumnValues):
    precedence = 2
    measure = "hour of day"
    is_compared = False

    def __init__(self, file: OpenFile, columns: list[Column]) -> None:
        super().__init__(file, columns)
        self._orders: dict[str, bool | None] = {}

    def parse(self, column: Column, source: pa.Array) -> Converted:
        if is_moment(source.type):
            zone = getattr(source.type, "tz", None)
            instants = source.cast(pa.timestamp("us", zone), safe=False).cast(INSTANT)
            return Converted(instants, zoned=zone is not None)
        text = unmarked(as_text(source), self.file.markers)

        def day_first(value: str) -> bool:
            order = self.day_first(column.name)
            if order is None:
                cure = "and no date in the file tells day from month. Set `data.csv.day_first` to true or false."
                raise AmbiguousCell(text, text.index(value).as_py(), cure)
            return order

        layout = self.file.csv.date_format
        times: Times | None = None if layout else timestamps.iso_times(text)
        times = times or timestamps.parse_times(text, layout, day_first)
        complaint = "is not a date or time that mlcore can read. Correct it, or set `data.csv.date_format`."
        return Converted(times.instants, lost(text, times.instants), complaint, times.zoned)

    def day_first(self, name: str) -> bool | None:
        if self.file.csv.day_first is not None:
            return self.file.csv.day_first
        if name not in self._orders:
            shown = map(timestamps.shows_day_first, self.file.texts([name]))
            order = self._orders[name] = next((order for order in shown if order is not None), None)
            if order is not None:
                log.info("%s has the %s first in %r.", self.file.url, "day" if order else "month", name)
        return self._orders[name]

    @staticmethod
    def measured(values: pa.Array) -> pa.Array:
        return pc.hour(values.cast(pa.timestamp("us")))

    @staticmethod
    def recognise(column: Sampled) -> Guess | None:
        order = timestamps.shows_day_first([column.present])
        if timestamps.parse_times(column.present, None, lambda _: bool(order)).instants.null_count:
            return None
        settled = not timestamps.parse_times(column.present, None, lambda _: order).instants.null_count
        doubt = None if settled else "has dates that do not tell day from month; set `data.csv.day_first` to use it"
        return Guess(column.name, "timestamp", column.text, unfit=doubt, day_first=order)
