"""The tune stage with real trainings: an interruption, the nights after, and an edit of the module."""

import datetime as dt
from dataclasses import replace

import pytest

from mlcore.config import load_config
from mlcore.pipeline.commands.check import cached_stages
from mlcore.pipeline.stages.plan import draft_plan, plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.records.training import Trained, Tuned
from mlcore.records.validation import Validated
from mlcore.registry.retention import OutputName, stored_outputs, stored_runs, what_to_keep
from mlcore.registry.state import State
from tests.pipelines import LAST_DAY, days_ago, run_to, write_project

FIRST_NIGHT = days_ago(2)
MODULE = """
import os, pathlib
import keras

BUILT = pathlib.Path({built!r})

def tuner_fn(hp):
    hp.Choice("width", [2, 3, 4])

def build_model(inputs, hyperparameters):
    if os.environ.get("DIE_IN_THE_SECOND_TRIAL") and BUILT.exists():
        raise KeyboardInterrupt
    with BUILT.open("a") as file:
        print(hyperparameters["width"], file=file)
    hidden = keras.layers.Dense(hyperparameters["width"])(inputs.joined())
    return keras.Model(inputs.inputs, keras.layers.Dense(inputs.units)(hidden))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    (folder / "model.py").write_text(MODULE.format(built=str(folder / "built.txt")))
    settings = {"train": {"max_steps": 4}, "tune": {"trials": 3, "reuse_days": 1}}
    return write_project(folder, module_file="model.py", **settings)


@pytest.fixture(scope="module")
def searched(project):
    """A run whose search was interrupted in its second trial and then retried, and the width of each trial built."""
    run = run_to(project, "transform", date=FIRST_NIGHT)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("DIE_IN_THE_SECOND_TRIAL", "1")
        run_stage(run, "tune")
    run_stage(run, "tune")
    return run, [int(line) for line in (project.parent / "built.txt").read_text().split()]


def test_a_search_interrupted_halfway_finishes_without_repeating_a_completed_trial(searched):
    run, built = searched
    assert sorted(built) == [2, 3, 4]
    assert [each.values["width"] for each in run.output("tune", Tuned).value.trials] == built


def test_training_takes_the_best_values(searched):
    run, _ = searched
    run_stage(run, "train")
    tuned, trained = run.output("tune", Tuned).value, run.output("train", Trained).value
    assert trained.design.hyperparameters == tuned.values
    assert trained.checkpoints[-1].scores["auc"] == pytest.approx(max(each.score for each in tuned.trials))


def test_the_next_night_reuses_the_search_that_its_plan_names(searched, project):
    key = searched[0].stage("tune").key
    run = run_to(project, "tune", date=days_ago(1))
    assert (run.plan.search, run.stage("tune").key, run.stage("tune").cached) == (key, key, True)


@pytest.mark.parametrize(
    ("date", "overrides"),
    [(LAST_DAY, []), (days_ago(3), []), (days_ago(1), ["tune.reuse_days=0"]), (days_ago(1), ["train.batch_size=8"])],
    ids=["too old", "dated after the run", "switched off", "other settings"],
)
def test_a_search_that_does_not_apply_is_not_reused(searched, project, date, overrides):
    assert draft_plan(load_config(project, overrides), date).search is None


def test_editing_the_module_reruns_what_depends_on_it_and_leaves_the_partitions_cached(searched, project):
    module = project.parent / "model.py"
    original = module.read_text()
    module.write_text(original.replace("[2, 3, 4]", "[5]"))
    try:
        run = run_to(project, "train", date=FIRST_NIGHT)
        module.write_text(original + "\ndef preprocessing_fn(inputs):\n    return {'size': inputs['size']}\n")
        with_preprocessing = cached_stages(draft_plan(load_config(project), FIRST_NIGHT))
    finally:
        module.write_text(original)
    cached = {name: run.stage(name).cached for name in ("validate", "transform", "tune", "train")}
    assert cached == {"validate": True, "transform": True, "tune": False, "train": False}
    assert run.output("validate", Validated) == searched[0].output("validate", Validated)
    assert run.output("train", Trained).value.design.hyperparameters == {"width": 5}
    assert list(with_preprocessing.done) == ["validate"]


def test_retention_keeps_the_search_that_a_waiting_plan_names(searched, project):
    config = load_config(project)
    waiting = plan(config, days_ago(1))
    workspace, later = waiting.workspace, dt.datetime.now(dt.UTC) + dt.timedelta(days=365)
    (stored,) = (each for each in stored_runs(workspace) if each.path == workspace.home.relative(waiting.folder))
    name, outputs = OutputName("tune", waiting.plan.search), stored_outputs(workspace)

    assert name in what_to_keep(State(), [replace(stored, created=later)], outputs, config.retention, later).outputs
    assert name not in what_to_keep(State(), [], outputs, config.retention, later).outputs
