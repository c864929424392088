"""Which model a prediction uses."""

from dataclasses import dataclass

from mlcore.config import Pipeline
from mlcore.data.events.needs import as_found_today
from mlcore.errors import ConfigError
from mlcore.registry.log import Registry
from mlcore.registry.targets.serving_folder import model_location
from mlcore.runs.plan import Plan
from mlcore.storage import Location
from mlcore.storage.workspace import Workspace


@dataclass(frozen=True)
class ChosenModel:
    """A SavedModel, and the version or the step of the checkpoint that it is."""

    location: Location
    version: int | None = None
    checkpoint: int | None = None
    settings: Pipeline | None = None
    """Those that it was trained under, which define its histories, with the events where they are today."""


def choose_model(config: Pipeline, version: int | None = None) -> ChosenModel:
    """By default the live one."""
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
    plan = Plan.read_if_present(workspace.home / state.versions[version].run / "plan.json")
    settings = plan and as_found_today(plan.config, config)
    return ChosenModel(model_location(workspace, state.versions[version]), version, settings=settings)
