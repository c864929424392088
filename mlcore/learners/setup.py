"""What a learner is made with: the settings, the user's code and the hyperparameters."""

import datetime as dt
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mlcore.config import Pipeline
from mlcore.config.loading import with_overrides
from mlcore.errors import ConfigError
from mlcore.runs.usercode import UserCode

if TYPE_CHECKING:
    from mlcore.learners.network.distribution import Cluster
    from mlcore.tasks.scored import UserMetric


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

        return user_metrics(self)

    @cached_property
    def cluster(self) -> "Cluster":
        """Ask for it before any other use of TensorFlow: workers have to join first."""
        from mlcore.learners.network.distribution import cluster_of

        return cluster_of(self.config, self.code)
