"""A partition's output in the store: Parquet shards, TFDV statistics, bad rows, and what reading it showed."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from mlcore.data.ingest.profiles import Profile
from mlcore.data.readers.digests import digest_of
from mlcore.records.base import Record
from mlcore.records.data import ParsedPartition, Partition
from mlcore.records.validation import Anomaly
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

    @property
    def origin(self) -> str:
        """Its files, for a message."""
        files = self.source.files
        others = f" and the {len(files) - 1} other files" if len(files) > 1 else ""
        return files[0].url + others if files else self.name

    def faults(self, max_bad_rows: int, optional: Collection[str] = ()) -> list[Anomaly]:
        """Why it counts as unreadable, if it does. It may lack the `optional` columns."""
        reading, bad_rows = self.reading, self.reading.parsed.bad_rows
        if reading.failure:
            return [Anomaly(check="read", message=reading.failure)]
        if absent := [name for name in reading.absent if name not in optional]:
            rest = f"is absent from {self.origin}. Restore it, or remove it from the pipeline file."
            return [Anomaly(check="read", column=name, message=f"The column {name!r} {rest}") for name in absent]
        message = (
            f"{bad_rows:,} of its rows cannot be read, and `data.max_bad_rows` allows {max_bad_rows:,}: "
            f"{'; '.join(row.rstrip('.') for row in reading.first_bad)}. All are in {self.files / BAD_ROWS}."
        )
        return [Anomaly(check="read", message=message, found=bad_rows)] if bad_rows > max_bad_rows else []


def content_of(partition: Partition) -> str:
    return f"{partition.date or 'undated'}-{partition.role}-{digest_of(partition)}"
