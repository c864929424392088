"""score, score --watch, describe, transform --output and check, on one small trained project."""

import json
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from mlcore.cli.app import app
from mlcore.config import load_config
from mlcore.errors import ConfigError, DataError, MissingDataError, MlcoreError, UserCodeError
from mlcore.pipeline.commands import continuous_eval as watching
from mlcore.pipeline.stages.runner import run_stage
from mlcore.records.training import Trained
from mlcore.serving.predictor import load_model
from mlcore.storage import locate
from tests.pipelines import LAST_DAY, SMALL_NETWORK, days_ago, network_project, run_to, sales

pytestmark = pytest.mark.usefixtures("models_loaded_once")

FAILING_MODULE = """
import keras

def fail(epoch, logs):
    if epoch == 1:
        raise RuntimeError("the second checkpoint is never written")

def callbacks():
    return [keras.callbacks.LambdaCallback(on_epoch_end=fail)]
"""


@pytest.fixture(scope="module")
def project(cached_project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scoring")
    flipped = sales(LAST_DAY)
    flipped.assign(sold=1 - flipped.sold).to_csv(folder / "flipped.csv", index=False)
    data = {"path": "data/{date}/*.csv", "window_days": 5, "eval_sets": {"flipped": "flipped.csv"}}
    return cached_project(
        folder, model=SMALL_NETWORK, data=data, train={"max_steps": 8, "checkpoint_steps": 4, "learning_rate": 0.1}
    )


@pytest.fixture(scope="module")
def run(project):
    return run_to(project, "publish")


@pytest.fixture
def mlcore(project, run):
    def invoke(command, *arguments, as_json=True):
        words = [command, str(project), *map(str, arguments), *["--json"] * as_json]
        printed = CliRunner().invoke(app, words, catch_exceptions=False).stdout
        return json.loads(printed) if as_json else printed

    return invoke


def test_a_version_is_scored_on_its_splits_and_on_named_sets(mlcore, run):
    scores = mlcore("score")
    assert (scores["version"], list(scores["sets"])) == (run.result().version, ["eval", "test", "flipped"])
    assert scores["sets"]["test"] == {"examples": 200, "metrics": pytest.approx(run.result().metrics)}
    assert scores["sets"]["flipped"]["metrics"]["auc"] == pytest.approx(1 - run.result().metrics["auc"])


def test_a_version_is_scored_on_another_date_with_rows_that_it_has_seen_only_on_request(mlcore, caplog):
    scores = mlcore("score", "--date", days_ago(2), "--on", "test")
    assert (scores["date"], list(scores["sets"])) == (str(days_ago(2)), ["test"])
    assert "may have trained on 200" in caplog.text
    with pytest.raises(ConfigError, match="would score too well"):
        mlcore("score", "--date", days_ago(2))


def test_a_checkpoint_of_the_newest_training_scores_as_it_did_in_training(mlcore, project, run):
    run_to(project, "validate")
    first = run.output("train", Trained).value.checkpoints[0]
    metrics = mlcore("score", "--checkpoint", first.step, "--on", "eval")["sets"]["eval"]["metrics"]
    assert metrics["log_loss"] == pytest.approx(first.scores["log_loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (["--on", "fliped"], ConfigError, "Did you mean 'flipped'"),
        (["--checkpoint", 5], ConfigError, "Choose from: 4, 8"),
        (["--watch", "--version", 1], ConfigError, "only one of"),
        (["--set", "data.eval_sets.gone=gone.csv"], MissingDataError, r"data\.eval_sets\.gone"),
        (["--set", "data.eval_sets.test=flipped.csv"], ConfigError, "name of a split"),
        (["--watch", "--run-id", "never", "--timeout", 0], MlcoreError, "No such run"),
    ],
)
def test_a_wrong_request_to_score_is_explained(mlcore, arguments, error, message):
    with pytest.raises(error, match=message):
        mlcore("score", *arguments)


def test_watch_follows_a_training_in_progress_and_keeps_best_and_latest(project, run, tmp_path, monkeypatch):
    from mlcore.learners.checkpoints import Checkpoints

    planned = run_to(project, "transform", "train.seed=1", "select.metric=log_loss")
    commit, scored = Checkpoints.commit, threading.Semaphore(0)

    def commit_and_wait(*arguments, **fields):
        checkpoint = commit(*arguments, **fields)
        assert scored.acquire(timeout=600)
        return checkpoint

    monkeypatch.setattr(Checkpoints, "commit", commit_and_wait)
    training = threading.Thread(target=run_stage, args=(planned, "train"), daemon=True)
    training.start()
    seen = []
    for watched in watching.watch(load_config(project), names=["flipped", "eval"], output=locate(tmp_path)):
        assert planned.stage("train") is None
        seen.append(watched)
        scored.release()
    training.join()

    assert [each.step for each in seen] == [4, 8]
    losses = [each.sets["eval"].metrics["log_loss"] for each in seen]
    assert losses[1] < losses[0], "the second is better on eval, but the first set decides"
    kept = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*"))
    assert kept == ["best/4", "latest/8"]
    assert load_model(locate(seen[-1].best_path)).spec.label.classes == ["0", "1"]


def test_watch_ends_with_the_error_of_a_training_that_fails(project, run):
    (project.parent / "failing.py").write_text(FAILING_MODULE)
    with pytest.raises(UserCodeError):
        run_to(project, "train", "module_file=failing.py", run_id="fails")
    watch = watching.watch(load_config(project), run_id="fails")
    assert next(watch).step == 4
    with pytest.raises(UserCodeError, match="never written"):
        next(watch)


def test_watch_refuses_to_pick_a_best_with_nothing_to_score(tmp_path):
    project = network_project(tmp_path, split={"eval_days": 0})
    run_to(project, "transform")
    with pytest.raises(ConfigError, match="nothing to score"):
        next(watching.watch(load_config(project), patience=0))


def test_describe_shows_the_specifications_and_the_settings_in_effect(mlcore):
    parts = mlcore("describe", "--date", LAST_DAY)
    assert [(each["name"], each["role"]) for each in parts["raw"]][:2] == [("sold", "label"), ("size", "feature")]
    assert {each["kind"] for each in parts["transformed"] if "colour" in each["from"]} == {"id"}
    assert sum(each["parameters"] for each in parts["model"]) > 8
    assert (parts["training"]["batch_size"], parts["training"]["steps"]) == (32, 8)
    assert parts["settings"]["data"]["window_days"] == 5
    assert "# transformed\nname " in mlcore("describe", "--date", LAST_DAY, as_json=False)


@pytest.mark.parametrize(("kind", "read"), [("parquet", pd.read_parquet), ("csv", pd.read_csv)])
def test_transform_writes_each_split_in_the_order_of_its_source(mlcore, tmp_path, kind, read):
    rows = mlcore("transform", "--date", LAST_DAY, "--output", tmp_path, "--format", kind)["rows"]
    written = {split: read(tmp_path / f"{split}.{kind}") for split in ("train", "eval", "test")}
    assert {split: len(frame) for split, frame in written.items()} == {split: rows[split] for split in written}
    trained_on, source = pd.concat(sales(days_ago(count)) for count in (4, 3, 2))["size"], sales(LAST_DAY)
    expected = (source["size"] - trained_on.mean()) / trained_on.std(ddof=0)
    np.testing.assert_allclose(written["test"]["numbers.size"], expected, atol=1e-3)
    assert written["test"].sold.astype(int).tolist() == source.sold.tolist()


def test_check_says_what_is_cached_and_stores_no_run(mlcore, run):
    runs = run.workspace.runs.children()
    unchanged = mlcore("check", "--date", LAST_DAY)
    changed = mlcore("check", "--date", LAST_DAY, "--set", "train.seed=7")
    assert [name for name, state in unchanged["stages"].items() if state != "cached"] == ["publish"]
    assert [name for name, state in changed["stages"].items() if state == "cached"] == ["validate", "transform"]
    assert unchanged["splits"]["train"] == f"{days_ago(4)} to {days_ago(2)}"
    assert run.workspace.runs.children() == runs


@pytest.mark.parametrize(
    ("override", "error", "message"),
    [
        ("features.price=number", DataError, "price"),
        ("split.test_days=5", DataError, "only 5 days"),
        ("train.eval_steps=3", ConfigError, "only to a module_file with a run_fn"),
        ("root=pipeline.yaml/store", MlcoreError, "Cannot write"),
    ],
)
def test_check_finds_what_would_stop_a_run(mlcore, override, error, message):
    with pytest.raises(error, match=message):
        mlcore("check", "--date", LAST_DAY, "--set", override)


def test_check_loads_no_tensorflow(project, tmp_path):
    arguments = ["check", str(project), "--date", str(LAST_DAY), "--root", str(tmp_path)]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mlcore", *arguments], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.count("would run")) == (0, 7)
    assert "tensorflow" not in done.stderr and "apache_beam" not in done.stderr
