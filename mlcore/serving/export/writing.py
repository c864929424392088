"""Writes a self-contained SavedModel: the transform graph, the predictor, and the signatures that call them."""

import functools
import keyword
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from mlcore.data.columns import tensors_of
from mlcore.environment import heavy_imports
from mlcore.features.pretrained.encoders import Encoder
from mlcore.features.transform.graph import Graph, blank
from mlcore.records.model import InputSpec, ModelSpec
from mlcore.serving.export.bands import served_quantiles
from mlcore.serving.export.requests import RequestReader
from mlcore.tasks import task_of

with heavy_imports():
    import tensorflow as tf
    from tensorflow.core.protobuf import saved_model_pb2
    from tensorflow_serving.apis import prediction_log_pb2

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"


class TensorPredictor(Protocol):
    """A trained model, as an export wraps it. One that forecasts quantiles has `quantiles` too, as `Network` does."""

    is_custom: bool
    """Whether it runs the user's Python, which needs AutoGraph."""

    @property
    def state(self) -> Any:
        """The variables and other objects that have to be saved with it."""

    def outputs(self, tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """From the transform's tensors: class probabilities [batch, classes], or values in the label's own units."""


def with_arguments(inputs: Sequence[InputSpec]) -> list[InputSpec]:
    """Give an `argument` to each input whose name TensorFlow cannot take as a keyword."""
    taken = {spec.name for spec in inputs}
    named = []
    for spec in inputs:
        # TensorFlow rewrites a caller's keywords in this way, so most names go on working as they are.
        argument = re.sub(r"\W", "_", spec.name, flags=re.ASCII)
        argument = argument if argument[0].isalpha() else f"arg_{argument}"
        while keyword.iskeyword(argument) or (argument != spec.name and argument in taken):
            argument += "_"
        taken.add(argument)
        named.append(spec if argument == spec.name else spec.model_copy(update={"argument": argument}))
    return named


def write_model(
    spec: ModelSpec,
    graph: Graph,
    graph_inputs: Sequence[InputSpec],
    predictor: TensorPredictor,
    folder: Path,
    encoders: Mapping[str, tuple[str, Encoder]],
) -> None:
    """`encoders` has, for each feature with a pretrained encoder, the tensor that this makes and the encoder."""
    raw_specs = [
        tf.TensorSpec([None, *_shape(each)], _missing(each.type).dtype, _keyword(each)) for each in spec.inputs
    ]
    reader = RequestReader(spec, graph.assets)

    def outputs_for(raw: Sequence[tf.Tensor], embedded: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        request = reader.read(dict(zip((each.name for each in spec.inputs), raw, strict=True)))
        rows = tf.shape(request.filled[spec.inputs[0].name])[0]
        # Only the label needs the graph's other inputs.
        others = {each.name: blank(each, rows) for each in graph_inputs if each.name not in request.filled}
        tensors = graph(request.filled | others, graph_inputs)
        for feature, (name, encoder) in encoders.items():
            tensors[name] = request.copied(embedded[feature] if embedded else encoder.embed(request.values[feature]))
        values = predictor.outputs(tensors)
        outputs = task_of(spec.label).named_outputs(request.averaged(values), spec.threshold)
        if spec.label.quantiles:
            outputs["quantiles"] = request.averaged(served_quantiles(spec.label, predictor, tensors, values))
        return outputs

    @tf.function(input_signature=raw_specs, autograph=predictor.is_custom)
    def predict(*raw: tf.Tensor) -> dict[str, tf.Tensor]:
        return outputs_for(raw, {})

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")], autograph=False)
    def from_examples(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        # One constant for all like inputs: each operation adds to the time that tracing takes.
        default = functools.cache(_missing)
        features = {
            each.name: tf.io.FixedLenSequenceFeature([], tensor.dtype, allow_missing=True)
            if None in _shape(each)
            else tf.io.FixedLenFeature(each.shape, tensor.dtype, default(each.type, *each.shape))
            for each, tensor in zip(spec.inputs, raw_specs, strict=True)
        }
        parsed = tf.io.parse_example(examples, features)
        return predict(*(parsed[each.name] for each in spec.inputs))

    module = tf.Module()
    module.transform = graph.module
    module.respellers = list(reader.respellers.values())
    module.network = predictor.state
    if encoders:
        # No signatures: with these two halves of `predict`, mlcore scores rows whose vectors it has cached.
        shapes = [tf.TensorSpec([None, *encoder.shape]) for _, encoder in encoders.values()]
        module.encoders = [encoder.embed_state for _, encoder in encoders.values()]
        module.embed = [encoder.embed for _, encoder in encoders.values()]
        module.predict_embedded = tf.function(
            lambda raw, embedded: outputs_for(raw, dict(zip(encoders, embedded, strict=True))),
            input_signature=[raw_specs, shapes],
            autograph=predictor.is_custom,
        )
    raw_names = ["serving_default", *(["serving_raw"] if task_of(spec.label).has_windows else [])]
    signatures = {**dict.fromkeys(raw_names, predict), "serving_examples": from_examples}
    tf.saved_model.save(
        module, str(folder), signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    )
    _restore_input_names(folder / "saved_model.pb", raw_names, {_keyword(each): each.name for each in spec.inputs})
    _write_warmup(spec, folder / WARMUP_FILE)


def _shape(spec: InputSpec) -> list[int | None]:
    """Of one row's value in a request."""
    return [*spec.shape, *[None] * tensors_of(spec.type).takes_lists]


def _missing(kind: str, *shape: int) -> tf.Tensor:
    """An input of one row that has no value."""
    return tf.constant(tensors_of(kind).missing_in_request, shape=shape)


def _keyword(spec: InputSpec) -> str:
    return spec.argument or spec.name


def _restore_input_names(file: Path, signatures: Sequence[str], names: Mapping[str, str]) -> None:
    """TF Serving reads a signature's input names from here, and can take any text."""
    if all(argument == name for argument, name in names.items()):
        return
    saved: Any = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    for signature in signatures:
        inputs = saved.meta_graphs[0].signature_def[signature].inputs
        for argument, name in names.items():
            if argument != name:
                inputs[name].CopyFrom(inputs[argument])
                del inputs[argument]
    file.write_bytes(saved.SerializeToString())


def _write_warmup(spec: ModelSpec, file: Path) -> None:
    """One request for each signature, with every value missing, so that no row of the data is published."""
    requests = {
        "serving_default": {
            each.name: _missing(each.type, 1, *(size or 1 for size in _shape(each))) for each in spec.inputs
        },
        "serving_examples": {"examples": tf.constant([b""])},
    }
    file.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(file)) as writer:
        for signature, inputs in requests.items():
            entry = prediction_log_pb2.PredictionLog()
            entry.predict_log.request.model_spec.signature_name = signature
            for name, tensor in inputs.items():
                entry.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(tensor.numpy(), tensor.dtype))
            writer.write(entry.SerializeToString())
