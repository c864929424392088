"""Which metrics each task has, and which way each is better. Imports nothing heavy."""

import difflib
from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from mlcore.config import Pipeline
from mlcore.errors import ConfigError
from mlcore.records.model import LabelSpec

Direction = Literal["min", "max"]

METRICS: dict[str, tuple[str, ...]] = {
    "binary": ("auc", "pr_auc", "log_loss", "accuracy", "precision", "recall"),
    "multiclass": ("accuracy", "log_loss"),
    "regression": ("rmse", "mae", "r2"),
    "forecast": ("mae", "rmse", "r2", "mase", "wape", "bias", "absolute_bias", "naive_mae", "statistical_mae"),
}
OF_QUANTILES = ("quantile_loss", "coverage", "coverage_error")
OF_BASELINES = ("naive_mae", "statistical_mae")
"""The same for every model."""
DISTANCES = {"bias": "absolute_bias", "coverage": "coverage_error"}
"""These are best at a target, so models are ranked by their distance from it."""
SELECT_ONLY = ("loss", "latest")
"""Valid as `select.metric`, but not measured on the test split."""
RARE_SHARE = 0.05
_DOMINANT_SHARE = 0.8

_DIRECTIONS: dict[str, Direction] = {
    **dict.fromkeys(("auc", "pr_auc", "accuracy", "precision", "recall", "r2", "latest"), "max"),
    **dict.fromkeys(("log_loss", "mae", "rmse", "loss", *OF_BASELINES, *DISTANCES.values()), "min"),
}
_REPLACEABLE = ("mase", "wape", "quantile_loss", *DISTANCES)
"""Names that users give metrics of their own, which then take the place of these."""


def direction_of(metric: str, given: Direction | None = None) -> Direction:
    """Whether the metric is better when lower or higher. `given` is the user's word on a metric of their own."""
    direction = _DIRECTIONS.get(metric, given or ("min" if metric in _REPLACEABLE else None))
    if direction is None:
        raise ConfigError(
            f"mlcore cannot tell whether {metric!r} is better when higher or lower. "
            "Set `direction` to max or min beside the `metric` that names it."
        )
    return direction


def default_metric(label: LabelSpec) -> str:
    if label.task == "binary" and min(label.shares, default=1) < RARE_SHARE:
        return "pr_auc"
    # A model that has learned much may still name the large class for every row, and accuracy would not show it.
    if label.task == "multiclass" and max(label.shares, default=0) > _DOMINANT_SHARE:
        return "log_loss"
    # Absolute error would prefer the median.
    return "rmse" if label.point == "mean" else METRICS[label.task][0]


def metrics_of(task: str, quantiles: Sequence[float]) -> tuple[str, ...]:
    """A band needs two quantiles."""
    return (*METRICS[task], *OF_QUANTILES[: 3 if len(quantiles) > 1 else len(quantiles)])


def ranked_by(metric: str, given: Direction | None) -> str:
    """A metric with a direction is the user's."""
    return metric if given else DISTANCES.get(metric, metric)


def gate_metric(config: Pipeline, label: LabelSpec) -> tuple[str, Direction]:
    """The metric on which the gate compares two models."""
    selected = None if config.select.metric in SELECT_ONLY else config.select.metric
    metric = config.gate.metric or selected or default_metric(label)
    given = _gate_direction(config, metric)
    return ranked_by(metric, given), direction_of(metric, given)


def gate_direction(config: Pipeline, metric: str) -> Direction:
    """Of the metric that the gate compared under these settings."""
    return direction_of(metric, _gate_direction(config, metric))


def check_metric_names(config: Pipeline, has_user_metrics: bool) -> None:
    """Refuse wrong metric names before any work. The names of the user's own are only known once their code runs."""
    user_names = [name for _, name in _named(config) if name not in _DIRECTIONS] if has_user_metrics else []
    check_metrics_exist(config, user_names)
    for section, settings in (("select", config.select), ("gate", config.gate)):
        metric = settings.metric
        if metric is None:
            continue
        if metric in OF_BASELINES:
            raise ConfigError(f"{section}.metric: {metric} is the same for every model. Use mae.")
        given = settings.direction if section == "select" else _gate_direction(config, metric)
        if config.forecast and metric in _REPLACEABLE:
            if given and not has_user_metrics and (given == "max" or metric in DISTANCES):
                raise ConfigError(f"{section}.direction: mlcore knows which {metric} is better. Remove the key.")
        elif metric not in _DIRECTIONS and given is None:
            raise ConfigError(f"{section}.direction: missing. Set it to max or min, since {metric!r} is your own.")
        if settings.direction not in (None, _DIRECTIONS.get(metric, settings.direction)):
            raise ConfigError(f"{section}.direction: {metric} is better at its {_DIRECTIONS[metric]}. Remove the key.")


def check_metrics_exist(config: Pipeline, user_names: Collection[str]) -> None:
    """Refuse a setting that names neither a metric of the task nor one of `user_names`."""
    for key, name in _named(config):
        built_in = metrics_of(config.task, config.forecast.quantiles if config.forecast else [])
        choices = [*built_in, *user_names, *(SELECT_ONLY if key == "select.metric" else ())]
        if name not in choices and config.forecast and name in OF_QUANTILES:
            raise ConfigError(f"{key}: {name} is a metric of quantiles. Set `forecast.quantiles: [0.1, 0.5, 0.9]`.")
        if name not in choices:
            nearest = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(name, choices, n=1))
            raise ConfigError(
                f"{key}: a {config.task} task has no metric {name!r}.{nearest} "
                f"Choose from {', '.join(choices)}, or define it in `metrics()` of module_file."
            )


def is_built_in(metric: str) -> bool:
    """Whether it is so whatever the user's module defines."""
    return metric in _DIRECTIONS


def _gate_direction(config: Pipeline, metric: str) -> Direction | None:
    return config.gate.direction or (config.select.direction if metric == config.select.metric else None)


def _named(config: Pipeline) -> Iterator[tuple[str, str]]:
    if config.select.metric:
        yield "select.metric", config.select.metric
    if config.gate.metric:
        yield "gate.metric", config.gate.metric
    yield from (("gate.min", name) for name in config.gate.min)
    yield from (("gate.max", name) for name in config.gate.max)
    yield from (("monitor.min", name) for name in config.monitor.min)
    yield from (("monitor.max", name) for name in config.monitor.max)
