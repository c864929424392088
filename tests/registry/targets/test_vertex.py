import re
from pathlib import Path

import pytest
import yaml

from mlcore.errors import ConfigError, MlcoreError
from mlcore.pipeline.commands.intervene import rollback
from mlcore.storage import locate
from mlcore.vertex_client import EMULATOR_VARIABLE
from tests.registry.nights import PIPELINE, Nights, version
from tests.registry.targets.vertex_serving import VertexServing
from tests.vertex_emulator import refusal

SETTINGS = {"project": "shop", "region": "europe-west4", "image": "serving", "container": {"args": ["--quiet"]}}


def with_vertex(nights, **settings):
    nights.file.write_text(yaml.safe_dump({**yaml.safe_load(PIPELINE), "publish": {"vertex": SETTINGS | settings}}))
    return nights


@pytest.fixture
def vertex(monkeypatch):
    with VertexServing() as running:
        monkeypatch.setenv(EMULATOR_VARIABLE, running.url)
        yield running


@pytest.mark.parametrize("keep_fallback", [False, True])
def test_the_endpoint_follows_promotions_and_a_rollback(nights_in_bucket, vertex, keep_fallback):
    nights = with_vertex(nights_in_bucket, keep_fallback=keep_fallback)
    nights.run(1)
    nights.run(2)
    nights.run(3, passes=False)
    assert vertex.serving() == {version(2): 100, **({version(1): 0} if keep_fallback else {})}
    assert "default" in vertex.versions[1].version_aliases
    rollback(nights.config())
    assert (vertex.serving(), len(vertex.versions)) == ({version(1): 100}, 2)
    assert ("default" in vertex.versions[0].version_aliases, vertex.deployments) == (True, 2 if keep_fallback else 3)


def test_the_manuals_recipe_gives_tf_serving_a_base_path_with_the_live_version_alone(nights_in_bucket, vertex):
    manual = (Path(__file__).parents[3] / "docs/operations.md").read_text()
    recipe = yaml.safe_load(re.search(r"```yaml\n(root: gs.*?)```", manual, re.DOTALL)[1])["publish"]["vertex"]
    nights = with_vertex(nights_in_bucket, **recipe)
    for day in (1, 2, 3):
        nights.run(day)
    uploaded = vertex.versions[-1]
    base = locate(uploaded.artifact_uri)
    assert "--model_base_path=$(AIP_STORAGE_URI)" in uploaded.container_spec.args
    assert [name for name in base.children() if name.isdecimal()] == [str(version(3))]
    served = (nights.workspace.serving / f"{version(3)}/saved_model.pb").read_bytes()
    assert [(each / "saved_model.pb").read_bytes() for each in (base, base / str(version(3)))] == [served, served]
    assert sorted(base.parent.children()) == [str(version(2)), str(version(3))]


@pytest.mark.parametrize("request_", ["upload", "deployModel", "mergeVersionAliases", "undeployModel"])
def test_a_lost_reply_fails_for_a_retry_that_repeats_nothing(nights_in_bucket, vertex, request_):
    nights = with_vertex(nights_in_bucket)
    nights.run(1)
    run, vertex.after[request_] = nights.prepare(2), lambda: 503
    with pytest.raises(MlcoreError, match=f"version {version(2)} as live, but vertex") as raised:
        nights.publish(run)
    assert raised.value.retryable and nights.publish(run).went_live
    assert (vertex.serving(), len(vertex.versions), vertex.deployments) == ({version(2): 100}, 2, 2)


def test_an_endpoint_that_is_busy_fails_for_a_retry(nights_in_bucket, vertex, monkeypatch):
    busy = refusal(400, "There are other operations running on the Endpoint.")
    monkeypatch.setattr(vertex, "_endpoints", lambda *_: busy)
    with pytest.raises(MlcoreError, match="other operations") as raised:
        with_vertex(nights_in_bucket).run(1)
    assert raised.value.retryable


def test_a_version_that_is_withdrawn_while_it_is_deployed_never_gets_traffic(nights_in_bucket, vertex):
    nights = with_vertex(nights_in_bucket)
    nights.run(1)
    vertex.after["deployModel"] = lambda: rollback(nights.config("publish.vertex=null")) and None
    assert nights.run(2).status == "withdrawn"
    assert (vertex.serving(), vertex.deployments) == ({version(1): 100}, 2)


def test_traffic_that_a_late_publish_sends_to_a_withdrawn_version_is_taken_back(nights_in_bucket, vertex):
    nights = with_vertex(nights_in_bucket)
    nights.run(1)
    nights.run(2)
    vertex.after["mergeVersionAliases"] = lambda: setattr(vertex.endpoint, "traffic_split", {"2": 100})
    rollback(nights.config())
    assert vertex.serving() == {version(1): 100}


def test_another_store_cannot_take_over_the_model(nights_in_bucket, vertex, tmp_path, monkeypatch):
    with_vertex(nights_in_bucket).run(1)
    trial = with_vertex(Nights(tmp_path, f"{nights_in_bucket.root}/trial").replace_heavy_stages(monkeypatch))
    with pytest.raises(ConfigError, match="follows another store"):
        trial.run(2)
    assert vertex.serving() == {version(1): 100}


def test_a_local_root_is_refused(nights):
    with pytest.raises(ConfigError, match=r"publish\.vertex.*gs://"):
        with_vertex(nights).config()
