import textwrap

import pytest

import mlcore
from mlcore.errors import UserCodeError
from mlcore.features.transform.user_encoder import UserEncoder, tf
from mlcore.records.training import Transformed
from mlcore.runs.usercode import UserCode
from tests.pipelines import LAST_DAY, network_project, run_to


def project(folder, body, **settings):
    header = "import tensorflow as tf, tensorflow_transform as tft\n\ndef preprocessing_fn(inputs):\n"
    (folder / "module.py").write_text(header + textwrap.indent(textwrap.dedent(body), "    "))
    return network_project(folder, module_file="module.py", **settings)


def outputs_of(folder, body, **settings):
    config = mlcore.load_config(project(folder, body, **settings))
    encoder = UserEncoder(config, UserCode.capture(config.module_file))
    specs = {
        each.name: tf.TensorSpec([None], "float32" if each.type == "number" else "string") for each in encoder.inputs
    }
    return set(tf.function(encoder.preprocessing_fn, autograph=False).get_concrete_function(specs).structured_outputs)


def test_a_label_that_is_analysed_and_handed_back_is_no_input(tmp_path):
    body = """
        colours = tft.compute_and_apply_vocabulary(inputs["colour"], labels=inputs["sold"])
        return {
            "size": tft.scale_to_z_score(inputs["size"]) + tft.mean(tf.cast(inputs["sold"], tf.float32)),
            "colour": colours,
            "sold": inputs["sold"],
            "sold_xf": tft.compute_and_apply_vocabulary(inputs["sold"]),
        }
    """
    run = run_to(project(tmp_path, body), "publish")
    assert [each.name for each in run.output("transform", Transformed).value.tensors] == ["colour", "size"]
    result = run.result()
    assert (result.date, result.status) == (LAST_DAY, "live") and 0.9 < result.metrics["auc"] < 1
    serve = tf.saved_model.load(result.model_path).signatures["serving_default"]
    outputs = serve(size=tf.constant([20.0, 80.0]), colour=tf.constant(["green"] * 2))
    assert outputs["prediction"].numpy().tolist() == [0, 1]


@pytest.mark.parametrize(
    "body",
    [
        'return {"size": inputs["size"], "sold": inputs["sold"]}',
        'return {"size": inputs["size"], "target": inputs.copy().pop("sold") == "1"}',
        'return {"size": tf.add_n([each for name, each in inputs.items() if name != "colour"])}',
    ],
)
def test_the_label_is_no_feature(tmp_path, body):
    assert outputs_of(tmp_path, body) == {"size"}


def test_a_changed_label_that_is_not_learned_is_pointed_out(tmp_path, caplog):
    body = 'return {"size": inputs["size"], "appeal": tf.asinh(inputs["appeal"])}'
    assert outputs_of(tmp_path, body, task="regression", label="appeal") == {"size"}
    assert "label_inputs" in caplog.text


@pytest.mark.parametrize(
    "settings", [{"task": "regression", "label": "appeal"}, {"label_inputs": {"appeal": "number"}}]
)
def test_a_feature_that_mixes_in_the_label_is_refused(tmp_path, settings):
    body = """
        ratio = tf.cond(tf.size(inputs["size"]) > 0, lambda: inputs["size"] / inputs["appeal"], lambda: inputs["size"])
        return {"ratio": ratio, "sold": inputs["appeal"] > 0}
    """
    with pytest.raises(UserCodeError, match="computes 'ratio' from 'appeal'"):
        outputs_of(tmp_path, body, **settings)
