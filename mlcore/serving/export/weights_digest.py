"""Recognises a SavedModel by its numbers. Its files differ each time that TensorFlow saves it."""

import hashlib

import numpy as np

from mlcore.environment import heavy_imports
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint

with heavy_imports():
    import tensorflow as tf
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

_TRAINING_STATE = ("optimizer", "keras_api/metrics", "save_counter", "_checkpointable_object_graph")


def weights_digest(model: Location) -> str | None:
    """Of the variables and of the graph's floating-point constants, whatever their names. None if it has neither."""
    with model.fetched() as folder:
        graph = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
        nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
        constants = (node.attr["value"].tensor for node in nodes if node.op == "Const")
        floats = {_digest(tf.make_ndarray(each)) for each in constants if tf.as_dtype(each.dtype).is_floating}
        variables = []
        if (folder / "variables/variables.index").exists():
            stored = tf.train.load_checkpoint(str(folder / "variables/variables"))
            names = sorted(stored.get_variable_to_shape_map())
            weights = (name for name in names if not any(part in name.lower() for part in _TRAINING_STATE))
            variables = [_digest(np.asarray(stored.get_tensor(name))) for name in weights]
    return fingerprint(variables, sorted(floats)) if variables or floats else None


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(repr(values.tolist()).encode() if values.dtype == object else values.tobytes()).hexdigest()
