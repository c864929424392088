"""The MLflow target. What a server holds is tested on a real one."""

import socket

import pytest
import yaml

from mlcore.errors import ConfigError, MlcoreError
from mlcore.pipeline.commands.intervene import rollback, undo_rollback
from tests.registry.nights import PIPELINE, Nights, version
from tests.registry.targets.mlflow_server import QUIET, running_mlflow


@pytest.fixture(autouse=True)
def quiet_client(monkeypatch):
    for name, value in {**QUIET, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with running_mlflow(tmp_path_factory.mktemp("mlflow")) as address:
        yield address


@pytest.fixture
def client(url):
    from mlflow import MlflowClient

    return MlflowClient(url, url)


@pytest.fixture
def down():
    """The address of a port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def with_mlflow(nights, url, model="shop"):
    settings = {"tracking_uri": url, "model": model, "experiment": model}
    nights.file.write_text(yaml.safe_dump({**yaml.safe_load(PIPELINE), "publish": {"mlflow": settings}}))
    return nights


def aliased(client, model):
    return int(client.get_model_version_by_alias(model, "live").tags["mlcore.version"])


def test_a_password_in_the_address_is_refused_and_not_shown(nights):
    with pytest.raises(ConfigError, match="MLFLOW_TRACKING_PASSWORD") as raised:
        with_mlflow(nights, "http://ana:hunter2@127.0.0.1").config()
    assert "hunter2" not in str(raised.value)


def test_a_server_that_is_down_fails_for_a_retry_and_the_message_names_the_live_version(nights, down):
    with pytest.raises(MlcoreError, match=f"version {version(1)} as live, but mlflow may") as raised:
        with_mlflow(nights, down).run(1)
    assert (raised.value.retryable, nights.served()) == (True, [version(1)])


@pytest.mark.engine
def test_runs_versions_and_the_alias_follow_the_log(nights, url, client):
    with_mlflow(nights, url, "follows")
    for number, passes in [(1, True), (2, True), (3, False), (2, True)]:
        nights.run(number, passes=passes)
    assert aliased(client, "follows") == version(2)
    rollback(nights.config())
    assert aliased(client, "follows") == version(1)

    runs = client.search_runs([client.get_experiment_by_name("follows").experiment_id])
    assert sorted((run.info.run_name, run.data.tags["mlcore.status"], run.data.metrics["auc"]) for run in runs) == [
        (str(version(number)), status, 0.75) for number, status in enumerate(["live", "withdrawn", "rejected"], 1)
    ]
    registered = client.search_model_versions("name='follows'")
    assert {each.version: each.tags["mlcore.status"] for each in registered} == {"1": "live", "2": "withdrawn"}
    undo_rollback(nights.config(), reason="A false alarm.")
    assert client.get_model_version_by_alias("follows", "live").version == "2"


@pytest.mark.engine
def test_repeating_a_rollback_that_found_the_server_down_moves_the_alias_and_no_further(nights, url, client, down):
    for number in (1, 2, 3):
        with_mlflow(nights, url, "outage").run(number)
    with pytest.raises(MlcoreError, match="mlflow may still serve another"):
        rollback(with_mlflow(nights, down, "outage").config())
    assert (nights.served()[-1], aliased(client, "outage")) == (version(2), version(3))
    assert rollback(with_mlflow(nights, url, "outage").config()).resumed
    assert nights.served()[-1] == aliased(client, "outage") == version(2)


@pytest.mark.engine
def test_another_store_cannot_move_the_alias(nights, url, client, tmp_path):
    with_mlflow(nights, url, "owned").run(1)
    with pytest.raises(ConfigError, match="follows another store"):
        with_mlflow(Nights(tmp_path, str(tmp_path / "trial")), url, "owned").run(2)
    assert aliased(client, "owned") == version(1)
