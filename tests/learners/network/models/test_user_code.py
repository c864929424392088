import json

import pytest

from mlcore.config import load_config
from mlcore.errors import ConfigError, UserCodeError
from mlcore.learners.network.models.network import Network
from mlcore.pipeline.commands.check import cached_stages
from mlcore.pipeline.stages.plan import draft_plan
from mlcore.records.training import Selected, Trained
from mlcore.runs.usercode import FUNCTIONS, UserCode
from mlcore.serving.predictor import load_model
from mlcore.storage import locate
from tests.pipelines import LAST_DAY, run_to, write_project

MODULE = """
import json, os
import keras, tensorflow as tf, tensorflow_transform as tft
from limits import POPULAR

def preprocessing_fn(inputs):
    return {
        "size": tft.scale_to_0_1(inputs["size"]) * 4,
        "colour": tft.compute_and_apply_vocabulary(inputs["colour"]),
        "popular": inputs["appeal"] > POPULAR,
    }

def build_model(inputs, hyperparameters):
    hidden = keras.layers.Dense(hyperparameters["width"], "tanh", kernel_regularizer=keras.regularizers.L2(1e-4))
    return keras.Model(inputs.inputs, keras.layers.Dense(inputs.units)(hidden(inputs.joined())))

def metrics():
    return {"bias": lambda targets, predictions, weights: abs((predictions - targets).mean())}

def is_better(candidate, best):
    return candidate["bias"] < best["bias"]

def note(kind, logs):
    with open(os.environ["NOTES"], "a") as notes:
        print(json.dumps([kind, logs]), file=notes)

class Stop(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        note("epoch", {**logs, "rate": float(self.model.optimizer.learning_rate)})
        self.model.stop_training = epoch == 2

class Watch(keras.callbacks.Callback):
    def on_test_end(self, logs):
        note("eval", logs)

def callbacks():
    return [Stop()]

def eval_callbacks():
    return [Watch()]
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "model.py").write_text(MODULE)
    (folder / "limits.py").write_text("POPULAR = 1.0\n")
    train = {"epochs": 9, "learning_rate": 0.05, "hyperparameters": {"width": 5}}
    project = write_project(
        folder, label="popular", label_inputs={"appeal": "number"}, model={}, module_file="model.py", train=train
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NOTES", str(folder / "notes"))
        run = run_to(project, "publish")
    return run, [json.loads(line) for line in (folder / "notes").read_text().splitlines()]


def test_a_derived_label_is_learned_and_its_source_is_no_serving_input(own):
    result = own[0].result()
    assert (result.status, result.metrics["auc"] > 0.9, "bias" in result.metrics) == ("live", True, True)
    spec = load_model(locate(result.model_path)).spec
    assert (spec.family, [each.name for each in spec.inputs]) == ("custom", ["size", "colour"])


def test_callbacks_see_the_scores_and_can_stop_training(own):
    run, notes = own
    checkpoints = run.output("train", Trained).value.checkpoints
    assert [kind for kind, _ in notes] == ["eval", "epoch"] * 3
    assert notes[-1][1]["val_auc"] == notes[-2][1]["auc"] == checkpoints[-1].scores["auc"]
    assert notes[-1][1]["rate"] < notes[1][1]["rate"] < 0.05


def test_the_users_comparison_picks_the_checkpoint(own):
    checkpoints = own[0].output("train", Trained).value.checkpoints
    assert own[0].output("select", Selected).value.checkpoint == min(checkpoints, key=lambda each: each.scores["bias"])


@pytest.mark.parametrize(
    ("ending", "activation"),
    [
        ("Dense(1, 'sigmoid')", "sigmoid"),
        ("keras.Sequential([Dense(1, 'sigmoid'), Flatten()])", "sigmoid"),
        ("Dense(1, 'softmax')", "softmax"),
        ("lambda hidden: keras.ops.relu(Dense(1)(hidden))", "relu"),
    ],
)
@pytest.mark.filterwarnings("ignore:You are using a softmax")
def test_a_model_that_ends_in_an_activation_is_refused(own, tmp_path, ending, activation):
    text = f"""
import keras
from keras.layers import *

def build_model(inputs, hyperparameters):
    return keras.Model(inputs.inputs, ({ending})(inputs.joined()))
"""
    with pytest.raises(UserCodeError, match=f"ends in {activation}. End it with Dense"):
        Network(own[0].output("train", Trained).value.design, captured(tmp_path, {"model.py": text}))


def test_an_error_shows_the_users_own_lines(tmp_path):
    (tmp_path / "model.py").write_text("def preprocessing_fn(inputs):\n    return {'x': inputs['sise']}\n")
    with pytest.raises(UserCodeError) as raised:
        run_to(write_project(tmp_path, model={}, module_file="model.py"), "transform")
    assert 'File "model.py", line 2, in preprocessing_fn' in str(raised.value)
    assert str(raised.value).endswith("KeyError: 'sise'")


def test_editing_a_module_that_the_file_imports_changes_what_is_loaded(tmp_path):
    (tmp_path / "model.py").write_text("from rates import RATE\ndef rate():\n    return RATE\n")
    copies = []
    for rate in (1, 2):
        (tmp_path / "rates.py").write_text(f"RATE = {rate}\n")
        copies.append(UserCode.capture(str(tmp_path / "model.py")))
    for file in tmp_path.iterdir():
        file.unlink()
    assert copies[0].digest() != copies[1].digest()
    assert [code.function("rate")() for code in copies] == [1, 2]


def test_an_import_path_is_fingerprinted_by_its_package(tmp_path, monkeypatch):
    (tmp_path / "team").mkdir()
    (tmp_path / "team/__init__.py").touch()
    (tmp_path / "team/models.py").write_text("def metrics():\n    return {}\n")
    monkeypatch.syspath_prepend(tmp_path)
    code = UserCode.capture("team.models")
    before = code.digest()
    (tmp_path / "team/layers.py").write_text("WIDTH = 3\n")
    assert (code.names(), code.function("metrics")(), code.digest() == before) == ({"metrics"}, {}, False)
    with pytest.raises(ConfigError, match="not installed"):
        UserCode.capture("team.absent").digest()


@pytest.mark.parametrize("reference", ["twins.{}", "{folder}/twins/{}.py"])
def test_two_modules_with_the_same_sources_are_not_taken_for_each_other(tmp_path, monkeypatch, reference):
    (tmp_path / "twins").mkdir()
    (tmp_path / "twins/__init__.py").touch()
    for name, other in (("wide", "deep"), ("deep", "wide")):
        (tmp_path / f"twins/{name}.py").write_text(f"def name():\n    return {name!r}\ndef f():\n    import {other}\n")
    monkeypatch.syspath_prepend(tmp_path)
    wide, deep = (UserCode.capture(reference.format(name, folder=tmp_path)) for name in ("wide", "deep"))
    assert wide.digest() != deep.digest()
    assert (wide.function("name")(), deep.function("name")()) == ("wide", "deep")


def captured(folder, files):
    """The first of the files, as a plan would hold it."""
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return UserCode.capture(str(folder / next(iter(files))))


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("from net import *", {"build_model"}),
        ("from kit import *", {"metrics"}),
        ("try:\n    from net import build_model\nexcept ImportError:\n    raise", {"build_model"}),
        ("if True:\n    def metrics(): ...", {"metrics"}),
        ("metrics: object = dict\ncallbacks, other = list, 1", {"metrics", "callbacks"}),
        ("if __name__ == '__main__':\n    metrics = 1\ndef f():\n    callbacks = 1", set()),
    ],
)
def test_functions_are_found_without_running_the_module(tmp_path, text, found):
    files = {
        "model.py": f"raise RuntimeError\n{text}\n",
        "net.py": "from model import *\nfrom keras import callbacks\ndef build_model(): ...",
        "kit/__init__.py": "from .scores import *",
        "kit/scores.py": "__all__ = ['metrics']\ndef metrics(): ...\ndef is_better(): ...",
    }
    assert captured(tmp_path, files).names().intersection(FUNCTIONS) == found


def test_a_function_that_only_running_the_module_shows_is_refused(tmp_path):
    (tmp_path / "model.py").write_text("metrics = dict\nglobals()['build_model'] = print\n")
    with pytest.raises(ConfigError, match="has build_model only once it has run"):
        run_to(write_project(tmp_path, model={}, module_file="model.py"), "train")


def test_a_module_that_nothing_uses_is_refused_with_the_nearest_name(tmp_path):
    (tmp_path / "model.py").write_text("def build_modle(): ...\ndef spread(): ...\n")
    project = write_project(tmp_path, model={}, module_file="model.py")
    with pytest.raises(ConfigError, match="It has build_modle: did you mean build_model"):
        cached_stages(draft_plan(load_config(project), LAST_DAY))
    cached_stages(draft_plan(load_config(project, ["train.strategy=model.py:spread"]), LAST_DAY))


def test_a_folder_without_an_init_file_is_copied_if_it_is_imported_from(tmp_path):
    text = "from json import dumps\nfrom helpers import sizes\ndef width():\n    return sizes.WIDTH\n"
    for width in (1, 2):
        code = captured(tmp_path, {"model.py": text, "helpers/sizes.py": f"WIDTH = {width}", "json/notes.py": ""})
        assert (sorted(code.sources), code.function("width")()) == (["helpers/sizes.py", "model.py"], width)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("sys.exit(0)", "callbacks in .* failed: SystemExit: 0$"),
        ("open(__file__.replace('model.py', 'words.json'))", r"'words\.json'\n.*copies nothing else"),
        ("__import__('unnamed')", "'unnamed'\n.*copies nothing else"),
    ],
)
def test_an_exit_or_a_file_that_is_not_copied_is_explained(tmp_path, statement, message):
    files = {"model.py": f"import sys\ndef callbacks():\n    {statement}\n", "words.json": "[]", "unnamed.py": ""}
    with pytest.raises(UserCodeError, match=message):
        captured(tmp_path, files).function("callbacks")()
