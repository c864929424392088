"""Runs a search: KerasTuner's oracle proposes values, and the caller trains and scores each proposal."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mlcore.config import Pipeline
from mlcore.config.tuning import Tune
from mlcore.environment import heavy_imports
from mlcore.evaluation.metric_names import direction_of, ranked_by
from mlcore.learners.tuning.space import Space
from mlcore.learners.tuning.trials import TrialLog
from mlcore.records.training import Search
from mlcore.storage import Location

with heavy_imports():
    import keras_tuner
    from keras_tuner.engine.trial import TrialStatus

_HALVING_FACTOR = 3


@dataclass(frozen=True)
class Proposal:
    values: dict[str, Any]
    share: float
    """Of a full training. Hyperband gives most trials less than all of it."""
    metric: str

    def steps(self, full: int) -> int:
        return math.ceil(full * self.share)


def search(
    config: Pipeline, default_metric: str, space: Space, score: Callable[[Proposal], float | None], folder: Location
) -> Search:
    """What `score` raises ends the search. KerasTuner's own loop would hide it, and try the next values."""
    assert config.tune
    metric = default_metric if config.select.metric in (None, "latest") else str(config.select.metric)
    metric = ranked_by(metric, config.select.direction)
    objective = keras_tuner.Objective(metric, direction_of(metric, config.select.direction))
    oracle = _oracle(config.tune, objective, space, config.train.seed)
    oracle.verbose = 0
    with tempfile.TemporaryDirectory(prefix="mlcore-") as scratch:
        # An oracle has to write somewhere, and takes the folder from a tuner.
        tuner = keras_tuner.engine.base_tuner.BaseTuner(oracle, directory=scratch)
        trials = TrialLog(folder, oracle, space.decode)
        trials.restore()
        while (trial := oracle.create_trial(tuner.tuner_id)).status == TrialStatus.RUNNING:
            values = trial.hyperparameters.values
            share = values["tuner/epochs"] / oracle.max_epochs if "tuner/epochs" in values else 1.0
            result = score(Proposal(space.decode(values), share, metric))
            if result is None or not math.isfinite(result):
                trial.status = TrialStatus.FAILED
            else:
                oracle.update_trial(trial.trial_id, {metric: result})
                trial.status = TrialStatus.COMPLETED
            oracle.end_trial(trial)
            trials.record(trial.trial_id)
    return trials.outcome()


def _oracle(settings: Tune, objective: Any, space: Space, seed: int) -> Any:
    common = {
        "objective": objective,
        "hyperparameters": space.hyperparameters,
        "seed": seed + 1,  # KerasTuner takes 0 for no seed.
        "max_consecutive_failed_trials": settings.trials + 1,
    }
    if settings.algorithm == "random":
        return keras_tuner.oracles.RandomSearchOracle(max_trials=settings.trials, **common)
    if settings.algorithm == "bayesian":
        # KerasTuner's three random trials for each dimension would use up a small search before it learns anything.
        initial = max(2, min(3 * len(space.hyperparameters.space), settings.trials // 2))
        return keras_tuner.oracles.BayesianOptimizationOracle(
            max_trials=settings.trials, num_initial_points=initial, **common
        )
    oracle = keras_tuner.oracles.HyperbandOracle(
        max_epochs=_full_budget(settings.trials), factor=_HALVING_FACTOR, hyperband_iterations=settings.trials, **common
    )
    oracle.max_trials = settings.trials
    return oracle


def _full_budget(trials: int) -> int:
    """A full training, in units of the shortest: as many as lets the first bracket end within `trials`."""
    budget, needed = 1, 1
    while needed + budget * _HALVING_FACTOR <= trials:
        budget *= _HALVING_FACTOR
        needed += budget
    return budget
