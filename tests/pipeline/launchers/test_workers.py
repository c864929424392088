"""Real training on several workers, each test in a network of its own."""

import json
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import numpy as np
import pandas as pd
import pytest

from mlcore.errors import MlcoreError
from mlcore.learners.checkpoints import Checkpoints
from mlcore.pipeline import launchers
from mlcore.pipeline.stages.refit import refit_key
from mlcore.pipeline.stages.runner import run_stage
from mlcore.pipeline.stages.train import train_key
from mlcore.records.evaluation import Evaluation
from mlcore.records.training import Refitted, Trained
from tests.hosts import descendants, two_hosts, until

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("isolated")]

ENDLESS = {"train.epochs": 10**6, "train.checkpoint_steps": 100}
LIMIT_SECONDS = 30


@pytest.fixture
def transformed(planned, tmp_path):
    def prepare(root, overrides=None):
        run = planned({"root": str(tmp_path / root), **(overrides or {})}, run_id="night")
        run_stage(run, "transform")
        return run

    return prepare


def checkpoints(run):
    return Checkpoints(run.workspace.checkpoints(train_key(run)))


def assert_same_training(run, alone):
    run_stage(alone, "train")
    found, expected = (each.output("train", Trained).value.checkpoints for each in (run, alone))
    assert [each.step for each in found] == [each.step for each in expected]
    assert [each.loss for each in found] == pytest.approx([each.loss for each in expected], abs=1e-5)
    weights, expected_weights = checkpoints(run).load(found[-1]), checkpoints(alone).load(expected[-1])
    assert weights.keys() == expected_weights.keys()
    for name, values in expected_weights.items():
        np.testing.assert_allclose(weights[name], values, atol=1e-5, err_msg=name)


@contextmanager
def on_two_hosts(pipeline_file, run, stage="train", *options):
    """The stage's command on each, as a cluster launcher would start it."""
    with two_hosts() as hosts, ExitStack() as stack:
        cluster = {"chief": [f"{hosts[0].address}:2222"], "worker": [f"{hosts[1].address}:2222"]}
        train = [sys.executable, "-m", "mlcore", stage, pipeline_file, *options]
        workers = []
        for host, role in zip(hosts, cluster, strict=True):
            tf_config = json.dumps({"cluster": cluster, "task": {"type": role, "index": 0}})
            command = host.command("env", f"TF_CONFIG={tf_config}", *train, "--run-id=night", "--root", run.config.root)
            workers.append(stack.enter_context(subprocess.Popen(command)))
            stack.callback(workers[-1].kill)
        yield hosts, workers


def test_two_local_workers_open_no_port_and_resume_after_a_kill_to_the_weights_of_one(transformed):
    longer = {"train.epochs": 200, "train.checkpoint_steps": 100}
    run, before, ports, lines = transformed("two", {**longer, "train.workers": 2}), set(descendants()), [], []

    def kill_after_a_checkpoint(line):
        if line.startswith("train: step 100 "):
            for process in set(descendants()) - before:
                ports.extend(process.net_connections())
                process.kill()

    with pytest.raises(MlcoreError, match="SIGKILL") as failure:
        launchers.start(run, "train", on_line=kill_after_a_checkpoint).wait()
    assert failure.value.retryable
    assert ports == []
    launchers.start(run, "train", on_line=lines.append).wait()
    assert "train: 2 devices of this process train together" in lines
    assert any(line.startswith("train: resuming at step") for line in lines)
    assert_same_training(run, transformed("one", longer))


@pytest.mark.engine
def test_two_hosts_reach_the_weights_of_one(transformed, pipeline_file):
    run = transformed("two")
    with on_two_hosts(pipeline_file, run) as (_, workers):
        assert [worker.wait() for worker in workers] == [0, 0]
    assert_same_training(run, transformed("one"))


@pytest.mark.parametrize("fault", ["chief killed", "worker killed", "cable cut"])
@pytest.mark.engine
def test_a_host_that_loses_its_peer_ends_with_an_error(transformed, pipeline_file, fault):
    run = transformed("two", ENDLESS)
    with on_two_hosts(pipeline_file, run) as (hosts, workers):
        until(lambda: checkpoints(run).listed() or any(worker.poll() is not None for worker in workers))
        assert checkpoints(run).listed()
        if fault == "cable cut":
            hosts[0].ip("link", "set", "cable", "down")
        else:
            workers.pop(0 if fault == "chief killed" else 1).send_signal(signal.SIGKILL)
        until(lambda: all(worker.poll() is not None for worker in workers), LIMIT_SECONDS)
        assert [worker.returncode for worker in workers] == [1] * len(workers)
    assert run.stage("train") is None
    assert run.failure().retryable
    assert "Another training worker has died" in run.failure().message


@pytest.mark.engine
def test_two_workers_train_the_blend_that_one_does(transformed):
    run = transformed("two", {"model.type": "auto", "train.workers": 2})
    run_stage(run, "train")
    alone = transformed("one", {"model.type": "auto"})
    run_stage(alone, "train")
    found, expected = (each.output("train", Trained).value.checkpoints[-1] for each in (run, alone))
    assert [each.scores for each in found.members[:2]] == [each.scores for each in expected.members[:2]]
    assert [each.weight for each in found.members] == pytest.approx([e.weight for e in expected.members], abs=0.01)
    assert found.scores["loss"] == pytest.approx(expected.scores["loss"], abs=1e-3)


@pytest.mark.engine
def test_two_hosts_refit_a_blend_and_its_student(transformed, pipeline_file):
    settings = {"model.type": "auto", "model.student": True, "train.refit": True, "data.eval_path": None}
    options = [f"--set={name}={json.dumps(value)}" for name, value in settings.items()]
    run = transformed("two", settings)
    run_stage(run, "evaluate")
    with on_two_hosts(pipeline_file, run, "refit", *options) as (_, workers):
        assert [worker.wait() for worker in workers] == [0, 0]
    refitted = run.workspace.outputs("refit", Refitted).find(refit_key(run))
    assert refitted.value.fault is None
    assert (refitted.files / "model/saved_model.pb").exists()


TREES = {"model.type": "trees", "train.early_stopping": True, "train.refit": True, "data.eval_path": None}
TREE_OPTIONS = [f"--set={name}={json.dumps(value)}" for name, value in TREES.items()]


def write_rows(folder, rows):
    random = np.random.default_rng(0)
    for split in ("train", "test"):
        x, kinds = random.normal(size=rows), random.integers(40, size=rows)
        labels = np.sin(3 * x) + x * np.cos(kinds) > random.logistic(size=rows) / 2
        pd.DataFrame({"x": x, "kind": kinds, "y": labels.astype(int)}).to_csv(folder / f"{split}.csv", index=False)


@pytest.mark.engine
def test_two_hosts_fit_and_refit_trees_on_half_the_rows_each(transformed, pipeline_file, capfd):
    write_rows(pipeline_file.parent, 20_000)
    run, alone = transformed("two", TREES), transformed("one", TREES)
    for stage in ("train", "refit"):
        with on_two_hosts(pipeline_file, run, stage, *TREE_OPTIONS) as (_, workers):
            assert [worker.wait() for worker in workers] == [0, 0]
        shares = re.findall(r"fitting trees on (\d+) of (\d+) rows", capfd.readouterr().err.replace(",", ""))
        assert [int(own) / int(rows) for own, rows in shares] == pytest.approx([0.5, 0.5], abs=0.001)
        run_stage(run, "evaluate")
    assert run.workspace.outputs("refit", Refitted).find(refit_key(run)).value.fault is None
    run_stage(alone, "evaluate")
    found, expected = (each.output("evaluate", Evaluation).value.metrics["auc"] for each in (run, alone))
    print(f"AUC {found:.4f} on two hosts, {expected:.4f} on one")
    assert found == pytest.approx(expected, abs=0.002) and found > 0.8


@pytest.mark.engine
def test_a_host_that_loses_its_peer_among_the_trees_ends_with_an_error(transformed, pipeline_file, capfd):
    write_rows(pipeline_file.parent, 20_000)
    run = transformed("two", TREES)
    with on_two_hosts(pipeline_file, run, "train", *TREE_OPTIONS) as (_, workers):
        until(lambda: "fitting trees" in capfd.readouterr().err or workers[0].poll())
        workers[1].kill()
        assert workers[0].wait(3 * LIMIT_SECONDS) == 1
    assert run.failure().retryable and "Another training worker has died" in run.failure().message
