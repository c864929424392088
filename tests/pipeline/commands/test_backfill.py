"""A backfill with several jobs has the results of one with a single job."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from mlcore.config import load_config
from mlcore.pipeline.commands.backfill import run_days, workers_for
from mlcore.records.run import Failure
from mlcore.registry.log import Registry
from mlcore.storage.workspace import Workspace
from tests.hosts import descendants
from tests.pipelines import days_ago, sales, write_day, write_project

DAYS = [days_ago(age) for age in (3, 2, 1, 0)]
SETTINGS = {"model": {"type": "network", "hidden_units": [8]}, "train": {"epochs": 2, "learning_rate": 0.05}}


class FarAhead:
    """Workers in this process that always end the call for the latest day first."""

    count = 3

    def __init__(self):
        self.running = {}

    def start(self, key, label, function, *arguments):
        self.running[key] = function, arguments

    def next_answer(self):
        function, arguments = self.running.pop(key := max(self.running, key=lambda key: key[1]))
        return key, function(*arguments)

    def stop_running(self):
        self.running.clear()


def project(folder, **settings):
    """Its second day is unreadable."""
    file = write_project(folder, days=8, **SETTINGS | settings)
    write_day(folder, DAYS[1], sales(DAYS[1]).assign(size="large"))
    return file


def recorded(config):
    workspace = Workspace.of(config)
    assert not [name for name in workspace.runs.children() if not name.startswith("local-")]
    state = Registry(workspace).state()
    fields = {"number", "identity", "passed", "metrics", "baseline", "base_model", "outputs"}
    found = [version.model_dump(include=fields) for version in state.versions.values()]
    for version in found:
        del version["outputs"]["select"]  # Its key names a checkpoint's file.
    return found, [entry.live for entry in state.history]


def test_warm_starts_continue_the_day_before_however_far_ahead_the_workers_are(tmp_path):
    file = project(tmp_path, train=SETTINGS["train"] | {"warm_start": True})
    single, several = (load_config(file, root=tmp_path / name) for name in ("single", "several"))
    list(run_days(single, DAYS[:3], True))
    # Outputs are named by what they were made from, so a night that starts from another model would find none.
    shutil.copytree(tmp_path / "single/shop/outputs", tmp_path / "several/shop/outputs")
    nights = list(run_days(several, DAYS[:3], True, FarAhead()))
    assert [isinstance(night.outcome, Failure) for night in nights] == [False, True, False]
    assert nights[2].outcome.base_model == nights[0].outcome.version
    assert recorded(several) == recorded(single)


def test_a_worker_that_dies_fails_its_own_call_only():
    before = set(descendants())
    with workers_for(2, {"GIVEN": "yes"}) as workers:
        workers.start("dies", "", signal.raise_signal, signal.SIGKILL)
        assert "killed by SIGKILL" in workers.next_answer()[1].message
        workers.start("lives", "", os.getenv, "GIVEN")
        assert workers.next_answer() == ("lives", "yes")
        workers.start("is stopped", "", time.sleep, 600)
    assert set(descendants()) <= before


def as_in_a_terminal():
    """A shell starts its background jobs with Ctrl-C ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.engine
def test_two_jobs_can_be_interrupted_and_then_record_what_one_does(tmp_path):
    file = project(tmp_path)
    command = [sys.executable, "-m", "mlcore", "backfill", file, f"--from={DAYS[0]}", f"--to={DAYS[-1]}"]
    command += ["--promote", "--jobs=2", "--json"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, process_group=0, preexec_fn=as_in_a_terminal
    ) as first:
        next(line for line in first.stderr if line.startswith(f"[{DAYS[0]}] validate: reading"))
        workers = [each for each in psutil.Process(first.pid).children() if "mlcore.processes" in each.cmdline()]
        os.killpg(first.pid, signal.SIGINT)
        assert "Traceback" not in first.stderr.read()
    assert first.returncode == 130 and workers and not any(each.is_running() for each in workers)

    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    assert [day["status"] == "failed" for day in json.loads(done.stdout)] == [False, True, False, False]
    assert done.stderr.count("train: done") == 3
    single = load_config(file, root=tmp_path / "single")
    list(run_days(single, DAYS, promote=True))
    assert recorded(load_config(file)) == recorded(single)
