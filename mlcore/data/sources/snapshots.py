"""Sources whose rows are no files. Each day is copied into the store, under a name that its rows decide."""

import datetime as dt
import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator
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


class SnapshotSource(Source):
    """`files` gives a day as it was last read, and needs neither the source nor pyarrow."""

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
        """A fingerprint of where they are read from. Unlike `selection`, it may need the connection."""
        return ""

    def files(self, day: Day) -> list[SourceFile]:
        latest = LatestSnapshot.read_if_present(self._latest(day))
        if latest is None:
            return []
        file = self._workspace.home / latest.path
        entry = file.stat()
        size, stamp = (entry.size, entry.stamp) if entry else (0, "")
        return [SourceFile(url=file.url, size=size, digest=latest.digest, stamp=stamp)]

    def refresh(self, day: Day, *, always: bool = False) -> None:
        latest = LatestSnapshot.read_if_present(self._latest(day))
        stands = latest and not always and latest.origin == self.origin and self._is_settled(day, latest.taken)
        # Finding the snapshot also tells retention that it is in use.
        if latest and stands and self._snapshots.find(latest.digest):
            return
        taken = self.config.schedule.local_day()
        snapshot = self.read(day, self._stored)
        if snapshot is None:
            self._latest(day).delete()
            return
        path = self._workspace.home.relative(snapshot.files / _ROWS)
        LatestSnapshot(digest=snapshot.key, path=path, taken=taken, origin=self.origin).write(self._latest(day))
        if latest is None or latest.digest != snapshot.key:
            changed = ", which differ from the last snapshot" if latest else ""
            log.info("snapshot: %s has %s rows%s", day or "the data", f"{snapshot.value.rows:,}", changed)

    def _is_settled(self, day: Day, taken: dt.date) -> bool:
        """A copy that was taken while its day was recent may lack late rows, however old the day is by now."""
        return day is not None and (min(self.date, taken) - day).days >= self.config.data.refresh_days

    def _stored(self, tables: Iterator["pa.Table"]) -> Output[Snapshot] | None:
        from mlcore.data.sources.spool import spooled

        def write(attempt: Location) -> Snapshot:
            with attempt.staged() as folder:
                spool.write(folder / _ROWS)
            return Snapshot(rows=spool.rows)

        with spooled(tables) as spool:
            return self._snapshots.obtain(spool.digest(), write) if spool.rows else None

    def _latest(self, day: Day) -> Location:
        return self._workspace.home / f"snapshots/{self.selection}/{self.role}-{day or 'undated'}.json"

    @property
    def _snapshots(self) -> Outputs[Snapshot]:
        return self._workspace.outputs("snapshot", Snapshot)

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace.of(self.config)
