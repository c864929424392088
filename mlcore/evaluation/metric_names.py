"""Which metrics the settings may name, and which way each is better. Imports nothing heavy."""

import difflib
from collections.abc import Collection, Iterator

from mlcore.config import Pipeline
from mlcore.config.tasks import TASKS
from mlcore.errors import ConfigError
from mlcore.records.model import LabelSpec
from mlcore.tasks import task_class, task_of
from mlcore.tasks.scored import Direction, Metric

SELECT_ONLY: dict[str, Direction] = {"loss": "min", "latest": "max"}
"""Valid as `select.metric`, but not measured on the test split."""
_RESERVED = {
    *("auc", "pr_auc", "log_loss", "accuracy", "precision", "recall", "rmse", "mae", "r2"),
    *("absolute_bias", "coverage_error", "naive_mae", "statistical_mae", *SELECT_ONLY),
}
"""A metric of the user's own may have any other name, and then takes the place of a built-in one of that name."""


def built_in(name: str) -> Metric | None:
    """A name means the same in every task that has it."""
    return next((metrics[name] for task in TASKS if name in (metrics := task_class(task).metrics)), None)


def is_built_in(metric: str) -> bool:
    """Whether it is so whatever the user's module defines."""
    return metric in _RESERVED


def direction_of(metric: str, given: Direction | None = None) -> Direction:
    """Whether the metric is better when lower or higher. `given` is the user's word on a metric of their own."""
    if given and metric not in _RESERVED:
        return given
    if known := built_in(metric):
        return known.direction or "min"
    if metric not in SELECT_ONLY:
        raise ConfigError(
            f"mlcore cannot tell whether {metric!r} is better when higher or lower. "
            "Set `direction` to max or min beside the `metric` that names it."
        )
    return SELECT_ONLY[metric]


def default_metric(label: LabelSpec) -> str:
    return task_of(label).default_metric


def ranked_by(metric: str, given: Direction | None) -> str:
    """A metric with a direction is the user's."""
    known = None if given else built_in(metric)
    return (known and known.distance) or metric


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
    user_names = [name for _, name in _named(config) if name not in _RESERVED] if has_user_metrics else []
    check_metrics_exist(config, user_names)
    for section, settings in (("select", config.select), ("gate", config.gate)):
        metric = settings.metric
        if metric is None:
            continue
        known = task_class(config.task).metrics.get(metric)
        given = settings.direction if section == "select" else _gate_direction(config, metric)
        if known and known.of_baseline:
            raise ConfigError(f"{section}.metric: {metric} is the same for every model. Use mae.")
        if metric in _RESERVED:
            if settings.direction not in (None, better := direction_of(metric)):
                raise ConfigError(f"{section}.direction: {metric} is better at its {better}. Remove the key.")
        elif not known and given is None:
            raise ConfigError(f"{section}.direction: missing. Set it to max or min, since {metric!r} is your own.")
        elif known and given not in (None, known.direction) and not has_user_metrics:
            raise ConfigError(f"{section}.direction: mlcore knows which {metric} is better. Remove the key.")


def check_metrics_exist(config: Pipeline, user_names: Collection[str]) -> None:
    """Refuse a setting that names neither a metric of the task nor one of `user_names`."""
    task = task_class(config.task)
    for key, name in _named(config):
        select_only = SELECT_ONLY if key == "select.metric" else ()
        choices = [*task.metric_names(task.quantile_levels(config)), *user_names, *select_only]
        if name in choices:
            continue
        if name in task.metrics:
            setting = "forecast.quantiles" if task.has_windows else "quantiles"
            raise ConfigError(f"{key}: {name} is a metric of quantiles. Set `{setting}: [0.1, 0.5, 0.9]`.")
        nearest = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(name, choices, n=1))
        raise ConfigError(
            f"{key}: a {config.task} task has no metric {name!r}.{nearest} "
            f"Choose from {', '.join(choices)}, or define it in `metrics()` of module_file."
        )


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
