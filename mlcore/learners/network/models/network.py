"""A Keras model with its head: what is trained, checkpointed and exported."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mlcore.errors import UserCodeError
from mlcore.learners.network.models import architecture
from mlcore.learners.network.models.heads import StudentHead
from mlcore.learners.network.models.inputs import ModelInputs, TunedEncoder, embedding_name
from mlcore.libraries import keras, tf
from mlcore.records.model import Design, TensorSpec
from mlcore.runs.usercode import UserCode, blame
from mlcore.tasks import task_of

# What these give is never negative, so it can be neither a logit nor a z-score.
_ACTIVATIONS = {"Sigmoid", "Softmax", "Relu", "Relu6", "Softplus", "Exp"}
_KEEP_VALUES = {"Identity", "Cast", "Reshape", "Squeeze", "ExpandDims"}


class Network:
    def __init__(self, design: Design, code: UserCode | None, mixed_precision: bool = False, home: str = "") -> None:
        """`home` is the pipeline's folder in the store, which holds its pretrained encoders."""
        self.design = design
        self.is_custom = design.type == "custom"
        kind = architecture(design.label.task, design.type)
        self.head = kind.head(design)
        if design.temperature and task_of(design.label).classifies:
            self.head = StudentHead(self.head, design.temperature)
        keras.config.set_dtype_policy("mixed_bfloat16" if mixed_precision else "float32")
        try:
            inputs = ModelInputs(design, home)
            self.model = _user_model(inputs, design, code) if code and self.is_custom else kind.build(inputs, design)
        finally:
            keras.config.set_dtype_policy("float32")

    def raw(self, tensors: Mapping[str, tf.Tensor], training: bool) -> Any:
        """The model's own outputs for transformed tensors, in float32, with the tensors for the head if any."""
        specs = self.design.tensors
        inputs = {spec.name: self._rescaled(spec, tensors[spec.name]) for spec in specs if not spec.for_head}
        outputs = tf.nest.map_structure(lambda each: tf.cast(each, tf.float32), self.model(inputs, training=training))
        passed = [tensors[spec.name] for spec in specs if spec.for_head]
        return (outputs, *passed) if passed else outputs

    def outputs(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        # Wherever Keras sees a GPU it traces cuDNN's ops into a recurrent layer, and a CPU cannot run those.
        for layer in self.model._flatten_layers():
            if hasattr(layer, "use_cudnn"):
                layer.use_cudnn = False
        return self.head.outputs(self.raw(tensors, training=False))

    def quantiles(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self.head.quantiles(self.raw(tensors, training=False))

    @property
    def state(self) -> Any:
        # Saving walks every object that it is given. Only the user's layers can hold anything besides variables.
        state = self.model if self.is_custom else [variable.value for variable in self.model.variables]
        return [state, *(each.encoder.tuned_state for each in self.tuned)] if self.tuned else state

    @property
    def tuned(self) -> list[TunedEncoder]:
        return [each for each in self.model._flatten_layers() if isinstance(each, TunedEncoder)]

    def embedded_by(self, variable: keras.Variable) -> TensorSpec | None:
        """The input whose ids index this variable, if it is an embedding table."""
        layers = variable.path.split("/")
        embedded = (spec for spec in self.design.tensors if spec.vocabulary)
        return next((spec for spec in embedded if embedding_name(spec.vocabulary) in layers), None)

    def _rescaled(self, spec: TensorSpec, tensor: tf.Tensor) -> tf.Tensor:
        """Today's z-scores as those that the weights expect, so that a warm start begins where its base ended."""
        expected = self.design.scaling.get(spec.name)
        if expected is None or spec.encoder or (expected.mean, expected.scale) == (spec.mean, spec.scale):
            return tensor
        divisor = np.where(np.array(expected.scale) > 0, expected.scale, np.inf)
        factor, shift = np.array(spec.scale) / divisor, (np.array(spec.mean) - expected.mean) / divisor
        return tensor * factor.astype(np.float32) + shift.astype(np.float32)


def _user_model(inputs: ModelInputs, design: Design, code: UserCode) -> keras.Model:
    what = f"build_model in {code.reference}"
    model = code.function("build_model")(inputs, dict(design.hyperparameters))
    if not isinstance(model, keras.Model):
        raise UserCodeError(f"{what} returned {type(model).__name__}. Return a Keras 3 model.")
    with blame(f"The model of {what}"):
        # A subclassed model makes its weights on the first call.
        returned = model(inputs.inputs)
    advice = "End it with Dense(inputs.units), no activation."
    if np.prod(getattr(returned, "shape", (0, 0))[1:]) != inputs.units:
        raise UserCodeError(f"The model of {what} returns {returned}. {advice}")
    with blame(f"The model of {what}"):
        last = _last_operation(model, inputs)
    if last in _ACTIVATIONS:
        raise UserCodeError(f"The model of {what} ends in {last.lower()}. {advice}")
    return model


def _last_operation(model: keras.Model, inputs: ModelInputs) -> str:
    """What computes the model's output. The graph shows it for nested and subclassed models too, as layers do not."""
    specs = {name: tf.TensorSpec(each.shape, each.dtype) for name, each in inputs.inputs.items()}
    traced = tf.function(lambda tensors: model(tensors, training=False)).get_concrete_function(specs)
    operation = traced.outputs[0].op
    while operation.type in _KEEP_VALUES:
        operation = operation.inputs[0].op
    return str(operation.type)
