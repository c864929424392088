"""Records that a person took a day's change as real. An acceptance holds for those bytes and no others."""

import datetime as dt
from collections.abc import Iterable

from mlcore.data.ingest.stored import content_of
from mlcore.records.base import Record
from mlcore.records.data import Partition
from mlcore.storage import Location
from mlcore.storage.workspace import Workspace


class Acceptance(Record):
    date: dt.date | None
    by: str
    created: dt.datetime
    files: list[str]
    reason: str = ""


def accept(workspace: Workspace, partition: Partition, by: str, reason: str = "") -> Acceptance:
    """Accept the partition's present content. The first acceptance stands."""
    location = _folder(workspace) / _name(partition)
    files = [file.url for file in partition.files]
    Acceptance(date=partition.date, by=by, created=dt.datetime.now(dt.UTC), files=files, reason=reason).create(location)
    return Acceptance.read(location)


def accepted_in(workspace: Workspace, partitions: Iterable[Partition]) -> list[dt.date]:
    """The days among these partitions whose content has been accepted."""
    names = set(_folder(workspace).children())
    return sorted({partition.date for partition in partitions if partition.date and _name(partition) in names})


def accepted_days(workspace: Workspace) -> set[dt.date]:
    """Whatever their content. The labels that come later change a day's bytes, and not what was said of its inputs."""
    names = _folder(workspace).children()
    return {dt.date.fromisoformat(name[:10]) for name in names if name[0].isdecimal()}


def acceptances_on(workspace: Workspace, days: Iterable[dt.date]) -> list[Acceptance]:
    """The newest of each of these days that has one."""
    folder, wanted = _folder(workspace), set(map(str, days))
    found = [Acceptance.read(folder / name) for name in folder.children() if name[:10] in wanted]
    return list({each.date: each for each in sorted(found, key=lambda each: each.created)}.values())


def _folder(workspace: Workspace) -> Location:
    return workspace.home / "validation" / "acceptances"


def _name(partition: Partition) -> str:
    return f"{content_of(partition)}.json"
