"""A partition's output in the store: Parquet shards, TFDV statistics, bad rows, and what reading it showed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from mlcore.data.columns.declared import NULL_MARKER
from mlcore.data.ingest.profiles import Profile
from mlcore.data.readers.digests import digest_of
from mlcore.records.base import Record
from mlcore.records.data import ParsedPartition, Partition
from mlcore.storage import Location
from mlcore.storage.outputs import Output

READING = "reading.json"
STATISTICS = "statistics.pb"
BAD_ROWS = "bad_rows"


class Reading(Record):
    json_indent = None

    parsed: ParsedPartition
    profile: Profile = Profile()
    failure: str | None = None
    """Why the files cannot be read at all."""
    absent: list[str] = []
    """Columns that none of the files has."""
    first_bad: list[str] = []
    by_earlier_readers: bool = False
    """Those of format version 1 refused more files, and took some missing markers for categories."""

    def is_doubtful(self, markers: Sequence[str]) -> bool:
        """Whether today's readers may give other rows. `markers` are those of `data.csv.missing`."""
        suspects = {NULL_MARKER, "NA", *markers}
        has_marker = any(column.values.keys() & suspects for column in self.profile.columns.values())
        return self.by_earlier_readers and bool(has_marker or self.failure or self.absent or self.parsed.bad_rows)

    def agrees_with(self, other: "Reading") -> bool:
        """Whether both found as many rows, with as many values in each column."""

        def counts(each: Reading) -> object:
            return each.parsed.rows, {name: column.present for name, column in each.profile.columns.items()}

        return counts(self) == counts(other)


@dataclass(frozen=True)
class StoredPartition:
    source: Partition
    reading: Reading
    files: Location

    @classmethod
    def of(cls, source: Partition, output: Output[ParsedPartition]) -> Self:
        return cls(source, Reading.read(output.files / READING), output.files)

    @property
    def name(self) -> str:
        kind = "data" if self.source.role == "data" else f"{self.source.role} data"
        return f"the {kind} of {self.source.date}" if self.source.date else f"the {kind}"


def content_of(partition: Partition) -> str:
    return f"{partition.date or 'undated'}-{partition.role}-{digest_of(partition)}"
