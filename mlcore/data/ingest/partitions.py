"""Finds partitions in the store, and has those that are not there yet parsed."""

import logging
from collections.abc import Iterable, Iterator, Sequence

from mlcore.config import Pipeline
from mlcore.data.events.needs import Span
from mlcore.data.ingest.profiles import ProfileSettings
from mlcore.data.ingest.stored import Reading, StoredPartition
from mlcore.data.readers.paths import partition_values
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import MlcoreError, UserCodeError
from mlcore.records.data import ParsedPartition, Partition
from mlcore.storage import locate
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)

REVISION = 1


def partition_keys(partitions: Iterable[Partition], parsing: ParseSettings, profiling: ProfileSettings) -> list[str]:
    """The key of each one's output."""
    reading, keys = fingerprint(parsing, profiling), []
    for partition in partitions:
        # A file's name decides its format, and a folder such as `region=EU` may supply a column.
        files = [(locate(file.url).name, partition_values(file), file.version) for file in partition.files]
        keys.append(fingerprint(REVISION, library_line(), reading, partition.date, partition.role, files))
    return keys


def read_partitions(
    workspace: Workspace, config: Pipeline, partitions: Sequence[Partition], parsing: ParseSettings, days: Span
) -> list[StoredPartition]:
    """Of a file that holds every day, only the shards from the first of `days` on are listed. An error in the user's
    reader is raised for the last."""
    from mlcore.data.ingest.day_shards import within_reach
    from mlcore.data.ingest.parsing import Ingest

    profiling = ProfileSettings.of(config)
    if config.uses_events:
        # The day is profiled once it is whole. Here one column is enough to count the rows.
        profiling = profiling.model_copy(update={"columns": parsing.columns[:1]})
    outputs = workspace.outputs("partition", ParsedPartition)

    def read(keyed: dict[str, Partition]) -> Iterator[StoredPartition]:
        found = {key: outputs.find(key) for key in keyed}
        new = {key: partition for key, partition in keyed.items() if found[key] is None}
        log.info("validate: reading %d of %d partitions", len(new), len(found))
        made = Ingest(workspace, parsing, profiling, days.first).run(new, config.beam.args) if new else {}
        for key, partition in keyed.items():
            outcome = StoredPartition.of(partition, output) if (output := found[key]) else made[key]
            if isinstance(outcome, UserCodeError) and partition.date not in (None, days.last):
                # An older day that the user's reader chokes on is left out like any unreadable one.
                parsed = ParsedPartition(key=key, date=partition.date, role=partition.role, shards=[], rows=0)
                reading = Reading(parsed=parsed, failure=str(outcome).splitlines()[-1])
                outcome = StoredPartition(partition, reading, outputs.folder / key)
            if isinstance(outcome, MlcoreError):
                raise outcome
            # It may have been read for a later window, or retention may have removed its old days.
            yield within_reach(workspace, outcome, days.first) or next(read({fingerprint(key, days.first): partition}))

    return list(read(dict(zip(partition_keys(partitions, parsing, profiling), partitions, strict=True))))
