"""The kinds of model. Each is a `Learner`, and a line in `config/model_types.py`."""

import pkgutil

from mlcore.config.model_types import MODEL_TYPES
from mlcore.learners.base import Learner
from mlcore.learners.setup import Setup
from mlcore.learners.student.learner import StudentLearner
from mlcore.runs.plan import Plan


def model_learner(setup: Setup) -> Learner:
    """Of `model.type`. With `model.student`, that is the teacher."""
    learner: Learner = pkgutil.resolve_name(MODEL_TYPES[setup.model_type].learner)(setup)
    return learner


def build_learner(setup: Setup) -> Learner:
    learner = model_learner(setup)
    return StudentLearner(learner) if setup.config.model.student else learner


def learner_of(plan: Plan) -> Learner:
    """For what can be asked before a run has any output. To train, take `from_run.tuned_learner`."""
    return build_learner(Setup(plan.config, plan.code))
