"""A source for the test of the seam: a `shelve` file with a list of rows under each day."""

import shelve

import pyarrow as pa

from mlcore.data.sources.snapshots import SnapshotSource


class ShelfSource(SnapshotSource):
    @classmethod
    def reads(cls, config, role):
        return config.data.paths.get(role, "").endswith(".shelf#{date}")

    def has_arrived(self, day):
        return bool(self._rows(day))

    def read(self, day, keep):
        return keep(iter([pa.Table.from_pylist(self._rows(day))]))

    def absence(self, day):
        return "is not on the shelf."

    def _rows(self, day):
        with shelve.open(self.config.data.paths[self.role].partition("#")[0], "r") as shelf:
            return shelf.get(str(day), [])
