"""Fills in the history of rows that a caller brings, from their keys and times."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.config.history import HistoryColumn
from mlcore.data.columns.timestamp.clock import local_days
from mlcore.data.events.definitions import TOO_EARLY, Measures
from mlcore.data.events.index import VALUE, KeyRange, keys_of, moments_of, paths_in, read_events, timeline_of
from mlcore.data.events.logs import title_of
from mlcore.data.events.needs import KeyedLog, Span, days_read, groupings_of
from mlcore.data.events.rows import Look, with_own_rows
from mlcore.data.events.windows import SortedEvents
from mlcore.errors import MissingDataError
from mlcore.storage.workspace import Workspace


@dataclass
class HistoryLookup:
    """The events that the rows of some days need. They are loaded on first use, and then a row costs only its own."""

    config: Pipeline
    days: Span
    indexes: Mapping[KeyedLog, list[str]]
    known: Mapping[str, Span]
    """The days that each log covers."""
    _timelines: dict[KeyedLog, SortedEvents] = field(default_factory=dict, repr=False)

    @classmethod
    def open(cls, config: Pipeline, days: Span, look: Look) -> Self:
        """Raises MissingDataError unless the logs reach these days' cutoffs and have no gap before them."""
        logs = with_own_rows(config, look.logs(config, days, labelled=False), days)
        read = days_read(config, days, labelled=False)
        used = dict.fromkeys(map(KeyedLog.of, config.histories.values()))
        indexes = {each: paths_in(logs[each.log].shards, each.by, read[each.log]) for each in used}
        return cls(config, days, indexes, {name: log.known for name, log in logs.items()})

    def filled(self, rows: pa.Table, columns: Collection[str]) -> pa.Table:
        """With these history columns added. `rows` has the keys as categories, and MOMENT."""
        features = [each for name in columns if isinstance(each := self.config.features[name], HistoryColumn)]
        moments = moments_of(rows)
        days = local_days(moments, self.config.schedule.timezone).astype("datetime64[D]")
        if len(days) and not (self.days.holds(days.min().item()) and self.days.holds(days.max().item())):
            raise MissingDataError(f"The history is loaded only for rows from {self.days.first} to {self.days.last}.")
        for grouping in dict.fromkeys(KeyedLog.of(each.history) for each in features):
            keys, known = keys_of(rows, grouping.by), self.known[grouping.log]
            measures = Measures(self.config, grouping, self._timeline(grouping).only(keys), known)
            found = measures.histories(keys, moments)
            if found[TOO_EARLY].any():
                raise MissingDataError(
                    f"The events of {title_of(grouping.log)} end on {known.last}, before the cutoff of some rows. "
                    "Wait for them, or give the history's columns with the rows."
                )
            for name in (name for name in columns if name in found):
                rows = rows.append_column(name, pa.array(found[name], mask=np.isnan(found[name])))
        return rows

    def __getstate__(self) -> dict[str, Any]:
        """Each of Beam's workers loads the events for itself."""
        return self.__dict__ | {"_timelines": {}}

    def _timeline(self, grouping: KeyedLog) -> SortedEvents:
        if grouping not in self._timelines:
            values = [VALUE + name for name in groupings_of(self.config)[grouping]]
            events = read_events(Workspace.of(self.config).home, self.indexes[grouping], values, KeyRange())
            self._timelines[grouping] = timeline_of(events)
        return self._timelines[grouping]
