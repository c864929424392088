import inspect
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

import mlcore
from mlcore.config import load_config
from mlcore.data import beam
from mlcore.data.ingest import parsing as ingest
from mlcore.data.readers import rows
from mlcore.errors import ConfigError, DataError, MlcoreError
from mlcore.serving.batch import predict_file
from mlcore.storage import locate
from mlcore.storage.credentials import credentials_from
from mlcore.storage.gcs_client import IMPERSONATE, KEY
from tests.gcs_emulator import Emulator
from tests.hosts import hiding, private_network, until

FLIGHTS = Path(__file__).resolve().parents[2] / "dags/data/flights"
DAYS = sorted(FLIGHTS.glob("*/*.csv"))[-3:]
JOB_PORT = 8099

MODULE = """
import os, pathlib
import pyarrow.csv
import tensorflow_transform as tft
from neighbour import WITNESSES

def witness(work):
    pathlib.Path(WITNESSES, f"{work}-{os.getpid()}").touch()

def read(path):
    witness("read")
    return pyarrow.csv.read_csv(path)

def preprocessing_fn(inputs):
    witness("preprocess")
    return {
        "delay": tft.scale_to_z_score(inputs["dep_delay"]),
        "carrier": tft.compute_and_apply_vocabulary(inputs["carrier"], num_oov_buckets=1),
    }
"""


def test_results_return_in_the_order_of_the_items_and_leave_nothing_behind(tmp_path):
    assert beam.run_each(abs, [-3, 1, -2], [], locate(tmp_path)) == [3, 1, 2]
    assert not list(tmp_path.iterdir())


def test_a_workers_error_keeps_its_type(tmp_path):
    def refuse(item):
        raise DataError(f"Bad {item}.")

    with pytest.raises(DataError, match=r"^Bad 1\.$"):
        beam.run_each(refuse, [1], [], locate(tmp_path))


def test_results_that_the_driver_cannot_see_fail_the_stage(tmp_path):
    def lose_the_others(_):
        locate(folder).delete()

    folder = str(tmp_path / "exchange")
    with pytest.raises(MlcoreError, match="Check that Beam's workers share that folder"):
        beam.run_each(lose_the_others, [1, 2], [], locate(folder))


def test_work_from_another_version_is_refused(tmp_path, monkeypatch):
    with beam.job([], locate(tmp_path)) as job:
        job.calls(abs, [1])
        monkeypatch.setattr(beam, "_build", lambda: "mlcore 9")
        with pytest.raises(ConfigError, match=r"worker has mlcore 9, and the driver mlcore \d"):
            beam.Call((job.work / "calls").url, 0)()


def test_a_runners_text_is_cut_down_to_the_workers_traceback():
    trace = (
        'Error received from SDK harness: Traceback\n  File "reader.py", line 3\nKeyError: 7\n\n\tat a.B(B.java:1)\n'
    )
    error = beam._job_error(trace)
    assert error.retryable and '"reader.py", line 3\nKeyError: 7\nBeam' in str(error)
    error = beam._job_error(trace.replace("KeyError: 7", "mlcore.errors.DataError: Bad. [while running 'Map']"))
    assert (type(error), str(error)) == (DataError, "Bad.")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--direct_num_workers=many"], "cannot read"),
        (["--runner=Nonesuch"], "Nonesuch"),
    ],
)
def test_unusable_options_are_a_wrong_setting(args, words, tmp_path):
    with pytest.raises(ConfigError, match=words), beam.job(args, locate(tmp_path)):
        pass


def test_beam_gets_the_connections_identity(tmp_path, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "the-workers-own.json")
    connection = {KEY: '{"type": "service_account"}', IMPERSONATE: "a@example.invalid, b@example.invalid"}
    with credentials_from(connection), beam.job(["--direct_num_workers=1"], locate(tmp_path)) as built:
        key = Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"])
        assert (key.read_text(), key.stat().st_mode & 0o077) == (connection[KEY], 0)
    assert built.root.options.get_all_options()["impersonate_service_account"] == "a@example.invalid,b@example.invalid"
    assert (key.exists(), os.environ["GOOGLE_APPLICATION_CREDENTIALS"]) == (False, "the-workers-own.json")


def test_a_dataflow_jobs_id_and_link_are_logged_and_its_request_is_not(caplog):
    from apache_beam.runners.dataflow.internal import apiclient

    messages = ["Create job: %s", "Submitted job: %s", "To access the Dataflow monitoring console"]
    for message in messages:
        assert message in inspect.getsource(apiclient)
        apiclient._LOGGER.info(message)
    assert caplog.messages[-2:] == messages[1:]
    assert messages[0] not in caplog.messages


@contextmanager
def worker_processes(_):
    yield {"beam.args": ["--direct_running_mode=multi_processing", "--direct_num_workers=2"]}


@contextmanager
def job_service(driver):
    """Beam's local job service, whose workers see nothing of the driver's folder."""
    shared = driver.parent / "shared"
    shared.mkdir()
    service = [sys.executable, "-m", "apache_beam.runners.portability.local_job_service_main", f"--port={JOB_PORT}"]
    with subprocess.Popen([*hiding([driver], cwd=shared), *service]) as process, socket.socket() as probe:
        try:
            until(lambda: probe.connect_ex(("127.0.0.1", JOB_PORT)) == 0)
            args = [
                "--runner=PortableRunner",
                f"--job_endpoint=127.0.0.1:{JOB_PORT}",
                "--environment_type=beam:env:harness_subprocess_python:v1",
                f"--environment_config={sys.executable} -m apache_beam.runners.worker.sdk_worker_main",
                "--sdk_location=container",
            ]
            yield {"beam.args": args, "data.reader": "module.py:read"}
        finally:
            process.kill()


def write_project(driver, witnesses):
    for file in DAYS:
        locate(f"gs://bucket/days/{file.parent.name}.csv").write_bytes(file.read_bytes())
    (driver / "module.py").write_text(MODULE)
    (driver / "neighbour.py").write_text(f"WITNESSES = {str(witnesses)!r}")
    settings = {
        "name": "flights",
        "task": "binary",
        "label": "late",
        "features": {"dep_delay": "number", "carrier": "category"},
        "data": {"path": "gs://bucket/days/{date}.csv", "window_days": 3},
        "split": {"eval_days": 1, "test_days": 1},
        "train": {"epochs": 2},
        "module_file": "module.py",
    }
    (driver / "flights.yaml").write_text(yaml.safe_dump(settings))
    return driver / "flights.yaml"


def retrain_and_predict(config, output):
    result = mlcore.run(config, DAYS[-1].parent.name, skip_gate=True)
    predict_file(config, "gs://bucket/days/*.csv", output)
    return result, pq.read_table(output)


@pytest.mark.engine
@pytest.mark.parametrize(
    ("runner", "user_code"),
    [(worker_processes, {"preprocess"}), (job_service, {"preprocess", "read"})],
)
def test_other_processes_validate_transform_and_predict_as_this_one_does(tmp_path, monkeypatch, runner, user_code):
    driver, witnesses = tmp_path / "driver", tmp_path / "witnesses"
    driver.mkdir()
    witnesses.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(driver))
    # So that each day's file counts as a big one, and is split.
    for module, limit in ((rows, "PIECE_BYTES"), (rows, "BLOCK_BYTES"), (ingest, "TASK_BYTES")):
        monkeypatch.setattr(module, limit, DAYS[0].stat().st_size // 3)
    # Beam's services listen on every interface, with no login.
    with private_network(), Emulator("bucket") as emulator:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator.url)
        file = write_project(driver, witnesses)
        with runner(driver) as overrides:
            found, predicted = retrain_and_predict(
                load_config(file, overrides, "gs://bucket/far"), driver / "far.parquet"
            )
        here = load_config(file, {**overrides, "beam.args": []}, "gs://bucket/here")
        expected, expected_predictions = retrain_and_predict(here, driver / "here.parquet")

    elsewhere = {each.name.split("-")[0] for each in witnesses.iterdir() if not each.name.endswith(f"-{os.getpid()}")}
    assert elsewhere == user_code
    assert found.rows == expected.rows
    assert predicted.num_rows == sum(len(file.read_text().splitlines()) - 1 for file in DAYS)
    assert predicted["carrier"] == expected_predictions["carrier"]
    assert predicted["probability"].to_numpy() == pytest.approx(
        expected_predictions["probability"].to_numpy(), abs=1e-4
    )
