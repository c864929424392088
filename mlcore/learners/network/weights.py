"""The values of Keras variables: as the arrays of a checkpoint, and as an average over steps."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np


def saved(part: str, variables: Sequence[Any]) -> dict[str, np.ndarray]:
    return {f"{part}_{index}": variable.numpy() for index, variable in enumerate(variables)}


def restore(part: str, variables: Sequence[Any], arrays: Mapping[str, np.ndarray]) -> None:
    for index, variable in enumerate(variables):
        variable.assign(arrays[f"{part}_{index}"])


class Average:
    """A running average of the weights, which is what gets scored and exported.

    The optimiser's own weights jitter from batch to batch, so that two seeds, or two checkpoints, would differ by
    more than a real change in the data does. Steps count by the cube of their number: the average follows quickly at
    first and steadily later, however long the training is.
    """

    def __init__(self, variables: Sequence[Any]) -> None:
        self._variables = variables
        self._values = [variable.numpy() for variable in variables]

    def update(self, start: int, end: int) -> None:
        """Take in the weights as they are after the steps from `start` to `end`."""
        kept = (start / end) ** 4
        self._values = [
            kept * value + (1 - kept) * variable.numpy() if variable.trainable else variable.numpy()
            for value, variable in zip(self._values, self._variables, strict=True)
        ]

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Within the block, the variables hold the average."""
        own = saved("own", self._variables)
        for variable, value in zip(self._variables, self._values, strict=True):
            variable.assign(value)
        yield
        restore("own", self._variables, own)
