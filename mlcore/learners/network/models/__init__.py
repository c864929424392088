"""Keras networks. Each architecture is a module with the functions of `Architecture`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from mlcore.config import Pipeline
from mlcore.config.model_types import ANCHORED, BINNED
from mlcore.records.data import SplitRule
from mlcore.records.design import Defaults, Design
from mlcore.tasks import task_class

if TYPE_CHECKING:
    from mlcore.features.transform.encoders import Encoder
    from mlcore.learners.network.models.heads import Head
    from mlcore.learners.network.models.inputs import ModelInputs


class Architecture(Protocol):
    def encoder(
        self, config: Pipeline, attachments: Mapping[str, str], rule: SplitRule, users: "Encoder | None", /
    ) -> "Encoder":
        """`users` is the user's `preprocessing_fn`, which takes the place of mlcore's handling of features."""

    def defaults(self, config: Pipeline, /) -> Defaults: ...

    def build(self, inputs: "ModelInputs", design: Design, /) -> Any:
        """A Keras model from `inputs.inputs` to what the head takes."""

    def head(self, design: Design, /) -> "Head": ...


def architecture(task: str, network_type: str = "") -> Architecture:
    """The user's `build_model` has the inputs, the loss and the defaults of its task's architecture."""
    from mlcore.learners.network.models import anchored, binned, forecast, tabular

    if network_type == BINNED:
        return binned
    if network_type == ANCHORED:
        return anchored
    return forecast if task_class(task).has_windows else tabular
