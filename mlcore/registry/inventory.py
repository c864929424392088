"""Lists the runs and outputs in a pipeline's store, for retention to choose from."""

import datetime as dt
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from mlcore.records.base import Record
from mlcore.records.data import DAY_SHARDS
from mlcore.records.encoders import ENCODER
from mlcore.records.run import StageRecord
from mlcore.records.training import EXAMPLES, Transformed
from mlcore.runs.standalone import REQUEST_FILE
from mlcore.storage import Entry, Location
from mlcore.storage.outputs import MANIFEST, TRIMMED_MANIFEST, Manifest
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
