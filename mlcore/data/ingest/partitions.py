"""Finds partitions in the store, and has those that are not there yet parsed."""

import datetime as dt
import logging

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


def by_key(partitions: list[Partition], parsing: ParseSettings, profiling: ProfileSettings) -> dict[str, Partition]:
    """Each partition under the key of its output."""
    reading = fingerprint(parsing, profiling)
    return {_key(partition, reading): partition for partition in partitions}


def stored_partitions(
    workspace: Workspace,
    partitions: dict[str, Partition],
    parsing: ParseSettings,
    profiling: ProfileSettings,
    beam_args: list[str],
    date: dt.date,
    since: dt.date,
) -> list[StoredPartition]:
    """`date` is the run's day, on which an error in the user's reader is raised. Of a file that holds every day,
    only the shards from `since` on are listed.
    """
    from mlcore.data.ingest.day_shards import within_reach
    from mlcore.data.ingest.parsing import ingest

    outputs = workspace.outputs("partition", ParsedPartition)
    found = {key: outputs.find(key) for key in partitions}
    new = {key: partition for key, partition in partitions.items() if found[key] is None}
    log.info("validate: reading %d of %d partitions", len(new), len(found))
    read = ingest(workspace, new, parsing, profiling, beam_args, since) if new else {}
    stored = []
    for key, partition in partitions.items():
        outcome = StoredPartition.of(partition, output) if (output := found[key]) else read[key]
        if isinstance(outcome, UserCodeError) and partition.date not in (None, date):
            # An older day that the user's reader chokes on is left out like any unreadable one.
            parsed = ParsedPartition(key=key, date=partition.date, role=partition.role, shards=[], rows=0)
            reading = Reading(parsed=parsed, failure=str(outcome).splitlines()[-1])
            outcome = StoredPartition(partition, reading, outputs.folder / key)
        if isinstance(outcome, MlcoreError):
            raise outcome
        reached = within_reach(workspace, outcome, since)
        if reached is None:
            # It was read for a later window, or retention has removed its old days.
            wider = fingerprint(key, since)
            (reached,) = stored_partitions(workspace, {wider: partition}, parsing, profiling, beam_args, date, since)
        stored.append(reached)
    return stored


def _key(partition: Partition, reading: str) -> str:
    # A file's name decides its format, and a folder such as `region=EU` may supply a column.
    files = [(locate(file.url).name, partition_values(file), file.version) for file in partition.files]
    return fingerprint(REVISION, library_line(), reading, partition.date, partition.role, files)
