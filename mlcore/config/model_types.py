"""The table of model types. A learner is named by its import path, and loaded only when a stage needs it."""

from dataclasses import dataclass

BINNED = "binned"
"""The architecture of the network in `auto`."""
ANCHORED = "anchored"
"""The same for a forecast."""


@dataclass(frozen=True)
class ModelType:
    learner: str
    """The import path of a `Learner` class, or of a function from a `Setup` to a learner."""
    examples: tuple[str, ...] = ("rows", "windows")
    """What it can learn from."""
    function: str | None = None
    """What `module_file` has to define. A module that does so gets this type by default."""


_NETWORK = "mlcore.learners.network.learner:NetworkLearner"
MODEL_TYPES = {
    "tfx": ModelType("mlcore.learners.tfx.learner:RunFnLearner", function="run_fn"),
    "custom": ModelType(_NETWORK, function="build_model"),
    "auto": ModelType("mlcore.learners.auto:auto_learner"),
    "trees": ModelType("mlcore.learners.trees.learner:TreesLearner", ("rows",)),
    "network": ModelType(_NETWORK, ("rows",)),
    "gru": ModelType(_NETWORK, ("windows",)),
    "lstm": ModelType(_NETWORK, ("windows",)),
}
