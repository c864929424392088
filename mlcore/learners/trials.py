"""A hyperparameter search in which each trial is a short, cold training by the run's learner."""

from collections.abc import Callable

from mlcore.errors import ConfigError, TrainingError
from mlcore.learners.checks import check_hyperparameters
from mlcore.learners.network.selection import choose
from mlcore.learners.training import Folders, Training, criterion_of
from mlcore.learners.tuning.search import Proposal, search
from mlcore.learners.tuning.space import DEFAULT_SPACE, Space
from mlcore.records.training import Search, Trained, Transformed
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint


def search_by_fitting(run: Run, fit: Callable[[Training, Folders], Trained | None], trials: Location) -> Search:
    plan, config = run.plan, run.config
    assert config.tune
    declare = plan.module.function("tuner_fn") if plan.module and plan.defines("tuner_fn") else None
    space = Space(config.tune.space or ({} if declare else DEFAULT_SPACE), declare)
    if not space.hyperparameters.space:
        raise ConfigError(f"tuner_fn in {config.module_file} declares nothing. Call hp.Int, hp.Float or hp.Choice.")
    if declare:
        check_hyperparameters(plan, f"tuner_fn in {config.module_file}", space.names_to_read())

    def score(proposal: Proposal) -> float | None:
        # In the store, so that the trial that a kill interrupts goes on from its last checkpoint.
        checkpoints = trials / fingerprint(proposal.values, proposal.share)
        trained = fit(Training(run, proposal.values, proposal.share), Folders(checkpoints))
        checkpoints.delete()
        try:
            best = choose(trained.checkpoints if trained else [], criterion_of(run)).checkpoint
        except TrainingError:  # It diverged, which is a result like any other.
            return None
        return best.scores.get(proposal.metric)

    return search(config, run.output("transform", Transformed).value.label, space, score, trials)
