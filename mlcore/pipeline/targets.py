"""Where the live version goes. Each target follows the registry's log, so that a rollback reaches all of them."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

from mlcore.config import Pipeline
from mlcore.errors import MlcoreError, StorageError
from mlcore.records.base import Record
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.registry.targets import mlflow, serving_folder, vertex
from mlcore.report import target as reports
from mlcore.storage import Location


class Target(Protocol):
    """A module that keeps one destination. It imports its client library inside `align`."""

    def is_used(self, config: Pipeline) -> bool: ...

    def align(self, config: Pipeline, registry: Registry) -> None:
        """Make the destination serve `registry.state().live`, whatever it holds and wherever a kill left it."""


TARGETS: dict[str, Target] = {"serving": serving_folder, "reports": reports, "mlflow": mlflow, "vertex": vertex}
IN_THE_STORE = ("serving", "reports")
"""The targets that need no server."""


class _Progress(Record):
    entries: int
    """How many entries of the log the target is known to have followed."""


def align_targets(config: Pipeline, registry: Registry, names: Iterable[str] | None = None) -> None:
    """Any number of processes may do this at once, and the next call finishes what a killed one began.

    A target that fails holds up no other.
    """
    failures = {}
    for name in names or _used(config):
        try:
            _align(name, config, registry)
        except MlcoreError as error:
            failures[name] = error
    if failures:
        first, behind = next(iter(failures.values())), " and ".join(failures)
        reasons = " ".join(map(str, failures.values()))
        live = f"The registry has version {registry.state().live} as live, but {behind} may still serve another"
        raise type(first)(f"{live} until this is run again. {reasons}") from first.__cause__


def targets_behind(config: Pipeline, registry: Registry, state: State) -> list[str]:
    """Those that are not known to have followed the last promotion or rollback."""

    def is_behind(name: str) -> bool:
        progress = _Progress.read_if_present(_progress_file(registry, name))
        # Entries that name no author may come from a release that kept no progress.
        return progress.entries < state.last_change if progress else bool(state.history[state.last_change - 1].by)

    return [name for name in _used(config) if state.last_change and is_behind(name)]


def _used(config: Pipeline) -> list[str]:
    return [name for name, target in TARGETS.items() if target.is_used(config)]


def _align(name: str, config: Pipeline, registry: Registry) -> None:
    followed, file = None, _progress_file(registry, name)
    # On a full disk, gc has to get past this to free any space.
    with suppress(StorageError):
        if not file.exists():
            _Progress(entries=0).create(file)
    while followed != (length := registry.length()):
        TARGETS[name].align(config, registry)
        followed = length
    with suppress(StorageError):
        _Progress(entries=length).write(file)


def _progress_file(registry: Registry, name: str) -> Location:
    return registry.workspace.registry / f"targets/{name}.json"
