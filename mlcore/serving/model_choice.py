"""Which model a prediction uses."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from mlcore.config import Pipeline
from mlcore.config.history import HistoryColumn
from mlcore.data.events.needs import as_found_today
from mlcore.errors import ConfigError
from mlcore.records.data import SPLITS
from mlcore.records.model import SPEC_FILE, ModelSpec
from mlcore.registry.log import Registry
from mlcore.registry.targets.serving_folder import model_location
from mlcore.runs.plan import Plan
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.workspace import Workspace

if TYPE_CHECKING:
    from mlcore.data.columns.category.spellings import KnownValues
    from mlcore.serving.predictor import Predictor
    from mlcore.serving.reasons import Explainer

_SAMPLED_PIECES = 32


@dataclass(frozen=True)
class ChosenModel:
    """A SavedModel, and the version or the step of the checkpoint that it is. Each part is loaded only once."""

    location: Location
    version: int | None = None
    checkpoint: int | None = None
    settings: Pipeline | None = field(default=None, compare=False)
    """Those that it was trained under, which define its histories, with the events where they are today."""
    run: Location | None = None
    """The folder of the run that trained it."""

    @cached_property
    def spec(self) -> ModelSpec:
        return ModelSpec.read(self.location / SPEC_FILE)

    @cached_property
    def predictor(self) -> "Predictor":
        from mlcore.serving.predictor import load_model

        return load_model(self.location)

    @cached_property
    def known_values(self) -> dict[str, "KnownValues"]:
        from mlcore.data.columns.category.spellings import KnownValues, known_values

        listed = {each.name: known_values(each.profile, self.location / "assets") for each in self.spec.inputs}
        return {name: KnownValues(values) for name, values in listed.items() if values}

    @cached_property
    def explainer(self) -> "Explainer":
        from mlcore.data.run_splits import splits_of
        from mlcore.evaluation.importance import Sample
        from mlcore.features.pretrained.cache import Cache
        from mlcore.serving.predictor import load_model
        from mlcore.serving.reasons import TRAINING_ROWS, Explainer

        assert self.run, "a model that is chosen from the store has a run"
        run = Run.open(self.run.url)
        splits, features = splits_of(run), run.config.features
        pieces = [piece for split in SPLITS for piece in splits.pieces(split)]
        sample = Sample.of((each.read() for each in pieces[:: math.ceil(len(pieces) / _SAMPLED_PIECES)]), TRAINING_ROWS)
        feature_of = {each.name: each.name for each in self.spec.inputs}
        feature_of |= {
            name: each.feature for name in feature_of if isinstance(each := features.get(name), HistoryColumn)
        }
        # With a cache, an encoder sees a text once for all the walks that it is in.
        model = load_model(self.location, Cache()) if self.spec.encoders else self.predictor
        return Explainer(model, feature_of, sample.table)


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
    run = workspace.home / state.versions[version].run
    plan = Plan.read_if_present(run / "plan.json")
    settings = as_found_today(plan.config, config) if plan else None
    return ChosenModel(model_location(workspace, state.versions[version]), version, settings=settings, run=run)
