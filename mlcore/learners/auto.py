"""The default model: a blend of a network with trees, or with statistical forecasts."""

from mlcore.learners.base import Learner
from mlcore.learners.blend.learner import BlendLearner
from mlcore.learners.network.learner import NetworkLearner
from mlcore.learners.preprocessing import BinningPreprocessor
from mlcore.learners.setup import Setup
from mlcore.learners.statistical import AnchorPreprocessor, statistical_members
from mlcore.learners.trees.learner import tree_members
from mlcore.records.training import NETWORK, Transformed
from mlcore.tasks import task_of

# Each class or label needs trees of its own, and a blend holds every member's outputs for the whole eval split.
_MOST_OUTPUTS = 100


def auto_learner(setup: Setup) -> Learner:
    network = NetworkLearner(setup)
    if setup.config.forecast:
        return BlendLearner(
            setup, lambda data: statistical_members(setup, data) | {NETWORK: network}, AnchorPreprocessor()
        )

    def members(data: Transformed) -> dict[str, Learner]:
        has_trees = task_of(data.label).units <= _MOST_OUTPUTS
        return (tree_members(setup, data) if has_trees else {}) | {NETWORK: network}

    return BlendLearner(setup, members, BinningPreprocessor())
