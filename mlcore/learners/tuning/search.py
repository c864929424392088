"""Runs a search: KerasTuner's oracle proposes values, and the caller trains and scores each proposal."""

import math
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from mlcore.config import Pipeline
from mlcore.config.tuning import Range, Tune
from mlcore.environment import heavy_imports
from mlcore.errors import ConfigError, TrainingError
from mlcore.evaluation.metric_names import direction_of, ranked_by
from mlcore.learners import model_learner
from mlcore.learners.base import Learner, Work
from mlcore.learners.dataset import Dataset
from mlcore.learners.setup import check_hyperparameters
from mlcore.learners.tuning.trials import TrialLog
from mlcore.records.training import Search
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint

with heavy_imports():
    import keras_tuner
    from keras_tuner.engine.trial import TrialStatus

DEFAULT_SPACE = {"train.learning_rate": Range(min=1e-4, max=3e-2, log=True), "model.dropout": Range(min=0.0, max=0.5)}
_HALVING_FACTOR = 3


class Space:
    """What is searched, from the pipeline file and from the user's `tuner_fn(hp)`."""

    def __init__(
        self, dimensions: Mapping[str, Range | list[Any]], declare: Callable[[Any], object] | None = None
    ) -> None:
        self.hyperparameters = keras_tuner.HyperParameters()
        self._choices = {name: each for name, each in dimensions.items() if isinstance(each, list)}
        for name, each in dimensions.items():
            if isinstance(each, list):
                # By position, because KerasTuner takes only scalars of one type, and layer widths are lists.
                self.hyperparameters.Choice(name, list(range(len(each))))
            else:
                whole = all(isinstance(number, int) for number in (each.min, each.max, each.step or 1))
                add = self.hyperparameters.Int if whole else self.hyperparameters.Float
                add(name, each.min, each.max, step=each.step, sampling="log" if each.log else "linear")
        if declare:
            declare(self.hyperparameters)

    def names_to_read(self) -> list[str]:
        """Every name but those that others are conditional on, which have an effect even if nothing reads them."""
        parents = {condition.name for each in self.hyperparameters.space for condition in each.conditions}
        return [each.name for each in self.hyperparameters.space if each.name not in parents]

    def decode(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """A trial's values as training takes them, without Hyperband's own entries."""
        return {
            name: self._choices[name][value] if name in self._choices else value
            for name, value in values.items()
            if not name.startswith("tuner/")
        }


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


def search_by_fitting(learner: Learner, train: Dataset, valid: Dataset, folder: Location) -> Search:
    """Each trial is a short, cold fit of the whole model."""
    setup, config, declare = learner.setup, learner.setup.config, learner.setup.function("tuner_fn")
    assert config.tune
    space = Space(config.tune.space or ({} if declare else DEFAULT_SPACE), declare)
    if not space.hyperparameters.space:
        raise ConfigError(f"tuner_fn in {config.module_file} declares nothing. Call hp.Int, hp.Float or hp.Choice.")
    if declare:
        check_hyperparameters(setup, f"tuner_fn in {config.module_file}", space.names_to_read())
    # A blend's members that read none of the searched settings are fitted once, for all trials.
    members = folder / "members"

    def score(proposal: Proposal) -> float | None:
        # Beside the trials' records, so that the trial that a kill interrupts goes on from its last checkpoint.
        work = Work(folder / fingerprint(proposal.values, proposal.share), members=members)
        trial = model_learner(replace(setup, found=proposal.values, share=proposal.share))
        try:
            found = trial.fit(train, valid, None, work).checkpoint.scores.get(proposal.metric)
        except TrainingError:  # It diverged, which is a result like any other.
            found = None
        work.checkpoints.delete()
        return found

    outcome = search(config, learner.default_metric(train.label), space, score, folder)
    members.delete()
    return outcome
