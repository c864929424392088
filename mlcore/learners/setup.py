"""What a learner is made with, and its checks: the settings, the user's code and the hyperparameters."""

import datetime as dt
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher, get_close_matches
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mlcore.config import Pipeline
from mlcore.config.loading import with_overrides
from mlcore.config.training import Model, Train
from mlcore.data.ingest.holidays import check_place
from mlcore.errors import ConfigError
from mlcore.runs.usercode import FUNCTIONS, UserCode

if TYPE_CHECKING:
    from mlcore.learners.network.distribution import Cluster
    from mlcore.tasks.scored import UserMetric

_RUN_FN_SETTINGS = {
    "model": ("signature", "output", "classes", "logits", "keras"),
    "train": ("train_steps", "eval_steps", "train_splits", "eval_splits", "examples", "custom_config"),
}
_SETTINGS = {
    name: f"{section}.{name}"
    for section, kind in (("model", Model), ("train", Train))
    for name in kind.model_fields
    if name not in (*_RUN_FN_SETTINGS[section], "hyperparameters", "loss")
}
_BUILT_IN_ONLY = ("model.hidden_units", "model.dropout")


@dataclass(frozen=True)
class Setup:
    config: Pipeline
    code: Mapping[str, UserCode] = field(default_factory=dict)
    """Each module that the settings name."""
    found: Mapping[str, Any] = field(default_factory=dict)
    """What the search found, or what one of its trials proposes."""
    share: float = 1.0
    """Of a full training's steps. A trial may get less."""
    date: dt.date = dt.date.min
    """It varies what is drawn at random from night to night."""
    home: str = ""
    """The folder that holds the pretrained encoders, if a feature has one."""

    @property
    def module(self) -> UserCode | None:
        return self.code[self.config.module_file] if self.config.module_file else None

    @cached_property
    def defined(self) -> set[str]:
        """The names in `module_file`."""
        return self.module.names() if self.module else set()

    def function(self, name: str) -> Callable[..., Any] | None:
        return self.module.function(name) if self.module and name in self.defined else None

    @property
    def model_type(self) -> str:
        return self.config.model_type(self.defined)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {**self.config.train.hyperparameters, **self.found}

    @property
    def hyperparameter_names(self) -> dict[str, list[str]]:
        """By the setting that gives them."""
        train, tune = self.config.train, self.config.tune
        return {"train.hyperparameters": list(train.hyperparameters), "tune.space": list(tune.space) if tune else []}

    @cached_property
    def tuned(self) -> Pipeline:
        """The settings, changed by the hyperparameters whose name has a dot."""
        settings = {name: value for name, value in self.hyperparameters.items() if "." in name}
        for name in settings:
            if not name.startswith(("model.", "train.")):
                raise ConfigError(f"hyperparameters: {name} is not a `model` or a `train` setting. Remove it.")
        return with_overrides(self.config, settings, "hyperparameters") if settings else self.config

    @cached_property
    def metrics(self) -> dict[str, "UserMetric"]:
        from mlcore.evaluation.user_metrics import user_metrics

        return user_metrics(self.config, self.module)

    @cached_property
    def cluster(self) -> "Cluster":
        """Ask for it before any other use of TensorFlow: workers have to join first."""
        from mlcore.learners.network.distribution import cluster_of

        return cluster_of(self.config, self.code)


def check_settings(setup: Setup) -> None:
    """Refuse what mlcore's own training would ignore: settings, a module or hyperparameters that nothing reads."""
    for section, names in _RUN_FN_SETTINGS.items():
        for name in names:
            if getattr(getattr(setup.config, section), name) is not None:
                raise ConfigError(f"{section}.{name} applies only to a module_file with a run_fn. Remove it.")
    if setup.config.forecast and setup.config.forecast.holidays:
        check_place(setup.config.forecast.holidays)
    _check_module_is_used(setup)
    for where, given in setup.hyperparameter_names.items():
        check_hyperparameters(setup, where, given)


def check_hyperparameters(setup: Setup, where: str, names: Iterable[str]) -> None:
    for name in names:
        if why := _why_unread(setup, name):
            raise ConfigError(f"{where}: nothing reads {name!r}. {why}")


def _why_unread(setup: Setup, name: str) -> str:
    users = setup.module if setup.config.network_type(setup.defined) == "custom" else None
    if users and name in _BUILT_IN_ONLY:
        return "It shapes only mlcore's own networks. Give build_model a name without a dot."
    if name in _SETTINGS.values():
        return ""
    # build_model may compute the names that it asks for, so only one that looks meant for a setting is doubted.
    if users and "." not in name and (name not in _SETTINGS or users.mentions(name)):
        return ""
    nearest = get_close_matches(name.rpartition(".")[2], _SETTINGS, 1)
    hint = f"Did you mean {_SETTINGS[nearest[0]]}? " if nearest else ""
    return (
        f"{hint}A name is a `model.` or `train.` setting of mlcore's own training, or one that your build_model reads."
    )


def _check_module_is_used(setup: Setup) -> None:
    config, names = setup.config, setup.defined
    named = [function.rpartition(":")[0] for function in (config.data.reader, config.train.strategy) if function]
    if setup.module is None or names.intersection(FUNCTIONS) or config.module_file in named:
        return
    likeness, found, meant = max(
        ((SequenceMatcher(None, name, known).ratio(), name, known) for name in names for known in FUNCTIONS),
        default=(0, "", ""),
    )
    hint = f"It has {found}: did you mean {meant}? " if likeness >= 0.6 else ""
    raise ConfigError(
        f"module_file: {config.module_file} has no function that mlcore calls. {hint}"
        f"Define, or import by name, one of: {', '.join(FUNCTIONS)}."
    )
