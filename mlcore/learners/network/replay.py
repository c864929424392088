"""Training that goes on from a trained model: its steps follow the new rows, and old ones are replayed among them."""

import math
from collections.abc import Sequence

import numpy as np

from mlcore.learners.network.recipe import Schedule
from mlcore.records.training import ExampleFile

_NEW_PASSES = 2
_OLD_FOR_A_NEW_ROW = 8
_FEWEST_STEPS = 300
"""Adam's moments start at zero, and a new category has to be learned from few rows."""
_FEWEST_OLD_FILES = 8
"""A file holds one day, and days differ."""


def replayed(
    schedule: Schedule, old: Sequence[ExampleFile], new: Sequence[ExampleFile], seed: Sequence[int]
) -> tuple[Schedule, list[ExampleFile]] | None:
    """The shorter schedule and its training files, or None where `schedule` is short already.

    The weight decay of a step stays as it is: a shorter training renews less, and so may forget less.
    """
    new_rows = sum(file.rows for file in new)
    steps = max(_FEWEST_STEPS, math.ceil((_NEW_PASSES + _OLD_FOR_A_NEW_ROW) * new_rows / schedule.batch_size))
    wanted = steps * schedule.batch_size - _NEW_PASSES * new_rows
    if not (old and new) or steps >= schedule.steps:
        return None
    shuffled = [old[index] for index in np.random.default_rng(seed).permutation(len(old))]
    enough = int(np.searchsorted(np.cumsum([file.rows for file in shuffled]), wanted)) + 1
    drawn = shuffled[: max(enough, _FEWEST_OLD_FILES)]
    repeats = max(1, round(_NEW_PASSES * sum(file.rows for file in drawn) / wanted))
    return schedule.with_steps(steps), [*drawn, *list(new) * repeats]
