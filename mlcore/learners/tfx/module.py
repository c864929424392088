"""Loads a trainer module under the Keras that it was written for."""

import functools
import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mlcore.config import Pipeline
from mlcore.environment import heavy_imports
from mlcore.errors import UserCodeError
from mlcore.runs.usercode import WHAT_IS_COPIED, UserCode


@dataclass(frozen=True)
class TrainerModule:
    """Only for a process that does no other work, since the choice of Keras holds for all of it."""

    code: UserCode
    config: Pipeline

    def load(self) -> Any:
        if self.config.model.keras != 3:
            _use_keras_2()
        try:
            with heavy_imports():
                self.code.confirmed_names()
                return self.code.load()
        except UserCodeError as error:
            if isinstance(error.__cause__, ModuleNotFoundError) and error.__cause__.name == "tfx":
                cause = str(error).removesuffix(WHAT_IS_COPIED)
                raise UserCodeError(
                    f"{cause}. Write `from mlcore import tfx`, or import FnArgs and the like from mlcore.tfx."
                ) from None
            raise

    def call(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        self.load()
        return self.code.function(name)(*arguments, **keywords)

    def preprocessing_fn(self, inputs: Mapping[str, Any]) -> Any:
        takes_config = "custom_config" in inspect.signature(self.load().preprocessing_fn).parameters
        keywords = {"custom_config": self.config.train.custom_config} if takes_config else {}
        outputs = self.call("preprocessing_fn", dict(inputs), **keywords)
        where = f"preprocessing_fn in {self.code.reference}"
        if not isinstance(outputs, Mapping) or not outputs:
            raise UserCodeError(f"{where} returned {outputs!r:.80}. Return a dict of tensors.")
        if self.config.derives_label and (absent := [name for name in self.config.label if name not in outputs]):
            raise UserCodeError(f"{where} returned no {absent[0]!r}. Set `label` to one of: {', '.join(outputs)}.")
        return outputs


@functools.cache
def _use_keras_2() -> None:
    with heavy_imports():
        import tf_keras
        from tensorflow.python.autograph.core import config as autograph

    # TF_USE_LEGACY_KERAS turns only `tf.keras`. KerasTuner, and modules from before Keras 3, import `keras`.
    sys.modules["keras"] = tf_keras
    # TensorFlow 2.16 lacks this rule of later releases, and so rewrites Keras's own source before the first step.
    autograph.CONVERSION_RULES += (autograph.DoNotConvert("tf_keras"),)
