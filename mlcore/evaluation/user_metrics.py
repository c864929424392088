"""The user's own metrics, from `metrics()` in `module_file`."""

from collections.abc import Callable, Mapping
from typing import Any

from mlcore.config import Pipeline
from mlcore.errors import ConfigError, UserCodeError
from mlcore.evaluation.metric_names import check_metrics_exist, is_built_in
from mlcore.runs.usercode import UserCode, blame
from mlcore.tasks.scored import UserMetric


def user_metrics(config: Pipeline, module: UserCode | None) -> dict[str, UserMetric]:
    """The functions to give to `Scored` as `extra`. What they raise becomes a UserCodeError."""
    if module is None or "metrics" not in module.names():
        return {}
    source = module.reference
    functions = module.function("metrics")()
    if not isinstance(functions, Mapping) or not all(
        isinstance(name, str) and callable(function) for name, function in functions.items()
    ):
        raise UserCodeError(
            f"metrics() in {source} returned {functions!r}. "
            "Return a dict from each name to a function(targets, predictions, weights)."
        )
    if taken := [name for name in functions if is_built_in(name)]:
        raise ConfigError(f"metrics() in {source} defines {taken[0]!r}, which is built in. Give yours another name.")
    check_metrics_exist(config, list(functions))
    return {name: _guarded(function, f"The metric {name!r} in {source}") for name, function in functions.items()}


def _guarded(function: Callable[..., Any], what: str) -> UserMetric:
    def call(*arrays: Any) -> float | None:
        with blame(what):
            value = function(*arrays)
            return None if value is None else float(value)

    return call
