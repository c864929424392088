"""Sources whose rows are no files. Each day is copied into the store, under a name that its rows decide."""

import datetime as dt
import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from mlcore.data.sources.source import Day, Source
from mlcore.records.base import Record
from mlcore.records.data import SourceFile
from mlcore.storage import Location
from mlcore.storage.outputs import Output, Outputs
from mlcore.storage.workspace import Workspace

if TYPE_CHECKING:
    import pyarrow as pa

    from mlcore.data.sources.spool import Spool

log = logging.getLogger(__name__)
T = TypeVar("T")
_ROWS = "rows.parquet"


class Snapshot(Record):
    rows: int


class LatestSnapshot(Record):
    """What a day held when it was last read. This outlives the snapshot, so that lineage can still compare with it."""

    digest: str
    path: str
    """Relative to the pipeline's folder."""
    taken: dt.date
    origin: str
    labelled: list[str] = []
    """The label columns in which no cell was blank."""
    usable: bool = True
    """False if the source now has no rows for the day, and this snapshot is gone or was of other data."""


@dataclass
class SnapshotSource(Source):
    """`files` gives a day as it was last read, and needs neither the source nor pyarrow.

    Runs share one record for each day. A command that only looks keeps what it reads in a second one.
    """

    _same_data: set[str] = field(default_factory=set)
    """Earlier origins of which the present one has given a day unchanged."""
    takes_snapshots = True

    @abstractmethod
    def read(self, day: Day, keep: Callable[[Iterator["pa.Table"]], T]) -> T:
        """Give the day's rows to `keep`. An error from the iterator leaves nothing behind, so it can be retried."""

    @property
    def selection(self) -> str:
        """A fingerprint of the settings that decide which rows a day has."""
        return "all"

    @property
    def origin(self) -> str:
        """A fingerprint of where they are read from. Unlike `selection`, it may need the connection.

        A stored origin that it starts with counts as the same, so that more can be appended.
        """
        return ""

    @property
    def labels(self) -> list[str]:
        """A day is read again for as long as one of these columns has blanks."""
        return [] if self.config.outcome else self.config.label

    def check(self, day: Day, rows: "Spool") -> None:
        """Raise if these rows should not become the day's snapshot."""

    def files(self, day: Day) -> list[SourceFile]:
        seen = self.looking and LatestSnapshot.read_if_present(self._latest(day, looking=True))
        latest = seen or LatestSnapshot.read_if_present(self._latest(day, looking=False))
        if latest is None or not latest.usable:
            return []
        file = self._workspace.home / latest.path
        entry = file.stat()
        size, stamp = (entry.size, entry.stamp) if entry else (0, "")
        return [SourceFile(url=file.url, size=size, digest=latest.digest, stamp=stamp)]

    def refresh(self, day: Day, *, always: bool = False) -> None:
        kept, seen = (self._latest(day, looking=looking) for looking in (False, True))
        before = LatestSnapshot.read_if_present(kept)
        stands = before is not None and not always and self._stands(day, before)
        after = None if stands else self._read_again(day, before)
        if after:
            after.write(seen if self.looking else kept)
        # What a look has left goes, unless it is still the newest reading.
        if (not after if self.looking else not stands) and seen.exists():
            seen.delete()

    def _stands(self, day: Day, latest: LatestSnapshot) -> bool:
        """A copy that was taken while its day was recent may lack late rows, however old the day is by now."""
        if day is None or not latest.usable or latest.origin != self.origin or set(self.labels) - {*latest.labelled}:
            return False
        age = min((self.span.last - day).days, (latest.taken - day).days - max(self.config.schedule.lag_days - 1, 0))
        # Finding the snapshot also tells retention that it is in use.
        return age >= self.config.data.refresh_days and self._snapshots.find(latest.digest) is not None

    def _read_again(self, day: Day, before: LatestSnapshot | None) -> LatestSnapshot | None:
        taken, name = self.config.schedule.local_day(), day or "the data"
        found = self.read(day, lambda tables: self._stored(day, tables))
        if found is None:
            return before and self._despite_no_rows(day, before)
        snapshot, labelled = found
        if before and before.digest == snapshot.key:
            self._same_data.add(before.origin)
        else:
            changed = ", which differ from the last snapshot" if before else ""
            log.info("snapshot: %s has %s rows%s", name, f"{snapshot.value.rows:,}", changed)
        path = self._workspace.home.relative(snapshot.files / _ROWS)
        return LatestSnapshot(digest=snapshot.key, path=path, taken=taken, origin=self.origin, labelled=labelled)

    def _despite_no_rows(self, day: Day, before: LatestSnapshot) -> LatestSnapshot:
        """The day has expired or is being loaded again, so its snapshot stays, unless that is of another database.

        A new login or address leads to the same data if it has given a later day unchanged.
        """
        is_same = self.origin.startswith(before.origin) or before.origin in self._same_data
        if not (is_same and self._snapshots.find(before.digest)):
            return before.model_copy(update={"usable": False})
        log.info("snapshot: %s has no rows now, and keeps those read on %s", day or "the data", before.taken)
        return before.model_copy(update={"usable": True, "origin": self.origin})

    def _stored(self, day: Day, tables: Iterator["pa.Table"]) -> tuple[Output[Snapshot], list[str]] | None:
        """The snapshot, and the labels that it has in every row. None if there are no rows."""
        from mlcore.data.sources.spool import spooled

        def write(attempt: Location) -> Snapshot:
            with attempt.staged() as folder:
                spool.write(folder / _ROWS)
            return Snapshot(rows=spool.rows)

        with spooled(tables) as spool:
            if not spool.rows:
                return None
            self.check(day, spool)
            labelled = [name for name in self.labels if not spool.blanks(name, self.config.data.csv.missing)]
            return self._snapshots.obtain(spool.digest(), write), labelled

    def _latest(self, day: Day, *, looking: bool) -> Location:
        folder = self._workspace.home / f"snapshots/{self.selection}"
        return folder / f"{'seen/' * looking}{self.role}-{day or 'undated'}.json"

    @property
    def _snapshots(self) -> Outputs[Snapshot]:
        return self._workspace.outputs("snapshot", Snapshot)

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace.of(self.config)
