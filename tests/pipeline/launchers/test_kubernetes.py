"""Against a real API server and Job controller, with only the rights in docker/kubernetes-role.yaml."""

import json
import sqlite3
import sys
from contextlib import closing, nullcontext
from pathlib import Path

import pytest
import urllib3
import yaml

from mlcore.config import load_config
from mlcore.errors import ConfigError, DataError, MlcoreError
from mlcore.pipeline import launchers
from mlcore.pipeline.launchers import kubernetes
from mlcore.pipeline.launchers.kubernetes_api import Namespace
from mlcore.pipeline.launchers.kubernetes_job import job_manifest
from mlcore.records.run import Failure
from mlcore.storage import bucket, gcs_client
from tests.cluster import MISSING_IMAGE, running_cluster
from tests.hosts import private_network, until

ROLE = yaml.safe_load((Path(__file__).parents[3] / "docker/kubernetes-role.yaml").read_text())
PLACE = {"launcher": "kubernetes", "image": "example.com/mlcore:1"}
PROXY = {"name": "proxy", "image": "example.com/sql-proxy"}
PAUSING = """
import os, time, keras

class Pause(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        while epoch and not os.path.exists({go_on!r}):
            time.sleep(0.1)

def callbacks():
    return [Pause()]
"""
engine = pytest.mark.engine


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    # TensorFlow's workers listen on every interface.
    with private_network(), running_cluster(tmp_path_factory.mktemp("cluster")) as running:
        running.create("roles", "launcher", rules=ROLE["rules"])
        role, user = {"kind": "Role", "name": "launcher"}, {"kind": "User", "name": "airflow"}
        running.create("rolebindings", "launcher", roleRef=role, subjects=[user])
        yield running


@pytest.fixture
def cluster(control_plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", control_plane.kubeconfig)
    monkeypatch.setattr(launchers, "_LONGEST_POLL_SECONDS", 1)
    yield control_plane
    control_plane.api.delete(control_plane.path("jobs"), params={"propagationPolicy": "Background"})
    until(lambda: not control_plane.all("jobs") and not control_plane.all("pods"))


@pytest.fixture
def on_cluster(planned, interpreter, cluster):
    return lambda script, **more: planned({"stages.train": {**PLACE, "python": interpreter(script), **more}})


@pytest.fixture
def held(on_cluster, tmp_path):
    """A run whose training goes on until the file `end` exists."""
    return on_cluster(f"echo started; until [ -e {tmp_path}/end ]; do sleep 0.1; done; echo ended")


def start(run, stage="train", **options):
    return launchers.start(run, stage, **{"on_line": print, **options})


def running_process(cluster):
    containers = cluster.kubelet.containers
    return until(lambda: [each.process for each in list(containers.values()) if each.process.poll() is None])[0]


@engine
def test_the_job_holds_every_setting_and_each_worker_learns_its_place(on_cluster, cluster, tmp_path):
    cluster.create("serviceaccounts", "trainer")
    cluster.create("secrets", "team", stringData={"TEAM_TOKEN": "from-the-team"})
    template = {
        "metadata": {"labels": {"team": "ml"}},
        "spec": {
            "nodeSelector": {"pool": "gpu"},
            "containers": [{"env": [{"name": "MODE", "value": "fast"}], "resources": {"limits": {"cpu": 8}}}],
        },
    }
    settings = {"resources": {"memory": "16Gi"}, "gpus": 2, "replicas": 3, "timeout_hours": 2, "secrets": "team"}
    seen = tmp_path / "seen"
    script = f'echo "$TF_CONFIG" >>{seen}; echo $MODE $TEAM_TOKEN; until [ $(wc -l <{seen}) = 3 ]; do sleep 0.1; done'
    lines = []
    start(on_cluster(script, **settings, service_account="trainer", pod_template=template), on_line=lines.append).wait()

    [job] = cluster.all("jobs")
    pod = job["spec"]["template"]
    assert (job["spec"]["completionMode"], job["spec"]["activeDeadlineSeconds"]) == ("Indexed", 7200)
    assert (pod["metadata"]["labels"]["team"], pod["spec"]["nodeSelector"]) == ("ml", {"pool": "gpu"})
    assert pod["spec"]["serviceAccountName"] == "trainer"
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "8", "memory": "16Gi", "nvidia.com/gpu": "2"}
    configs = [json.loads(line) for line in seen.read_text().splitlines()]
    assert sorted(each["task"]["index"] for each in configs) == [0, 1, 2]
    assert len({address for each in configs for address in each["cluster"]["worker"]}) == 3
    assert lines.count("fast from-the-team") == 1


@engine
def test_workers_start_only_behind_a_policy_that_admits_the_jobs_own_pods(on_cluster, cluster, monkeypatch):
    create, states = Namespace.create, []

    def reported():
        return [each for pod in cluster.all("pods") for each in pod["status"].get("containerStatuses", [])]

    def create_late(namespace, kind, body):
        if kind == "networkpolicies":
            until(lambda: len(reported()) == 2)
            states.extend(reported())
        create(namespace, kind, body)

    monkeypatch.setattr(Namespace, "create", create_late)
    start(on_cluster("exit 0", replicas=2)).wait()
    assert [each["state"]["waiting"]["reason"] for each in states] == ["CreateContainerConfigError"] * 2
    [job] = cluster.all("jobs")
    [policy] = [each for each in cluster.all("networkpolicies") if each["metadata"]["name"] == job["metadata"]["name"]]
    own_pods = {"podSelector": {"matchLabels": {"mlcore-launch": job["metadata"]["name"]}}}
    assert policy["spec"] == {**own_pods, "policyTypes": ["Ingress"], "ingress": [{"from": [own_pods]}]}
    assert own_pods["podSelector"]["matchLabels"].items() <= job["spec"]["template"]["metadata"]["labels"].items()


@engine
def test_a_stage_beside_a_sidecar_ends_its_job(on_cluster, cluster):
    start(on_cluster("exit 0", pod_template={"spec": {"containers": [{}, PROXY]}})).wait()
    [job] = cluster.all("jobs")
    [sidecar] = job["spec"]["template"]["spec"]["initContainers"]
    assert (sidecar["name"], sidecar["restartPolicy"], job["status"]["succeeded"]) == ("proxy", "Always", 1)


@engine
@pytest.mark.parametrize("status", [0, 3])
def test_a_stage_ends_although_an_injected_container_runs_on(on_cluster, cluster, monkeypatch, status):
    def injected(*arguments):
        manifest = job_manifest(*arguments)
        manifest["spec"]["template"]["spec"]["containers"].append(PROXY)
        return manifest

    monkeypatch.setattr(kubernetes, "job_manifest", injected)
    with pytest.raises(MlcoreError, match="exit status 3") if status else nullcontext():
        start(on_cluster(f"exit {status}")).wait()
    assert not cluster.all("jobs")


@engine
def test_a_conflict_over_the_quota_is_not_taken_for_an_object_that_exists(on_cluster, cluster, monkeypatch):
    urlopen, refused = urllib3.HTTPConnectionPool.urlopen, set()

    def refuse_once(pool, method, url, *arguments, **options):
        if method == "POST" and url not in refused:
            refused.add(url)
            body = json.dumps({"kind": "Status", "reason": "Conflict", "message": "resourcequotas was modified"})
            return urllib3.HTTPResponse(body.encode(), status=409)
        return urlopen(pool, method, url, *arguments, **options)

    monkeypatch.setattr(urllib3.HTTPConnectionPool, "urlopen", refuse_once)
    start(on_cluster('[ "$TOKEN" = s3cret ]'), env={"TOKEN": "s3cret"}).wait()
    assert len(refused) == 2


@engine
def test_credentials_reach_the_pod_and_are_kept_nowhere(on_cluster, cluster, tmp_path):
    (tmp_path / "key.json").write_text('{"private_key": "s3cret"}')
    env = {"AIRFLOW_CONN_SHOP": "postgres://user:s3cret$(HOME)@db/shop", gcs_client.KEY: str(tmp_path / "key.json")}
    run, lines = on_cluster(f'echo "$AIRFLOW_CONN_SHOP ${gcs_client.KEY}" >{tmp_path}/seen'), []
    start(run, env=env, on_line=lines.append).wait()
    assert (tmp_path / "seen").read_text() == f'{env["AIRFLOW_CONN_SHOP"]} {{"private_key": "s3cret"}}\n'
    stored = [Path(entry.url).read_text() for entry in run.workspace.home.files()]
    assert "s3cret" not in json.dumps([cluster.all("jobs"), cluster.all("pods"), lines, stored])
    assert not [each for each in cluster.all("secrets") if each["metadata"]["name"].startswith("mlcore")]


@engine
def test_a_databases_url_reaches_the_pod_and_is_not_in_the_plan(planned, interpreter, cluster, tmp_path):
    url = f"sqlite:///{tmp_path}/s3cret.db"
    with closing(sqlite3.connect(tmp_path / "s3cret.db")) as database:
        database.executescript("create table sales (x, kind, y); insert into sales values (1, 'a', 0)")
    place = {**PLACE, "python": interpreter(f'echo "$MLCORE_CONNECTION" >{tmp_path}/seen')}
    run = planned({"data": {"query": "select * from sales", "connection": url}, "stages.validate": place})
    start(run, "validate").wait()
    assert (tmp_path / "seen").read_text().strip() == url
    assert "s3cret" not in json.dumps(cluster.all("jobs")) + (run.folder / "plan.json").read_bytes().decode()


@engine
def test_a_path_is_not_expanded(planned, interpreter, cluster, tmp_path):
    place = {**PLACE, "python": interpreter('echo "$5"')}
    run, lines = planned({"root": str(tmp_path / "$(PYTHONUNBUFFERED)$$"), "stages.train": place}), []
    start(run, on_line=lines.append).wait()
    assert lines[-1] == run.folder.url


@engine
def test_a_failed_job_raises_the_stages_own_error(held, cluster):
    job = start(held)
    Failure.of(DataError("A bad day."), "train").write(held.folder / "failure.json")
    running_process(cluster).kill()
    with pytest.raises(DataError, match=r"^A bad day\.$"):
        job.wait()


@engine
def test_a_retry_follows_the_job_of_a_try_that_died_before_it_made_the_secret(held, cluster, tmp_path, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(kubernetes, "owned_manifests", die)
        start(held, env={"TOKEN": "s3cret"})
    lines = []

    def on_line(line):
        lines.append(line)
        if line == "started":
            (tmp_path / "end").touch()

    start(held, env={"TOKEN": "s3cret"}, on_line=on_line).wait()
    assert [line for line in lines if line in ("started", "ended")] == ["started", "ended"]
    assert len(cluster.all("jobs")) == 1


@engine
def test_cancelling_removes_the_job_with_all_that_it_owns(held, cluster):
    job = start(held, env={"TOKEN": "s3cret"})
    process = running_process(cluster)
    job.cancel()
    with pytest.raises(MlcoreError, match="cancelled"):
        job.wait()
    until(lambda: process.poll() is not None)
    until(lambda: not [each for each in cluster.all("secrets") if each["metadata"]["name"].startswith("mlcore")])
    start(held)
    assert len(cluster.all("jobs")) == 1


@engine
def test_an_outage_of_the_api_leaves_the_job_running_for_the_retry(held, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "PAUSES", (0,))
    job = start(held)

    def drop(*_, **__):
        raise urllib3.exceptions.ProtocolError("Connection aborted")

    with monkeypatch.context() as patch, pytest.raises(MlcoreError, match="Run again") as failure:
        patch.setattr(urllib3.HTTPConnectionPool, "urlopen", drop)
        job.wait()
    assert failure.value.retryable
    (tmp_path / "end").touch()
    start(held).wait()
    assert len(cluster.all("jobs")) == 1


@engine
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"image": MISSING_IMAGE}, "ImagePullBackOff"),
        ({"secrets": "absent"}, "CreateContainerConfigError.*absent"),
        ({"service_account": "absent"}, 'serviceaccount "absent" not found'),
    ],
)
def test_a_pod_that_can_never_start_fails_the_stage(on_cluster, cluster, monkeypatch, settings, words):
    monkeypatch.setattr(kubernetes, "_STUCK_SECONDS", 0)
    with pytest.raises(MlcoreError, match=f"could not start.*{words}"):
        start(on_cluster("exit 0", **settings)).wait()
    assert not cluster.all("jobs")


@engine
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"pod_template": {"spec": {"nodeSelectr": {}}}}, "unknown field.*nodeSelectr"),
        ({"resources": {"memory": "16 GB"}}, "quantities must match"),
        ({"namespace": "default"}, "cannot create.*that right"),
        ({"kube_context": "absent"}, "finds no cluster"),
        ({"image": None}, "needs image"),
    ],
)
def test_wrong_settings_are_not_retried(on_cluster, settings, words):
    with pytest.raises(ConfigError, match=words):
        start(on_cluster("exit 0", **settings))


@engine
def test_the_image_defaults_to_that_of_the_callers_pod(on_cluster, cluster, monkeypatch):
    cluster.create("pods", "worker", spec={"containers": [{"name": "base", "image": MISSING_IMAGE}]})
    monkeypatch.setenv("HOSTNAME", "worker")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    start(on_cluster("exit 0", image=None))
    assert cluster.all("jobs")[0]["spec"]["template"]["spec"]["containers"][0]["image"] == MISSING_IMAGE
    cluster.api.delete(f"{cluster.path('pods')}/worker")


@engine
def test_a_pipeline_goes_live_through_a_killed_pod_and_a_lost_task(planned, cluster, tmp_path):
    from mlcore.pipeline.stages.runner import run_stage
    from mlcore.storage.credentials import credentials_from
    from tests.seaweed import running_seaweed

    (tmp_path / "s3").mkdir()
    (tmp_path / "module.py").write_text(PAUSING.format(go_on=str(tmp_path / "go-on")))
    with running_seaweed(tmp_path / "s3") as seaweed, credentials_from(seaweed.variables):
        cluster.create("secrets", "store", stringData=seaweed.variables)
        place = {**PLACE, "python": sys.executable, "secrets": "store", "replicas": 2}
        training = {"train.epochs": 20, "train.checkpoint_steps": 20, "module_file": "module.py"}
        run = planned({"root": "s3://bucket/root", "stages": {"train": place, "publish": place}, **training})
        run_stage(run, "transform")

        def kill_after_a_checkpoint(line):
            if line.startswith("train: step 20 "):
                running_process(cluster).kill()

        with pytest.raises(MlcoreError) as failure:
            start(run, on_line=kill_after_a_checkpoint).wait()
        assert failure.value.retryable
        (tmp_path / "go-on").touch()
        start(run).detach()
        lines = []
        start(run, on_line=lines.append).wait()
        run_stage(run, "publish")
        assert run.result().status == "live"
    assert [job["spec"]["completions"] for job in cluster.all("jobs")] == [1, 2, 2]
    assert {"Following the job that an earlier try started.", "train: resuming at step 20"} <= set(lines)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"namespace": "ml/../other"}, r"stages\.train\.namespace"),
        ({"pod_template": {"nodeSelector": {}}}, "holds only `metadata` and `spec`"),
        ({"pod_template": {"spec": {"containers": {"image": "a"}}}}, r"spec\.containers"),
    ],
)
def test_malformed_settings_are_refused_when_the_file_is_loaded(pipeline_file, settings, words):
    with pytest.raises(ConfigError, match=words):
        load_config(pipeline_file, {"stages.train": {**PLACE, **settings}})


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[kubernetes\]"'):
        Namespace(None, None)
