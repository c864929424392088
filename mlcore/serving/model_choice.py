"""Which model a prediction uses."""

from mlcore.config import Pipeline
from mlcore.errors import ConfigError
from mlcore.registry.log import Registry
from mlcore.registry.targets.serving_folder import model_location
from mlcore.storage import Location
from mlcore.storage.workspace import Workspace


def choose_model(config: Pipeline, version: int | None, checkpoint: int | None) -> tuple[int | None, Location]:
    """The version, if it is one, and the SavedModel: by default the live one."""
    if checkpoint is not None:
        if version is not None:
            raise ConfigError("Give either a version or a checkpoint, but not both.")
        from mlcore.pipeline.stages.export import export_checkpoint
        from mlcore.runs.lookup import latest_run

        return None, export_checkpoint(latest_run(config, done="train"), checkpoint).files / "model"
    workspace = Workspace.of(config)
    state = Registry(workspace).state()
    kept = sorted(set(state.versions) - state.removed, reverse=True)
    version = state.live if version is None else version
    if version is not None and version in state.removed:
        rerun = f"`mlcore run {config.origin.arguments} --date {state.versions[version].date} --no-promote`"
        cure = (
            "It was withdrawn, so no run restores it. `mlcore versions` lists those that are kept."
            if version in state.withdrawn
            else f"With the same data and settings, {rerun} restores it. `retention.days` sets how long it stays."
        )
        raise ConfigError(f"Retention removed version {version} of {config.name}. {cure}")
    if version is None or version not in kept:
        problem = "no live model" if version is None else f"no version {version}"
        newest = ", ".join(map(str, kept[:5]))
        cure = f"Name a version with --version; the newest are {newest}." if kept else "`mlcore run` trains one."
        raise ConfigError(f"{config.name} has {problem} in {workspace.home}. {cure}")
    return version, model_location(workspace, state.versions[version])
