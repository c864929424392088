"""The work that runs a trainer module's code. `process.py` calls each of these in an interpreter of its own."""

from dataclasses import replace
from typing import TYPE_CHECKING

from mlcore.data.ingest.splits import Splits
from mlcore.evaluation.metric_names import default_metric
from mlcore.evaluation.metrics import compute_metrics
from mlcore.evaluation.scoring import score
from mlcore.learners.dataset import Dataset
from mlcore.learners.network.distribution import divide_cpu, place
from mlcore.learners.setup import Setup
from mlcore.learners.tfx import schema
from mlcore.learners.tfx.learner import inspected
from mlcore.learners.tfx.module import TrainerModule
from mlcore.learners.tfx.training import fn_args_of, require_saved, run_tuner, trained_model
from mlcore.records.training import SAVED_BY_RUN_FN, Search, Transformed
from mlcore.storage import Location, locate

if TYPE_CHECKING:
    from mlcore.learners.tuning.search import Proposal


def transform(setup: Setup, splits: Splits, validated: Location, user_schema: str, folder: Location) -> Transformed:
    from mlcore.learners.tfx.transforming import transform_module

    module = _module(setup)
    # Even without a preprocessing_fn, so that a module that cannot be imported fails before the work.
    module.load()
    declared = [feature.name for feature in schema.parse_schema(user_schema).feature]
    return transform_module(module, schema.read_schema(validated), declared, splits, folder)


def search(setup: Setup, train: Dataset, valid: Dataset, trials: Location) -> Search:
    config, module = setup.config, _module(setup)
    assert config.tune
    with fn_args_of(module, train, base=None) as arguments:
        if "tuner_fn" in setup.defined:
            return run_tuner(module, arguments, trials)
        # KerasTuner settles on a Keras when it is imported.
        module.load()
        from mlcore.learners.tuning import search as searching
        from mlcore.learners.tuning.space import Space

        def score_trial(proposal: "Proposal") -> float | None:
            steps = arguments.train_steps and proposal.steps(arguments.train_steps)
            with trained_model(module, replace(arguments, train_steps=steps), proposal.values, logs=None) as saved:
                require_saved(module, saved)
                scored = score(inspected(config, train, locate(saved)), valid.tables(), config.weight, setup.metrics)
            return compute_metrics(scored).get(proposal.metric)

        return searching.search(config, default_metric(train.label), Space(config.tune.space), score_trial, trials)


def fit(setup: Setup, train: Dataset, base: Location | None, folder: Location) -> None:
    worker, workers = place()
    if workers == 1:
        divide_cpu(setup.config.train.workers)
    module = _module(setup)
    with (
        fn_args_of(module, train, base) as arguments,
        (folder / "logs").staged() as logs,
        trained_model(module, arguments, setup.found, logs) as saved,
    ):
        if worker == 0:
            require_saved(module, saved)
            (folder / SAVED_BY_RUN_FN).copy_whole(locate(saved), "saved_model.pb")


def _module(setup: Setup) -> TrainerModule:
    assert setup.module
    return TrainerModule(setup.module, setup.config)
