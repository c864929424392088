"""Keras networks. Each architecture is a module with the functions of `Architecture`."""

from typing import TYPE_CHECKING, Any, Protocol

from mlcore.config import Pipeline
from mlcore.config.model_types import ANCHORED, BINNED
from mlcore.records.model import Defaults, Design
from mlcore.tasks import task_class

if TYPE_CHECKING:
    from mlcore.learners.network.models.heads import Head
    from mlcore.learners.network.models.inputs import ModelInputs


class Architecture(Protocol):
    def defaults(self, config: Pipeline, /) -> Defaults: ...

    def build(self, inputs: "ModelInputs", design: Design, /) -> Any:
        """A Keras model from `inputs.inputs` to what the head takes."""

    def head(self, design: Design, /) -> "Head": ...


def architecture(task: str, network_type: str) -> Architecture:
    """The user's `build_model` has the inputs, the loss and the defaults of its task's architecture."""
    from mlcore.learners.network.models import anchored, binned, forecast, tabular

    if network_type == BINNED:
        return binned
    if network_type == ANCHORED:
        return anchored
    return forecast if task_class(task).has_windows else tabular
