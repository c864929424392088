"""The `serving/` folder, from which TF Serving loads the highest number."""

import logging

from mlcore.config import Pipeline
from mlcore.errors import ConfigError, StorageError
from mlcore.records.data import TrainedRows
from mlcore.records.registry import Version
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.storage import Location
from mlcore.storage.workspace import Workspace

logger = logging.getLogger(__name__)
MARKER = "saved_model.pb"
_LOAD_RETRY_SECONDS = 300
"""How long TF Serving tries to load a version, by default and with the flags that the docs give."""


def in_serving(workspace: Workspace) -> list[int]:
    """The versions that have a folder there, lowest first."""
    return sorted(int(name) for name in workspace.serving.children() if name.isdecimal())


def model_location(workspace: Workspace, version: Version) -> Location:
    """A version's SavedModel: the served copy if there is one, else the export."""
    served = workspace.serving / str(version.number)
    return served if (served / MARKER).exists() else workspace.home / version.model


def is_used(config: Pipeline) -> bool:
    return True


def align(config: Pipeline, registry: Registry) -> None:
    serving = registry.workspace.serving
    # Listed first: a folder appears only after its log entry, so the state below knows every one of these.
    present = in_serving(registry.workspace)
    state = registry.state()
    for number in state.served[:2]:
        _install(registry, state, number)
    # Lowest first, so that a rollback over several versions never leaves a withdrawn one newly on top.
    # A withdrawn version may have no folder yet, and a copy of it be under way.
    for number in sorted({*present, *(state.withdrawn & state.was_live)}):
        if number not in state.versions:
            logger.warning("%s/%s is not in the registry. Move it away.", serving, number)
        elif number not in state.served:
            (serving / str(number)).delete_whole(MARKER)
    highest = max(present, default=0)
    if state.live and highest > state.live and highest not in state.versions:
        raise ConfigError(
            f"{serving}/{highest} is not in the registry, and a server takes the highest number. Move that folder away."
        )


def held_out_model(workspace: Workspace, version: Version) -> tuple[Location, list[TrainedRows]]:
    """The version's model that has not seen its eval and test rows, and what it has seen."""
    if version.held_out and (workspace.home / version.held_out.model / MARKER).exists():
        return workspace.home / version.held_out.model, version.held_out.trained_rows
    return model_location(workspace, version), version.trained_rows


def _install(registry: Registry, state: State, number: int) -> None:
    export = registry.workspace.home / state.versions[number].model
    try:
        folder = registry.workspace.serving / str(number)
        is_arriving = "://" in folder.url and not (folder / MARKER).exists()
        folder.copy_whole(export, MARKER, confirm=lambda: number in registry.state().served)
        # In a bucket the files arrive one by one, and a retry may finish what a killed process began.
        times = [entry.modified for entry in folder.files()] if is_arriving and number == state.live else []
        if times and max(times) - min(times) > _LOAD_RETRY_SECONDS:
            logger.warning("%s was incomplete for so long that TF Serving has given up on it. Restart that.", folder)
    except FileNotFoundError:
        # If the log has moved on, the version may have been removed since, and the next round will know.
        if number == state.live and registry.length() == len(state.history):
            raise StorageError(
                f"Version {number} is live, but its model is neither in serving/ nor in {export}. "
                "Restore that folder, or run `mlcore rollback`."
            ) from None
