"""A hyperparameter search in which each trial is a short, cold fit of the whole model."""

from dataclasses import replace

from mlcore.errors import ConfigError, TrainingError
from mlcore.learners import model_learner
from mlcore.learners.base import Learner, Work
from mlcore.learners.checks import check_hyperparameters
from mlcore.learners.dataset import Dataset
from mlcore.learners.tuning.search import Proposal, search
from mlcore.learners.tuning.space import DEFAULT_SPACE, Space
from mlcore.records.training import Search
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint


def search_by_fitting(learner: Learner, train: Dataset, valid: Dataset, folder: Location) -> Search:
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
