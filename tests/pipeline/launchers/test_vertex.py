import json
import subprocess
import sys

import pytest
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import RefreshError
from google.cloud.aiplatform.utils.console_utils import custom_job_console_uri

from mlcore.config import load_config
from mlcore.errors import ConfigError, MlcoreError
from mlcore.pipeline import launchers
from mlcore.pipeline.launchers import vertex as launcher
from mlcore.pipeline.stages.runner import run_stage
from mlcore.records.run import Failure
from mlcore.vertex_client import EMULATOR_VARIABLE
from tests.hosts import until
from tests.vertex_emulator import VertexEmulator

PLACE = {"launcher": "vertex", "project": "acme", "region": "europe-west4", "image": "example.com/mlcore:1"}


@pytest.fixture
def vertex(emulator, monkeypatch):
    monkeypatch.setattr(launchers, "_FIRST_POLL_SECONDS", 0.01)
    with VertexEmulator() as running:
        monkeypatch.setenv(EMULATOR_VARIABLE, running.url)
        yield running


@pytest.fixture
def on_vertex(planned, interpreter, vertex):
    def plan(script, **settings):
        place = {**PLACE, "python": interpreter(script)}
        return planned({"root": "gs://bucket/root", "stages": {"default": place, "train": settings}})

    return plan


@pytest.fixture
def held(on_vertex, tmp_path):
    """A run whose stages go on until the file `end` exists."""
    return on_vertex(f"until [ -e {tmp_path}/end ]; do sleep 0.05; done")


def start(run, stage="train", **options):
    return launchers.start(run, stage, **{"on_line": print, **options})


def test_the_request_holds_every_setting_and_each_replica_learns_its_role(on_vertex, vertex, tmp_path):
    settings = {
        "machine_type": "g2-standard-24",
        "accelerator": "NVIDIA_L4",
        "accelerator_count": 2,
        "replicas": 3,
        "disk_gb": 200,
        "timeout_hours": 240,
        "service_account": "trainer@example.com",
        "network": "projects/1/global/networks/main",
    }
    roles = tmp_path / "roles"
    run = on_vertex(f'echo "$TF_CONFIG" >>{roles}; until [ $(wc -l <{roles}) = 3 ]; do sleep 0.05; done', **settings)
    links = []
    start(run, on_link=links.append, env={"KEY": "secret"}).wait()

    [job] = vertex.jobs
    spec = job.spec.job_spec
    assert job.spec.name == "projects/acme/locations/europe-west4/customJobs/1"
    assert (spec.service_account, spec.network) == (settings["service_account"], settings["network"])
    assert spec.scheduling.timeout.days == 10
    assert [pool.replica_count for pool in spec.worker_pool_specs] == [1, 2]
    for pool in spec.worker_pool_specs:
        machine = pool.machine_spec
        assert (machine.machine_type, machine.accelerator_type.name) == ("g2-standard-24", "NVIDIA_L4")
        assert (machine.accelerator_count, pool.disk_spec.boot_disk_size_gb) == (2, 200)
        assert pool.container_spec.image_uri == PLACE["image"]
        assert pool.container_spec.args == ["-m", "mlcore.pipeline.stages", "train", "--plan", run.folder.url]
    assert "secret" not in str(job.spec)
    tasks = sorted(tuple(json.loads(line)["task"].values()) for line in roles.read_text().splitlines())
    assert tasks == [("chief", 0), ("worker", 0), ("worker", 1)]
    assert links == [custom_job_console_uri(job.spec.name)]


@pytest.mark.parametrize(("stage", "replicas"), [("train", [1, 3]), ("export", [1])])
def test_only_training_has_replicas_and_they_default_to_its_workers(planned, emulator, stage, replicas):
    run = planned({"root": "gs://bucket/root", "stages.default": PLACE, "train.workers": 4})
    pools = launcher.custom_job(run, stage, "token")["job_spec"]["worker_pool_specs"]
    assert [pool["replica_count"] for pool in pools] == replicas


def test_a_single_replica_has_no_tf_config(on_vertex):
    start(on_vertex('[ -z "$TF_CONFIG" ]')).wait()


def test_a_chief_called_master_is_understood():
    cluster = {"cluster": {"master": ["a:1"], "worker": ["master:1"]}, "task": {"type": "master", "index": 0}}
    script = "import os, mlcore.environment as e; e.set_up_process(); print(os.environ['TF_CONFIG'])"
    seen = subprocess.check_output([sys.executable, "-c", script], env={"TF_CONFIG": json.dumps(cluster)})
    assert json.loads(seen) == {
        "cluster": {"chief": ["a:1"], "worker": ["master:1"]},
        "task": {"type": "chief", "index": 0},
    }


def test_a_failed_job_raises_the_stages_own_error(on_vertex):
    run = on_vertex("exit 2")
    job = start(run)
    stored = Failure(stage="train", error="ConfigError", message="Wrong.", retryable=False, exit_status=2)
    stored.write(run.folder / "failure.json")
    with pytest.raises(ConfigError, match=r"^Wrong\.$"):
        job.wait()


def test_a_job_that_dies_gives_vertex_ais_reason_and_a_retry_starts_another(on_vertex, vertex):
    run = on_vertex("exit 7")
    for _ in range(2):
        with pytest.raises(MlcoreError, match=r"ended as failed.*status of 7.*https://console") as failure:
            start(run).wait()
        assert failure.value.retryable
    assert len(vertex.jobs) == 2


def test_cancelling_stops_the_job_and_a_retry_starts_another(held, vertex):
    job = start(held)
    job.cancel()
    with pytest.raises(MlcoreError, match="cancelled"):
        job.wait()
    assert vertex.jobs[0].replicas[0].poll() is not None
    start(held)
    assert len(vertex.jobs) == 2


def test_a_timeout_while_waiting_cancels_the_job(held, vertex):
    def time_out(line):
        if "running" in line:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        start(held, on_line=time_out).wait()
    assert vertex.jobs[0].spec.state.name == "JOB_STATE_CANCELLED"


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_retry_follows_the_job_of_a_try_that_died(held, vertex, tmp_path, ends_meanwhile):
    start(held)
    if ends_meanwhile:
        (tmp_path / "end").touch()
        until(lambda: vertex.jobs[0].replicas[0].poll() is not None)
    retry = start(held)
    (tmp_path / "end").touch()
    retry.wait()
    assert len(vertex.jobs) == 1


def test_a_job_whose_creation_was_never_confirmed_is_not_paid_for_twice(held, vertex, tmp_path):
    vertex.faults.append("drop")
    with pytest.raises(MlcoreError, match="Cannot create the job") as failure:
        start(held)
    assert failure.value.retryable
    (tmp_path / "end").touch()
    start(held).wait()
    assert len(vertex.jobs) == 1


def test_a_stage_that_is_cleared_after_it_succeeded_runs_again(on_vertex, vertex):
    run = on_vertex("exit 0")
    start(run).wait()
    start(run).wait()
    assert len(vertex.jobs) == 2


def test_a_short_outage_of_the_api_is_ridden_out(on_vertex, vertex):
    job = start(on_vertex("exit 0"))
    vertex.faults += [503, "drop", 429]
    job.wait()
    assert not vertex.faults


def test_a_long_outage_leaves_the_job_running_for_the_retry(held, vertex, tmp_path, monkeypatch):
    monkeypatch.setattr(launcher, "_READ_RETRY_SECONDS", 0.01)
    job = start(held)
    vertex.faults += [503] * 100
    with pytest.raises(MlcoreError, match="Cannot read") as failure:
        job.wait()
    assert failure.value.retryable
    vertex.faults.clear()
    job.cancel()
    (tmp_path / "end").touch()
    start(held).wait()
    assert [each.spec.state.name for each in vertex.jobs] == ["JOB_STATE_SUCCEEDED"]


def test_an_outage_of_the_token_service_is_ridden_out(on_vertex, monkeypatch):
    job, outages = start(on_vertex("exit 0")), [RefreshError("temporarily_unavailable", retryable=True)]

    def before_request(credentials, request, method, url, headers):
        if outages and "customJobs" in url:
            raise outages.pop()

    monkeypatch.setattr(AnonymousCredentials, "before_request", before_request)
    job.wait()
    assert not outages


def test_a_refusal_is_not_retried(held, vertex):
    vertex.faults.append(403)
    with pytest.raises(ConfigError, match="Vertex AI User"):
        start(held)


def test_an_unknown_accelerator_names_the_nearest(on_vertex, vertex):
    with pytest.raises(ConfigError, match="Did you mean NVIDIA_TESLA_T4"):
        start(on_vertex("exit 0", accelerator="nvidia-tesla-t4"))
    assert not vertex.jobs


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"stages.train.image": None}, r"stages\.train: .*needs image"),
        ({"stages.train.region": "example.com/"}, r"stages\.train\.region"),
        ({"stages.train.accelerator_count": 2}, "needs accelerator"),
        ({"root": "store"}, "set root to a gs:// address"),
    ],
)
def test_incomplete_settings_are_refused_when_the_file_is_loaded(pipeline_file, changes, words):
    with pytest.raises(ConfigError, match=words):
        load_config(pipeline_file, {"root": "gs://bucket", "stages.train": dict(PLACE), **changes})


@pytest.mark.engine
@pytest.mark.usefixtures("isolated")
def test_a_pipeline_goes_live_with_validation_and_two_replicas_of_training_on_vertex_ai(planned, vertex):
    place = {**PLACE, "python": sys.executable, "replicas": 2}
    run = planned({"root": "gs://bucket/root", "stages": {"validate": place, "train": place}}, skip_gate=True)
    run_stage(run, "publish")
    assert run.result().status == "live"
    assert [len(job.replicas) for job in vertex.jobs] == [1, 2]
