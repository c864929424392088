"""Which data and which earlier models a version rests on, and how to rebuild it once those are corrected."""

import datetime as dt
from collections.abc import Iterable

from mlcore.config import Pipeline
from mlcore.data.readers.digests import digest_of
from mlcore.data.sources.partitions import current_partition, refresh_window, takes_snapshots
from mlcore.errors import ConfigError
from mlcore.records.base import Record
from mlcore.records.data import Partition, Role
from mlcore.records.registry import Source, Sources, Status, Version
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.workspace import Workspace


def source_of(partition: Partition) -> Source:
    return Source(date=partition.date, role=partition.role, digest=digest_of(partition))


def store_sources(
    workspace: Workspace, partitions: Iterable[Partition], base: Version | None, analysed: Iterable[Source] = ()
) -> str:
    """Store what a model was built on, with the data of its ancestors and of its analysis, and return the key."""
    direct = [source_of(partition) for partition in partitions]
    seen = {(source.date, source.role, source.digest) for source in direct}
    earlier = [*((base and sources_of(workspace, base)) or []), *analysed]
    inherited = [
        source.model_copy(update={"inherited": True})
        for identity, source in {(each.date, each.role, each.digest): each for each in earlier}.items()
        if source.date and identity not in seen
    ]
    record = Sources(sources=inherited + direct)
    return workspace.outputs("sources", Sources).obtain(fingerprint(record), lambda _: record).key


def sources_of(workspace: Workspace, version: Version) -> list[Source] | None:
    """None if the version's files are gone."""
    found = workspace.outputs("sources", Sources).find(version.outputs["sources"])
    return found.value.sources if found else None


def refresh_for_run(config: Pipeline, date: dt.date, *, looking: bool = False) -> None:
    """A date that has a version is run again to take in corrections, so then every day of its window is read."""
    if takes_snapshots(config, date):
        versions = Registry(Workspace.of(config)).state().versions.values()
        refresh_window(config, date, whole=any(each.date == date for each in versions), looking=looking)


class CurrentData:
    """The data as it is now. Each day is looked up at most once. A query is run again only with `refresh`."""

    def __init__(self, config: Pipeline, known: Iterable[Partition] = (), *, refresh: bool = False) -> None:
        self._refresh = refresh
        self._config = config
        self._found: dict[tuple[Role, dt.date | None], Partition | None] = {
            (each.role, each.date): each for each in known
        }

    def changed(self, sources: Iterable[Source]) -> list[Source]:
        """Those that now hold other rows. Days that are gone have expired; they were not corrected."""
        return sorted(filter(self._differs, sources), key=lambda source: source.date or dt.date.min)

    def _differs(self, source: Source) -> bool:
        key = (source.role, source.date)
        if key not in self._found:
            self._found[key] = current_partition(self._config, *key, refresh=self._refresh)
        now = self._found[key]
        return now is not None and source_of(now).digest != source.digest


def base_model_for(
    state: State, config: Pipeline, date: dt.date, partitions: list[Partition]
) -> tuple[int | None, str]:
    """The version that a warm start continues from, or None and the reason why it has to start cold."""
    number = config.train.base_model
    if number is not None:
        _check_named(state, number, date)
    elif not config.train.warm_start:
        return None, ""
    elif (number := state.newest_base(date - dt.timedelta(days=1))) is None:
        return None, f"No version dated before {date} has passed the gate's checks or been live."

    if number in state.withdrawn:
        return None, f"Version {number} was withdrawn."
    if withdrawn := [ancestor for ancestor in state.ancestors(number) if ancestor in state.withdrawn]:
        return None, f"Version {number} descends from version {withdrawn[0]}, which was withdrawn."
    sources = None if number in state.removed else sources_of(Workspace.of(config), state.versions[number])
    if sources is None:
        return None, f"The files of version {number} were removed."
    # A path without {date} changes whenever new rows arrive, so there a change is no correction.
    if changed := CurrentData(config, partitions).changed(source for source in sources if source.date):
        return None, f"Version {number} is stale: the files of {changed[0].date} have changed since it was built."
    return number, ""


def _check_named(state: State, number: int, date: dt.date) -> None:
    if number not in state.versions:
        raise ConfigError(f"train.base_model: there is no version {number}. `mlcore versions` lists them.")
    if state.versions[number].date >= date:
        raise ConfigError(
            f"train.base_model: version {number} is dated {state.versions[number].date}, and a run for {date} "
            "can only continue from an earlier day. Name an earlier version, or use train.warm_start."
        )


class StaleVersion(Record):
    version: int
    date: dt.date
    status: Status
    changed: list[dt.date | None]
    """The days whose files differ. None stands for a path without `{date}`."""
    inherited: bool
    """Whether it rests on the old bytes only through a model that it continued or an analysis that it kept."""
    rebuilt_as: int | None = None
    """A later version of the same date that is built on the present bytes."""


class Backfill(Record):
    first: dt.date
    last: dt.date
    promote: bool


class Staleness(Record):
    stale: list[StaleVersion]
    backfills: list[Backfill]
    """To be run in this order."""
    replace_live_from: dt.date | None = None
    """Set if the live version is stale and, after a rollback, no run for an earlier date can replace it."""


def find_stale(config: Pipeline) -> Staleness:
    workspace = Workspace.of(config)
    state = Registry(workspace).state()
    current = CurrentData(config, refresh=True)
    stale: list[StaleVersion] = []
    sound: dict[dt.date, int] = {}
    for number in sorted(state.versions.keys() - state.removed - state.withdrawn, reverse=True):
        version = state.versions[number]
        changed = current.changed(sources_of(workspace, version) or [])
        if not changed:
            sound.setdefault(version.date, number)
            continue
        found = StaleVersion(
            version=number,
            date=version.date,
            status=state.status(number),
            changed=list(dict.fromkeys(source.date for source in changed)),
            inherited=all(source.inherited for source in changed),
            rebuilt_as=sound.get(version.date),
        )
        # A rebuilt version is history, unless it is still the one that is served.
        if found.rebuilt_as is None or found.status == "live":
            stale.insert(0, found)
    stuck = any(each.status == "live" and not state.may_go_live(each.date) for each in stale)
    dates = {each.date for each in stale if each.rebuilt_as is None or not stuck}
    return Staleness(
        stale=stale, backfills=backfills_for(dates, state), replace_live_from=state.latest_live_date if stuck else None
    )


def backfills_for(dates: set[dt.date], state: State) -> list[Backfill]:
    """Ranges that cover just these dates. Only one that ends on the live version's date may replace that version."""
    live_date = state.live_version and state.live_version.date
    ranges: list[tuple[dt.date, dt.date]] = []
    for date in sorted(dates):
        if ranges and (date - ranges[-1][1]).days == 1 and ranges[-1][1] != live_date:
            ranges[-1] = (ranges[-1][0], date)
        else:
            ranges.append((date, date))
    return [
        Backfill(first=first, last=last, promote=last == live_date and state.may_go_live(last))
        for first, last in ranges
    ]
