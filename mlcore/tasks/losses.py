"""The choices of `train.loss`. Each formula serves a network, on tensors, and a blend's weights, on arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

_TINY = 1e-9


@dataclass(frozen=True)
class Loss:
    tree_objective: Mapping[str, Any]
    of: Callable[[Any, Any, Callable[[Any], Any]], Any]
    """Takes the predicted values, the true ones, and the library's logarithm."""
    log_link: bool = False
    """The values are multiples of the label's mean, and a raw output is their logarithm. Else they are z-scores."""


def _poisson_deviance(predicted: Any, true: Any, log: Callable[[Any], Any]) -> Any:
    return 2 * (true * log((true + _TINY) / predicted) - true + predicted)


def _tweedie_deviance(predicted: Any, true: Any, _: Any) -> Any:
    """With the power 1.5, halfway between counts and amounts."""
    return 4 * (predicted**0.5 - true**0.5) ** 2 / predicted**0.5


LOSSES = {
    "squared": Loss({"objective": "regression"}, lambda predicted, true, _: (predicted - true) ** 2),
    "absolute": Loss({"objective": "regression_l1"}, lambda predicted, true, _: abs(predicted - true)),
    "poisson": Loss({"objective": "poisson"}, _poisson_deviance, log_link=True),
    "tweedie": Loss({"objective": "tweedie", "tweedie_variance_power": 1.5}, _tweedie_deviance, log_link=True),
}
