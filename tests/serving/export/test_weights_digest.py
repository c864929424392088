import tensorflow as tf

from mlcore.serving.export.weights_digest import weights_digest
from mlcore.storage import locate


def test_a_saved_model_is_known_by_its_weights_and_constants_alone(tmp_path):
    def digest(name, weight=1.0, shift=0.5, moment=0.0):
        model = tf.Module()
        model.weight, model.optimizer = tf.Variable([weight], name=name), tf.Variable(moment)
        model.serve = tf.function(lambda x: (x - shift) * model.weight, input_signature=[tf.TensorSpec([1])])
        tf.saved_model.save(model, str(tmp_path / name))
        return weights_digest(locate(tmp_path / name))

    first = digest("first")
    assert digest("again", moment=3.0) == first
    assert len({first, digest("heavier", weight=2.0), digest("shifted", shift=0.25)}) == 3
