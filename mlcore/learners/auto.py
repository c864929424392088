"""The default model: a blend of a network with trees, or with statistical forecasts."""

from mlcore.learners.base import Learner
from mlcore.learners.blend.learner import BlendLearner
from mlcore.learners.network.learner import NetworkLearner
from mlcore.learners.preprocessing import BinningPreprocessor
from mlcore.learners.setup import Setup
from mlcore.learners.statistical import AnchorPreprocessor, statistical_members
from mlcore.learners.trees.learner import MOST_BLENDED_OUTPUTS, tree_members
from mlcore.records.training import NETWORK, Transformed
from mlcore.tasks import task_of


def auto_learner(setup: Setup) -> Learner:
    network = NetworkLearner(setup)
    if setup.config.forecast:
        return BlendLearner(
            setup, lambda data: statistical_members(setup, data) | {NETWORK: network}, AnchorPreprocessor()
        )

    def members(data: Transformed) -> dict[str, Learner]:
        trees = tree_members(setup, data) if task_of(data.label).units <= MOST_BLENDED_OUTPUTS else {}
        return trees | {NETWORK: network}

    # Among blends that differ little, a metric of ranks or counts would mostly pick the luckiest.
    return BlendLearner(setup, members, BinningPreprocessor(), classifier_metric="log_loss")
