"""A module's own KerasTuner tuner, kept in the store. These modules ask for Keras 3, so they run in this process."""

import pytest

from mlcore.config import load_config
from mlcore.errors import UserCodeError
from mlcore.learners.tfx.calls import run_tuner
from mlcore.learners.tfx.module import TrainerModule
from mlcore.runs.usercode import UserCode
from mlcore.storage import locate
from mlcore.tfx import FnArgs
from tests.pipelines import write_project

HYPERBAND = """
import pathlib
import keras_tuner
from mlcore import tfx

class Tuner(keras_tuner.Hyperband):
    def run_trial(self, trial, done, stop_at):
        if len(done) == stop_at:
            raise KeyboardInterrupt
        values = trial.hyperparameters
        x = values.Float("x", 0, 1)
        if earlier := values.values.get("tuner/trial_id"):
            assert pathlib.Path(self.get_trial_dir(earlier), "weights").read_text() == str(x)
        pathlib.Path(self.get_trial_dir(trial.trial_id), "weights").write_text(str(x))
        done.append(trial.trial_id)
        return float("-inf") if len(done) == 5 else x

def tuner_fn(fn_args):
    space = keras_tuner.HyperParameters()
    space.Float("x", 0, 1)
    tuner = Tuner(max_epochs=3, hyperparameters=space, directory=fn_args.working_dir)
    return tfx.components.TunerFnResult(tuner, fn_args.custom_config)
"""


def module_of(folder, text):
    (folder / "trainer.py").write_text(text)
    config = load_config(write_project(folder, days=0, model={"keras": 3}))
    return TrainerModule(UserCode.capture(str(folder / "trainer.py")), config)


def test_hyperband_resumes_on_another_disk_with_the_weights_of_earlier_trials(tmp_path):
    module, done, store = module_of(tmp_path, HYPERBAND), [], locate(tmp_path / "trials")

    def attempt(disk, stop_at):
        arguments = FnArgs(working_dir=str(tmp_path / disk), custom_config={"done": done, "stop_at": stop_at})
        return run_tuner(module, arguments, store)

    with pytest.raises(KeyboardInterrupt):
        attempt("first", stop_at=3)
    found = attempt("second", stop_at=None)

    assert done == [f"{number:04}" for number in range(6)]
    assert [each.score is None for each in found.trials] == [False] * 4 + [True, False]
    assert found.score == found.values["x"] == min(each.score for each in found.trials if each.score)


def test_an_import_of_tfx_is_told_its_replacement(tmp_path):
    with pytest.raises(UserCodeError, match=r"(?s)trainer\.py.*line 1.*from mlcore import tfx"):
        module_of(tmp_path, "from tfx import v1 as tfx\n").load()
