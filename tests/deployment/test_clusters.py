"""Whole runs on real clusters, whose Python workers share only an S3 bucket with the driver and with each other."""

import datetime as dt
import os
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

import mlcore
from mlcore.config import load_config
from mlcore.data.ingest.pieces import read_shards
from mlcore.data.ingest.stored import READING, Reading
from mlcore.errors import ConfigError, MlcoreError, UserCodeError
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.processes import Interpreter, Process
from mlcore.records.training import Transformed
from mlcore.records.validation import Validated
from mlcore.runs.run import Run
from mlcore.serving.batch import predict_file
from mlcore.storage import locate
from tests.deployment.clusters import MACHINES, Cluster, fetch_jars, running_cluster
from tests.hosts import private_network, until
from tests.seaweed import running_seaweed

pytestmark = pytest.mark.engine

DAYS = [dt.date(2024, 5, day) for day in range(1, 8)]
ROWS = 400
MODULE = """\
import os, pathlib, time
import pyarrow.csv
import tensorflow as tf
import tensorflow_transform as tft
from neighbour import SIGNALS

def read(path):
    pathlib.Path(SIGNALS, f"read-{os.getpid()}").touch()
    while pathlib.Path(SIGNALS, "hold").exists():
        time.sleep(0.1)
    if pathlib.Path(SIGNALS, "fail").exists():
        raise KeyError("no such sheet")
    return pyarrow.csv.read_csv(path)

def preprocessing_fn(inputs):
    pathlib.Path(SIGNALS, f"preprocess-{os.getpid()}").touch()
    shop = tft.compute_and_apply_vocabulary(inputs["shop"], num_oov_buckets=1, vocab_filename="shops")
    return {
        "amount": tft.scale_to_z_score(inputs["amount"]),
        "orders": inputs["orders_count_2d"],
        "shop": shop,
        # It needs a second pass, with a graph that holds the vocabulary.
        "rank": tft.scale_to_0_1(tf.cast(shop, tf.float32)),
    }
"""
SETTINGS = {
    "name": "shop",
    "task": "binary",
    "label": "returned",
    "features": {"amount": "number", "shop": "category"},
    "data": {"path": "s3://bucket/sales/{date}.csv", "window_days": 4, "reader": "module.py:read"},
    "split": {"eval_days": 1, "test_days": 1},
    "model": {"type": "network"},
    "train": {"epochs": 2},
}
WITH_HISTORY = {
    "module_file": "module.py",
    "events.orders": {"path": "s3://bucket/orders/{date}.csv", "time_column": "at"},
    "features.orders": {"type": "history", "events": "orders", "by": "customer", "take": ["count"], "over": ["2d"]},
}


@dataclass
class Site:
    cluster: Cluster
    driver: Interpreter
    """All of its threads are in the cluster's network, as those of the test's own process are not."""
    file: Path
    signals: Path

    def config(self, **overrides):
        """With a new store."""
        overrides = {"beam.args": self.cluster.args} | overrides
        return load_config(self.file, overrides, f"s3://bucket/{uuid.uuid4().hex}")

    def call(self, function, *arguments):
        self.driver.call(print, function, *arguments)
        return self.driver.result("The driver")

    def held_run(self):
        """A run whose readers wait until `hold` is removed."""
        (self.signals / "hold").touch()
        return plan(self.config(), DAYS[-1])

    def pids(self, work):
        return {int(each.name.removeprefix(f"{work}-")) for each in self.signals.glob(f"{work}-*")}

    @property
    def workers(self):
        return {self.cluster.processes[f"worker-{machine}"].pid for machine in MACHINES}


def write_days():
    random = np.random.default_rng(0)
    for day in DAYS:
        amount, customers = random.normal(size=ROWS).round(3), random.integers(60, size=(2, ROWS))
        sales = {"customer": customers[0], "amount": amount, "shop": [f"s{n}" for n in random.integers(90, size=ROWS)]}
        sales["returned"] = (amount + random.normal(size=ROWS) > 0).astype(int)
        orders = {"customer": customers[1], "at": f"{day} 12:00"}
        for name, columns in (("sales", sales), ("orders", orders)):
            locate(f"s3://bucket/{name}/{day}.csv").write_bytes(pd.DataFrame(columns).to_csv(index=False).encode())


@pytest.fixture(scope="module", params=["flink", "spark"])
def running_site(request, tmp_path_factory):
    fetch_jars(request.param)
    logs, bucket, private, signals = map(tmp_path_factory.mktemp, (request.param, "bucket", "driver", "signals"))
    (private / "module.py").write_text(MODULE)
    (private / "neighbour.py").write_text(f"SIGNALS = {str(signals)!r}")
    (private / "shop.yaml").write_text(yaml.safe_dump(SETTINGS))
    with private_network(), running_seaweed(bucket) as seaweed, pytest.MonkeyPatch.context() as patch:
        for name, value in (seaweed.variables | {"TMPDIR": str(private)}).items():
            patch.setenv(name, value)
        write_days()
        with running_cluster(request.param, logs, private) as cluster, closing(Interpreter({})) as driver:
            yield Site(cluster, driver, private / "shop.yaml", signals)


@pytest.fixture
def site(running_site):
    yield running_site
    for each in running_site.signals.iterdir():
        each.unlink()


def rows_of(run):
    shards = [shard for each in run.output("validate", Validated).value.partitions for shard in each.shards]
    return read_shards([run.workspace.home / shard.path for shard in shards])


def outcome_of(site, config):
    result = site.call(mlcore.run, config, DAYS[-1])
    rows, output = f"s3://bucket/sales/{DAYS[-1]}.csv", site.file.with_name("scores.parquet")
    site.call(partial(predict_file, day=DAYS[-1]), config, rows, output)
    run = Run.open(locate(result.report_path).parent.url)
    partitions = run.output("validate", Validated).value.partitions
    folders = [(run.workspace.home / each.shards[0].path).parent for each in partitions]
    exact = {
        "verdict": (result.status, result.rows),
        "rows": rows_of(run).to_pydict(),
        "statistics": [Reading.read(folder / READING).profile for folder in folders],
        "vocabulary": (run.output("transform", Transformed).files / "graph/transform_fn/assets/shops").read_bytes(),
    }
    return exact, result.metrics, pq.read_table(output)


def test_a_run_and_its_predictions_equal_those_of_one_process(site):
    exact, metrics, scores = outcome_of(site, site.config(**WITH_HISTORY))
    assert site.pids("read") >= site.workers
    assert site.pids("preprocess") & site.workers
    expected, expected_metrics, expected_scores = outcome_of(site, site.config(**WITH_HISTORY, **{"beam.args": []}))

    assert exact == expected
    assert exact["verdict"][0] == "live" and len(exact["rows"]["amount"]) == 4 * ROWS
    assert max(exact["rows"]["orders_count_2d"]) > 0 and len(exact["vocabulary"].split()) > 80
    assert metrics == pytest.approx(expected_metrics, abs=1e-4)
    assert scores["amount"] == expected_scores["amount"] and scores.num_rows == ROWS
    assert scores["probability"].to_numpy() == pytest.approx(expected_scores["probability"].to_numpy(), abs=1e-4)


def test_an_error_in_a_worker_names_the_users_file_and_line(site):
    (site.signals / "fail").touch()
    with pytest.raises(UserCodeError, match=r'(?s)"module.py", line 12.*no such sheet'):
        site.call(run_stage, plan(site.config(), DAYS[-1]), "validate")


@pytest.mark.parametrize("part", ["worker", "executor"])
def test_every_row_counts_once_after_a_kill_in_mid_job(site, part):
    run, cluster = site.held_run(), site.cluster
    site.driver.call(print, run_stage, run, "validate")
    until(lambda: site.pids("read"))
    machine = next(each for each in MACHINES if cluster.processes[f"worker-{each}"].pid in site.pids("read"))
    cluster.kill(f"{part}-{machine}")
    (site.signals / "hold").unlink()
    getattr(cluster, f"start_{part}")(machine)
    try:
        site.driver.result("The driver")
    except MlcoreError as error:
        print(error)
        assert error.retryable
        site.call(run_stage, run, "validate")

    sources = pd.concat(pd.read_csv(locate(f"s3://bucket/sales/{day}.csv").open()) for day in DAYS[-4:])
    assert sorted(rows_of(run)["amount"].to_pylist()) == pytest.approx(sorted(sources.amount))


def test_stopping_a_stages_process_cancels_its_job(site):
    """As a launcher does when Airflow's task is cleared or times out."""
    run = site.held_run()
    command = [sys.executable, "-m", "mlcore.pipeline.stages", "validate", "--plan", run.folder.url]
    with closing(Process(command, on_line=print)) as stage:
        until(lambda: site.pids("read"))
        assert site.cluster.running_jobs()
        stage.cancel()
    until(lambda: not site.cluster.running_jobs(), 90)


def test_ctrl_c_cancels_the_job(site):
    config = site.held_run().config
    command = [sys.executable, "-m", "mlcore", "validate", site.file, f"--date={DAYS[-1]}", f"--root={config.root}"]
    # A shell starts background jobs with SIGINT ignored.
    with subprocess.Popen(["env", "--default-signal", *command, f"--set=beam.args={config.beam.args}"]) as driver:
        until(lambda: site.pids("read") or driver.poll())
        assert site.cluster.running_jobs()
        driver.send_signal(signal.SIGINT)
    until(lambda: not site.cluster.running_jobs(), 90)


def test_workers_with_other_code_are_refused(site, tmp_path):
    shutil.copytree(Path(mlcore.__file__).parent, tmp_path / "mlcore")
    (tmp_path / "mlcore/newer.py").write_text("FEATURE = True")
    site.cluster.kill("worker-2"), site.cluster.kill("worker-3")
    for machine in MACHINES:
        site.cluster.start_worker(machine, PYTHONPATH=os.fspath(tmp_path))
    with pytest.raises(ConfigError, match=r"^A Beam worker has mlcore .* Install the same on both\.$"):
        site.call(run_stage, plan(site.config(), DAYS[-1]), "validate")
    assert not site.pids("read")
