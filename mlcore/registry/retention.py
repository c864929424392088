"""What retention keeps. Nothing here reads or writes."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

from mlcore.config.retention import Retention
from mlcore.records.training import EXAMPLES
from mlcore.registry.inventory import OutputName, StoredOutput, StoredRun
from mlcore.registry.state import State
from mlcore.storage.outputs import USE_PRECISION


@dataclass(frozen=True)
class Kept:
    versions: set[int]
    runs: set[str]
    outputs: set[OutputName]
    whole: set[OutputName]
    """Of the outputs, those that keep their bulky work files too."""
    busy: set[OutputName]
    """Of those, the ones that a run in progress may be reading or writing, which are not touched at all."""


def what_to_keep(
    state: State,
    runs: Sequence[StoredRun],
    outputs: Sequence[StoredOutput],
    settings: Retention,
    now: dt.datetime,
    named_base: int | None = None,
) -> Kept:
    """`named_base` is the version that the settings name as the base model."""

    def within(days: float, time: dt.datetime) -> bool:
        return now - time < dt.timedelta(days=days)

    def outputs_of(number: int | None) -> set[OutputName]:
        version = state.versions.get(number or 0)
        return {OutputName(*pair) for pair in version.outputs.items()} if version else set()

    in_progress = [run for run in runs if not run.finished and within(settings.unfinished_days, run.created)]
    recent = in_progress + [run for run in runs if within(settings.days, run.created)]

    next_base = state.newest_base(dt.date.max)
    wanted = {state.live, state.fallback, next_base, named_base}.union(*(run.versions for run in recent))
    wanted |= {version.best for number, version in state.versions.items() if number in wanted}
    versions = {
        number
        for number, version in state.versions.items()
        if number in wanted or (within(settings.days, version.created) and number not in state.removed)
    }

    # A plan cannot name what its later stages will adopt, so all that was used since it was made is spared.
    earliest = min((run.created for run in in_progress), default=None)
    busy = {name for run in in_progress for name in run.outputs}
    busy |= {each.name for each in outputs if earliest and each.used >= earliest - USE_PRECISION}
    busy |= {each.name for each in outputs if not each.committed and within(settings.unfinished_days, each.used)}

    kept = busy.union(*map(outputs_of, versions), *(run.outputs for run in recent))
    kept |= {each.name for each in outputs if each.committed and within(settings.days, each.used)}
    kept = kept.union(*(each.needs for each in outputs if each.name in kept))
    fresh = {each.name for each in outputs if within(settings.work_days, each.used)}
    whole = busy | outputs_of(state.live) | (fresh & kept)
    # Examples are nothing but work files.
    work = whole.union(*(each.work for each in outputs if each.name in whole))
    kept = {name for name in kept if name.kind != EXAMPLES} | work
    return Kept(
        versions=versions,
        runs={run.path for run in recent} | {state.versions[number].run for number in versions},
        outputs=kept,
        whole=work,
        busy=busy,
    )
