"""Removes what the retention policy does not keep, while other runs go on."""

import datetime as dt
import errno
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from mlcore.config import Pipeline
from mlcore.config.events import label_lag_days, outcome_gap_days
from mlcore.errors import StorageError
from mlcore.pipeline.targets import IN_THE_STORE, align_targets
from mlcore.records.base import Record
from mlcore.records.registry import LogEntry
from mlcore.records.training import EXAMPLES, TEACHER_CHECKPOINTS, Selected, Trained, Transformed
from mlcore.registry.log import Registry
from mlcore.registry.retention import Kept, StoredOutput, stored_outputs, stored_runs, what_to_keep
from mlcore.registry.state import State
from mlcore.storage import Location
from mlcore.storage.outputs import MANIFEST, TRIMMED_MANIFEST, USED
from mlcore.storage.workspace import Workspace

_CHECKPOINTS = "checkpoints/"


class Removal(Record):
    kind: Literal["version", "run", "output", "work files", "abandoned attempt", "scored day"]
    path: str
    """Relative to the pipeline's folder."""
    size: int


class Collected(Record):
    dry_run: bool
    versions: list[int]
    removals: list[Removal]
    size: int
    """Bytes freed."""


@dataclass(frozen=True)
class _Deletion:
    """Files to remove from one output's folder."""

    kind: Literal["output", "work files", "abandoned attempt"]
    output: StoredOutput
    files: list[str]
    manifests: list[str] = field(default_factory=list)
    """Those that have to go first, so that no run adopts the output without its files."""

    def still_due(self, kept: Kept) -> bool:
        spared = {"output": kept.outputs, "work files": kept.whole, "abandoned attempt": kept.busy}
        return self.output.name not in spared[self.kind]


def collect(config: Pipeline, dry_run: bool = False, now: dt.datetime | None = None) -> Collected:
    """Apply `config.retention` as of `now`. If this is interrupted, the next call finishes the work."""
    moment = now or dt.datetime.now(dt.UTC)
    try:
        return _collect(config, dry_run, moment)
    except StorageError as error:
        if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            raise
    # Freeing space takes a little space, for the log's entry. The remembered digests can be spared for that.
    (Workspace.of(config).home / "digests").delete()
    return _collect(config, dry_run, moment)


def _collect(config: Pipeline, dry_run: bool, moment: dt.datetime) -> Collected:
    workspace = Workspace.of(config)
    registry, home = Registry(workspace), workspace.home
    outputs, runs = stored_outputs(workspace), stored_runs(workspace)

    def kept_in(state: State) -> Kept:
        return what_to_keep(state, runs, outputs, config.retention, moment, config.train.base_model)

    def expire(state: State) -> LogEntry | None:
        expired = sorted(state.versions.keys() - state.removed - kept_in(state).versions)
        return LogEntry(time=dt.datetime.now(dt.UTC), removed=expired) if expired else None

    if dry_run:
        state = registry.state()
        entry = expire(state)
    else:
        state, entry = registry.change(expire)
    versions, kept = entry.removed if entry else [], kept_in(state)
    removals = [
        Removal(kind="version", path=home.relative(folder), size=sum(file.size for file in folder.files()))
        for folder in (workspace.serving / str(number) for number in versions if number in state.was_live)
    ]
    old_runs = [run for run in runs if run.path not in kept.runs]
    deletions = _deletions(outputs, kept, _unfinished_since(config, moment))
    old_scores = _old_scores(config, moment)
    removals += old_scores
    if not dry_run:
        for day in old_scores:
            (home / day.path).delete()
        # Only serving/ holds files of removed versions, and a server that is down must not keep the disk full.
        align_targets(config, registry, IN_THE_STORE)
        deletions = _carry_out(config, deletions, outputs, moment) if deletions else []
        for run in old_runs:
            (home / run.path / "plan.json").delete()
            (home / run.path).delete()
        home.sweep(_unfinished_since(config, moment))

    removals += [Removal(kind="run", path=run.path, size=run.size) for run in old_runs]
    for deletion in deletions:
        size = sum(deletion.output.files[name].size for name in deletion.files + deletion.manifests)
        removals.append(Removal(kind=deletion.kind, path=deletion.output.name.path, size=size))
    return Collected(dry_run=dry_run, versions=versions, removals=removals, size=sum(each.size for each in removals))


def _old_scores(config: Pipeline, now: dt.datetime) -> list[Removal]:
    workspace = Workspace.of(config)
    oldest = now - dt.timedelta(days=config.retention.score_days + outcome_gap_days(config) + label_lag_days(config))
    days = [workspace.scores / day for day in workspace.scores.children() if day < str(oldest.date())]
    return [
        Removal(kind="scored day", path=workspace.home.relative(day), size=sum(file.size for file in files))
        for day in days
        # A day that was scored long afterwards is kept as long as any other.
        if (files := day.files()) and max(file.modified for file in files) < oldest.timestamp()
    ]


def _unfinished_since(config: Pipeline, now: dt.datetime) -> float:
    return (now - dt.timedelta(days=config.retention.unfinished_days)).timestamp()


def _deletions(outputs: list[StoredOutput], kept: Kept, abandoned_before: float) -> list[_Deletion]:
    selected = {
        each.manifest.value_as(Selected).checkpoint.file
        for each in outputs
        if each.name.kind == "select" and each.manifest and each.name in kept.outputs
    }
    deletions = []
    for output in outputs:
        manifests = [name for name in (MANIFEST, TRIMMED_MANIFEST) if name in output.files]
        if output.name not in kept.outputs:
            deletions.append(
                _Deletion("output", output, [name for name in output.files if name not in manifests], manifests)
            )
        elif output.manifest and output.name not in kept.busy:
            committed = (f"{output.manifest.attempt}/", _CHECKPOINTS, manifests[0], USED)
            others = {name: entry for name, entry in output.files.items() if not name.startswith(committed)}
            if abandoned := [name for name, entry in others.items() if entry.modified < abandoned_before]:
                deletions.append(_Deletion("abandoned attempt", output, abandoned))
            if output.name not in kept.whole and ((bulk := _work_files(output, selected)) or output.work):
                deletions.append(
                    _Deletion("work files", output, bulk, [name for name in manifests if name == MANIFEST])
                )
    # A transform output has to lose its manifest before the examples that it lists lose theirs.
    return sorted(deletions, key=lambda deletion: deletion.output.name.kind == EXAMPLES)


def _work_files(output: StoredOutput, selected: set[str]) -> list[str]:
    """The files that a warm start can do without."""
    assert output.manifest
    if output.name.kind == "transform":
        examples = output.manifest.value_as(Transformed).files.values()
        names = {f"{output.manifest.attempt}/{file.name}" for files in examples for file in files}
        return [name for name in output.files if name in names]
    if output.name.kind == "train":
        # The checkpoints' records go too, and first, so that a rerun trains from the start and has every one again.
        checkpoints = [name for name in output.files if name.startswith(_CHECKPOINTS)]
        if teacher := output.manifest.value_as(Trained).teacher:
            selected = selected | {f"{TEACHER_CHECKPOINTS}/{teacher.checkpoint.file}"}
        unselected = [name for name in checkpoints if name.removeprefix(_CHECKPOINTS) not in selected]
        return sorted(unselected, key=lambda name: (name.endswith(".json"), name), reverse=True)
    return []


def _carry_out(
    config: Pipeline, deletions: list[_Deletion], outputs: list[StoredOutput], now: dt.datetime
) -> list[_Deletion]:
    """Returns the deletions that were done.

    A run stores its plan and then reads manifests. This removes manifests and then reads the plans again. So either
    the run finds no manifest and makes the output anew, or it is seen here and the manifest is put back.
    """
    workspace = Workspace.of(config)
    taken = [_take_manifests(workspace.home / deletion.output.name.path, deletion) for deletion in deletions]
    used = {each.name: each.used for each in stored_outputs(workspace)}
    outputs = [replace(each, used=max(each.used, used.get(each.name, each.used))) for each in outputs]
    state, runs = Registry(workspace).state(), stored_runs(workspace)
    kept = what_to_keep(state, runs, outputs, config.retention, now, config.train.base_model)
    done = []
    for deletion, manifests in zip(deletions, taken, strict=True):
        folder = workspace.home / deletion.output.name.path
        if deletion.still_due(kept):
            # Never the output's own folder, in which a new attempt may have begun.
            for name in (
                {name.split("/")[0] for name in deletion.files} if deletion.kind == "output" else deletion.files
            ):
                (folder / name).delete()
            done.append(deletion)
        elif all((folder / name).exists() for name in deletion.files):
            for name, content in manifests.items():
                (folder / name).create(content)
    return done


def _take_manifests(folder: Location, deletion: _Deletion) -> dict[str, bytes]:
    taken = {}
    for name in deletion.manifests:
        # Another clean-up may have come first.
        with suppress(FileNotFoundError):
            taken[name] = (folder / name).read_bytes()
            if deletion.kind == "work files":
                (folder / TRIMMED_MANIFEST).write_bytes(taken[name])
            (folder / name).delete()
    return taken
