"""Lists the runs and outputs in a pipeline's store, and chooses those that retention keeps."""

import datetime as dt
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mlcore.config.retention import Retention
from mlcore.records.base import Record
from mlcore.records.data import DAY_SHARDS
from mlcore.records.encoders import ENCODER
from mlcore.records.run import StageRecord
from mlcore.records.training import EXAMPLES, Transformed
from mlcore.registry.state import State
from mlcore.runs.run import REQUEST_FILE
from mlcore.storage import Entry, Location
from mlcore.storage.outputs import MANIFEST, TRIMMED_MANIFEST, USE_PRECISION, Manifest
from mlcore.storage.workspace import Workspace


class OutputName(NamedTuple):
    kind: str
    key: str

    @property
    def path(self) -> str:
        return f"outputs/{self.kind}/{self.key}"


@dataclass(frozen=True)
class StoredRun:
    path: str
    created: dt.datetime
    finished: bool = True
    versions: frozenset[int] = frozenset()
    """Its baseline, its base model and its own version."""
    outputs: frozenset[OutputName] = frozenset()
    size: int = 0


@dataclass(frozen=True)
class StoredOutput:
    name: OutputName
    used: dt.datetime
    """When it was last written to or adopted."""
    committed: bool = True
    needs: frozenset[OutputName] = frozenset()
    """Other outputs whose files its record names."""
    manifest: Manifest | None = None
    files: dict[str, Entry] = field(default_factory=dict)
    """By path within its folder."""
    work: frozenset[OutputName] = frozenset()
    """Other outputs that hold its bulky files, which it needs for as long as it is whole."""


# Only the fields that retention needs, since checking every plan's settings would be slow.
class _Plan(Record):
    created: dt.datetime
    baseline: int | None = None
    base_model: int | None = None
    search: str | None = None
    analysis: str | None = None
    encoders: dict[str, str] = {}


def stored_runs(workspace: Workspace) -> list[StoredRun]:
    runs = []
    for (run_id, number), files in _by_folder(workspace.runs).items():
        folder, size = workspace.runs / run_id / number, sum(entry.size for entry in files.values())
        path = workspace.home.relative(folder)
        plan = _Plan.read_if_present(folder / ("plan.json" if "plan.json" in files else REQUEST_FILE))
        if plan is None:  # An interrupted clean-up left it.
            runs.append(StoredRun(path, _newest(files), size=size))
            continue
        keys = {
            name.removeprefix("stages/").removesuffix(".json"): stage.key
            for name in files
            if name.startswith("stages/") and (stage := StageRecord.read_if_present(folder / name))
        }
        if plan.search:
            keys.setdefault("tune", plan.search)
        published = keys.pop("publish", None)
        versions = frozenset(int(version) for version in (plan.baseline, plan.base_model, published) if version)
        named = [*keys.items(), *([("transform", plan.analysis)] if plan.analysis else [])]
        outputs = frozenset(OutputName(*pair) for pair in named)
        outputs |= {OutputName(ENCODER, key) for key in plan.encoders.values()}
        runs.append(StoredRun(path, plan.created, "result.json" in files, versions, outputs, size))
    return runs


def stored_outputs(workspace: Workspace) -> list[StoredOutput]:
    outputs = []
    for (kind, key), files in _by_folder(workspace.home / "outputs").items():
        name = OutputName(kind, key)
        folder = workspace.home / name.path
        manifest = Manifest.read_if_present(folder / MANIFEST) or Manifest.read_if_present(folder / TRIMMED_MANIFEST)
        partitions = manifest.value.get("partition_keys", []) if manifest else []
        # Retention writes this file itself, which does not count as a use of the output.
        used = _newest({path: entry for path, entry in files.items() if path != TRIMMED_MANIFEST} or files)
        needs = frozenset(OutputName("partition", key) for key in partitions)
        needs |= {OutputName(DAY_SHARDS, key) for key in (manifest.value.get("shard_keys", []) if manifest else [])}
        work: frozenset[OutputName] = frozenset()
        if kind == "transform" and manifest:
            transformed = manifest.value_as(Transformed)
            needs |= {OutputName(ENCODER, each.encoder.weights) for each in transformed.tensors if each.encoder}
            needs |= {OutputName(kind, (transformed.choice and transformed.choice.offered) or key)}
            listed = transformed.files.values() if MANIFEST in files else []
            work = frozenset(OutputName(EXAMPLES, file.output) for split in listed for file in split if file.output)
        outputs.append(StoredOutput(name, used, manifest is not None, needs, manifest, files, work))
    return outputs


def _by_folder(root: Location) -> dict[tuple[str, str], dict[str, Entry]]:
    """The files in each folder two levels down."""
    folders: dict[tuple[str, str], dict[str, Entry]] = defaultdict(dict)
    for entry in root.files():
        match root.relative(entry).split("/", 2):
            case [first, second, rest]:
                folders[first, second][rest] = entry
    return folders


def _newest(files: dict[str, Entry]) -> dt.datetime:
    return dt.datetime.fromtimestamp(max(entry.modified for entry in files.values()), dt.UTC)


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
    tried = state.trial.version if state.trial else None
    wanted = {state.live, state.fallback, tried, next_base, named_base}.union(*(run.versions for run in recent))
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
