import pyarrow as pa
import pytest
import tensorflow as tf
import tensorflow_transform as tft
from tensorflow_transform.tf_metadata import schema_utils
from tfx_bsl.tfxio import tensor_adapter, tensor_representation_util

from mlcore.features.transform.analysis import run_analysers
from mlcore.storage import locate
from tests.stores import emulator  # noqa: F401

WORDS = pa.schema([("word", pa.large_list(pa.large_binary()))])


def batches(words):
    yield pa.RecordBatch.from_pydict({"word": [[word] for word in words]}, WORDS)


@pytest.mark.parametrize(("root", "file_format"), [("gs://bucket", "tfrecord_gzip"), ("{}/store [1]", "text")])
@pytest.mark.usefixtures("emulator")
def test_an_analysis_leaves_only_its_graph_in_any_store(tmp_path, root, file_format):
    def preprocessing_fn(inputs):
        return {"id": tft.compute_and_apply_vocabulary(inputs["word"], vocab_filename="w", file_format=file_format)}

    schema = schema_utils.schema_from_feature_spec({"word": tf.io.FixedLenFeature([], tf.string)})
    tensors = tensor_representation_util.InferTensorRepresentationsFromSchema(schema)
    folder, adapter = locate(root.format(tmp_path)) / "attempt", tensor_adapter.TensorAdapterConfig(WORDS, tensors)
    run_analysers(preprocessing_fn, adapter, batches, ["abb", "cbc"], [], folder / "graph")

    assert folder.children() == ["graph"]
    with (folder / "graph").fetched() as graph:
        output = tft.TFTransformOutput(str(graph))
        assert output.vocabulary_by_name("w") == [b"b", b"c", b"a"]
        assert output.transform_features_layer()({"word": tf.constant(["c"])})["id"].numpy().tolist() == [1]
