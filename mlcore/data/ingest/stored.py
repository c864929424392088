"""A partition's output in the store: Parquet shards, TFDV statistics, bad rows, and what reading it showed."""

from dataclasses import dataclass
from typing import Self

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
