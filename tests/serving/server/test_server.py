"""The server on the default model: its protocols and limits, how it follows the registry, and trials."""

import base64
import json
import shutil
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import mlcore
from mlcore.cli.app import app
from mlcore.errors import StorageError
from mlcore.monitoring.trial import compare_trial
from mlcore.pipeline.commands.intervene import promote, rollback
from mlcore.pipeline.stages.runner import run_monitor
from mlcore.registry.log import Registry
from mlcore.serving.predictor import Predictor, tf
from mlcore.serving.score_log import ScoreLog
from mlcore.serving.server import TOKEN_VARIABLE, following
from mlcore.storage import locate
from mlcore.storage.local import LocalLocation
from mlcore.storage.workspace import Workspace
from tests.hosts import until
from tests.pipelines import LAST_DAY, NEXT_DAY, days_ago, sales, write_day
from tests.programs import listens, server
from tests.serving.server.servers import answers, predict, serving
from tests.stores import bucket, emulator

__all__ = ["bucket", "emulator"]

DAY = days_ago(-2)
# Far from the middle size, every version is sure, and an answer would not tell which one gave it.
ROWS = sales(DAY).assign(order=range(200), size=lambda rows: 25 + rows["size"] / 2)
ROW = {"size": 50, "colour": "red"}
FIRST, SECOND = 20240306001, 20240307001
V1, V2 = "/v1/models/shop", "/v2/models/shop"


@pytest.fixture(scope="module")
def published(cached_project, tmp_path_factory):
    """FIRST is live, and SECOND has passed."""
    file = cached_project(tmp_path_factory.mktemp("served"), predict={"key": "order"})
    mlcore.run(file, LAST_DAY, skip_gate=True)
    mlcore.run(file, NEXT_DAY, skip_gate=True, promote=False)
    return file


@pytest.fixture(scope="module")
def expected(published):
    return {each: mlcore.predict(published, ROWS, each).probability.to_numpy() for each in (FIRST, SECOND)}


@pytest.fixture(scope="module")
def client(published, tmp_path_factory):
    file = shutil.copytree(published.parent, tmp_path_factory.mktemp("copy") / "project") / published.name
    with serving(file, max_rows=200, max_body_mb=0.1, max_queue=8) as client:
        yield client


@pytest.fixture
def config(published, tmp_path):
    return mlcore.load_config(shutil.copytree(published.parent, tmp_path / "project") / published.name)


def records(rows=ROWS):
    return rows.to_dict("records")


def tensor(name, datatype, data, shape=None):
    return {"name": name, "datatype": datatype, "shape": shape or [len(data)], "data": data}


def status(client):
    return client.get(V1).json()


def test_every_form_of_request_gets_the_answers_of_a_batch(client, expected):
    def check(values):
        np.testing.assert_allclose(values, expected[FIRST], atol=1e-6)

    check(answers(predict(client, records())))
    check(answers(predict(client, records(), f"/versions/{FIRST}")))
    encoded = [{"b64": base64.b64encode(each.encode()).decode()} for each in ROWS.colour]
    columns = {"size": ROWS[["size"]].to_numpy().tolist(), "colour": encoded}
    check(client.post(f"{V1}:predict", json={"inputs": columns}).json()["outputs"]["probability"])

    examples = [tf.train.Example() for _ in range(len(ROWS))]
    for example, row in zip(examples, records(), strict=True):
        example.features.feature["size"].float_list.value.append(row["size"])
        example.features.feature["colour"].bytes_list.value.append(row["colour"].encode())
    instances = [{"b64": base64.b64encode(each.SerializeToString()).decode()} for each in examples]
    check(answers(client.post(f"{V1}:predict", json={"signature_name": "serving_examples", "instances": instances})))

    colours = tensor("colour", "BYTES", ROWS.colour.tolist(), [200, 1])
    asked = {"id": "7", "inputs": [tensor("size", "FP32", ROWS["size"].tolist()), colours]}
    answer = client.post(f"{V2}/infer", json=asked | {"outputs": [{"name": "probabilities"}]}).json()
    (output,) = answer["outputs"]
    assert (answer["id"], answer["model_version"]) == ("7", str(FIRST))
    assert (output["datatype"], output["shape"]) == ("FP32", [200, 2])
    check(output["data"][1::2])

    sizes = {"name": "size", "datatype": "FP64", "shape": [200], "parameters": {"binary_data_size": 1600}}
    head = json.dumps({"inputs": [sizes, colours]}).encode()
    length = {"Inference-Header-Content-Length": str(len(head))}
    answer = client.post(f"{V2}/infer", content=head + ROWS["size"].to_numpy().tobytes(), headers=length).json()
    check(next(each["data"] for each in answer["outputs"] if each["name"] == "probability"))


def test_blanks_and_new_values_are_scored_as_in_a_batch(client, published):
    rows = pd.DataFrame({"size": [np.nan, 50, 50, 50], "colour": ["red", None, " RED ", "7"]})
    text = '[{"size": NaN, "colour": "red"}, {"size": 50, "colour": null}, {"size": 50, "colour": " RED "}, '
    response = client.post(f"{V1}:predict", content=f'{{"instances": {text}{{"size": 50, "colour": 7}}]}}')
    np.testing.assert_allclose(answers(response), mlcore.predict(published, rows).probability, atol=1e-6)


def test_the_server_describes_itself(client):
    assert status(client)["model_version_status"] == [
        {"version": str(FIRST), "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    ]
    signatures = client.get(f"{V1}/metadata").json()["metadata"]["signature_def"]["signature_def"]
    assert signatures["serving_default"]["inputs"]["size"]["dtype"] == "DT_FLOAT"
    assert {"name": "colour", "datatype": "BYTES", "shape": [-1]} in client.get(V2).json()["inputs"]
    assert {client.get(path).status_code for path in ("/v2", "/v2/health/ready", f"{V2}/ready", "/docs")} == {200}
    assert f"{V1}:predict" in client.get("/openapi.json").json()["paths"]
    predict(client, [ROW])
    families = text_string_to_metric_families(client.get("/metrics").text)
    found = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert found[("mlcore_live_version",)] == FIRST and found["mlcore_requests_total", "200"] > 0


@pytest.mark.parametrize(
    ("path", "body", "code", "named"),
    [
        (":predict", {"instances": [{"size": 1}]}, 400, "lacks 'colour'"),
        (":predict", {"instances": [ROW, {"colour": "red"}]}, 400, "'size'"),
        (":predict", {"instances": [ROW | {"size": "big"}]}, 400, "'size'"),
        (":predict", {"instances": [ROW | {"size": 10**400}]}, 400, "'size'"),
        (":predict", {"instances": [ROW | {"size": [1, [2]]}]}, 400, "'size'"),
        (":predict", {"instances": [ROW | {"colour": {"b64": "/w=="}}]}, 400, "'colour'"),
        (":predict", {"instances": [ROW | {"order": {}}]}, 400, "'order'"),
        (":predict", {"instances": [ROW | {"date": "03/04/2024"}]}, 400, "'date'"),
        (":predict", {"inputs": {"size": [1, 2], "colour": ["red"]}}, 400, "'colour' has 1 rows"),
        (":predict", {"inputs": {"size": 1, "colour": "red"}}, 400, "'size'"),
        (":predict", {"instances": []}, 400, "no rows"),
        (":predict", {"instances": [ROW], "inputs": {}}, 400, "either"),
        (":predict", {"instances": [ROW], "signature_name": "other"}, 400, "'other'"),
        (":predict", {"instances": [{"b64": "CgUK"}], "signature_name": "serving_examples"}, 400, "examples"),
        (":predict", "{", 400, "not JSON"),
        (":predict", "[" * 10_000, 400, "not JSON"),
        (":predict", {"instances": [ROW] * 201}, 413, "201 rows"),
        (":predict", " " * 200_000, 413, "MiB"),
        (f"/versions/{SECOND}:predict", {"instances": [ROW]}, 404, "not loaded"),
        ("s:predict", {"instances": [ROW]}, 404, "The model is shop"),
        ("/infer", {"inputs": [tensor("size", "FP32", [1], [2])]}, 400, "'size'"),
        ("/infer", {"inputs": [tensor("size", "FP32", [], [1, 10**9, 0])]}, 400, "'size'"),
        ("/infer", {"inputs": [tensor("size", "FLOAT", [1])]}, 400, "'FLOAT'"),
        ("/infer", {"inputs": [{"name": "size"}]}, 400, "inputs.0.shape"),
        ("/infer", {"inputs": [], "outputs": [{"name": "odds"}]}, 400, "'odds'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_what_is_wrong(client, path, body, code, named):
    content = body if isinstance(body, str) else json.dumps(body)
    response = client.post((V2 if path == "/infer" else V1) + path, content=content)
    assert (response.status_code, list(response.json())) == (code, ["error"])
    assert named in response.json()["error"]


def test_waiting_requests_share_a_call_a_bad_one_fails_alone_and_a_full_queue_refuses(client, expected, monkeypatch):
    sizes, released, scoring = [], threading.Event(), Predictor.predict

    def held(self, table):
        sizes.append(len(table))
        released.wait()
        return scoring(self, table)

    monkeypatch.setattr(Predictor, "predict", held)
    rows = [row | {"date": "soon" if row["order"] == 3 else str(DAY)} for row in records()[:9]]
    with ThreadPoolExecutor(9) as pool:
        try:
            calls = [pool.submit(predict, client, rows[:1])]
            until(lambda: sizes)
            calls += [pool.submit(predict, client, [row]) for row in rows[1:]]
            until(lambda: any(each.done() for each in calls))
        finally:
            released.set()
    codes = [each.result().status_code for each in calls]
    assert codes.count(429) == 1 and codes[3] != 200 and set(codes[:3] + codes[4:]) <= {200, 429}
    assert max(sizes) > 1
    for place in (place for place, code in enumerate(codes) if code == 200):
        assert answers(calls[place].result()) == pytest.approx([expected[FIRST][place]], abs=1e-6)


def test_an_unforeseen_error_shows_nothing_of_itself(client, monkeypatch):
    monkeypatch.setattr(Predictor, "predict", lambda *_: {}["secret"])
    response = client.post(f"{V1}:predict", json={"instances": [ROW]}, headers={"connection": "close"})
    assert response.status_code == 500 and "secret" not in response.text


def test_without_a_token_only_local_programs_are_answered(client, published, monkeypatch):
    for headers, code in (({"host": "shop.example"}, 403), ({"origin": "https://shop.example"}, 403), ({}, 200)):
        assert client.get(V1, headers={"host": "[::1]:8501"} | headers).status_code == code
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: pytest.fail("It was going to listen."))
    refused = CliRunner().invoke(app, ["serve", str(published), "--host", "0.0.0.0"])
    assert TOKEN_VARIABLE in str(refused.exception)


def test_a_token_guards_all_but_the_probes_and_a_server_without_a_model_is_not_ready(config, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "sesame")
    with serving(config.origin.file, overrides=["name=other"]) as client:
        assert [client.get(f"/v2/health/{each}").status_code for each in ("live", "ready")] == [200, 503]
        for token, codes in (("", [401, 401]), ("sesam", [401, 401]), ("sesame", [200, 503])):
            client.headers["authorization"] = f"Bearer {token}".strip()
            assert [client.get("/metrics").status_code, predict(client, [ROW], name="other").status_code] == codes


def test_it_follows_the_registry_outlasts_a_broken_model_and_store_and_logs_each_answer_once(config, monkeypatch):
    workspace, answered = Workspace.of(config), []
    monkeypatch.setattr(following, "_RETRY_SECONDS", 0.5)

    def answers_with(version):
        response = predict(client, [ROW | {"order": len(answered), "date": str(DAY)}])
        answered.append((str(len(answered)), int(response.headers["mlcore-version"])))
        return answered[-1][1] == version

    def down(*_):
        raise StorageError("No answer.")

    with serving(config.origin.file) as client:
        weights = workspace.home / Registry(workspace).state().versions[SECOND].model / "variables/variables.index"
        whole = weights.read_bytes()
        weights.write_bytes(b"damaged")
        promote(config, SECOND, reason="Better.")
        until(lambda: answers_with(FIRST) and status(client)["problems"])
        failed = status(client)["model_version_status"][1]
        assert (failed["state"], failed["status"]["error_message"][:36]) == (
            "END",
            f"Version {SECOND} cannot be loaded",
        )
        (workspace.serving / f"{SECOND}/variables/variables.index").write_bytes(whole)
        until(lambda: answers_with(SECOND))

        with monkeypatch.context() as outage:
            outage.setattr(LocalLocation, "children", down)
            outage.setattr(LocalLocation, "replaced", down)
            until(lambda: answers_with(SECOND) and len(status(client)["problems"]) == 2)
        rollback(config)
        until(lambda: answers_with(FIRST) and not status(client)["problems"])
    logged = [(key, each.version) for each in ScoreLog(workspace).read(DAY) for key in each.keys["order"].to_pylist()]
    assert sorted(logged) == sorted(answered)


def test_it_serves_from_a_bucket_and_logs_there(config, bucket, expected):
    promote(config, SECOND, reason="Better.")
    home = Workspace.of(config).home
    for file in (each for folder in ("registry", "serving") for each in (home / folder).files()):
        (bucket / "shop" / home.relative(file)).write_bytes(locate(file.url).read_bytes())
    with serving(config.origin.file, root=bucket.url) as client:
        assert answers(predict(client, records(ROWS.assign(date=str(DAY))))) == pytest.approx(
            expected[SECOND], abs=1e-6
        )
        rollback(mlcore.load_config(config.origin.file, root=bucket.url))
        until(lambda: status(client)["live"] == str(FIRST))
    assert [(each.version, len(each)) for each in ScoreLog(Workspace(bucket / "shop")).read(DAY)] == [(SECOND, 200)]


def test_a_shadow_and_a_canary_are_compared_with_the_live_version_on_their_traffic(config, expected):
    workspace, rows = Workspace.of(config), ROWS.assign(date=str(DAY))
    write_day(config.origin.file.parent, DAY, ROWS)

    def begin(**how):
        promote(config, SECOND, reason="New data.", **how)
        until(lambda: status(client)["trial"] == {"version": str(SECOND), "traffic": how.get("traffic", 0)})

    def compared(rows):
        def now():
            return compare_trial(workspace, Registry(workspace).state())

        until(lambda: now().live.rows + now().tried.rows == rows)
        run_monitor(config, DAY)
        return now()

    def canary_rows(rows):
        given = np.array(answers(predict(client, records(rows))))
        from_live, from_tried = (np.abs(given - expected[each][rows.index]) for each in (FIRST, SECOND))
        assert np.minimum(from_live, from_tried).max() < 1e-6
        return set(rows.index[from_tried < from_live])

    with serving(config.origin.file) as client:
        begin(shadow=True)
        assert not canary_rows(rows)
        shadow = compared(400)
        for side in (shadow.live, shadow.tried):
            assert (side.rows, side.labelled, side.mean) == (200, 200, pytest.approx(expected[side.version].mean()))
            assert side.score == pytest.approx(roc_auc_score(ROWS.sold, expected[side.version]))

        begin(traffic=0.25)
        picked = canary_rows(rows)
        tried = compared(200).tried
        assert 30 < len(picked) == tried.rows == tried.labelled < 70
        assert tried.score == pytest.approx(roc_auc_score(ROWS.sold[[*picked]], expected[SECOND][[*picked]]))
        assert canary_rows(rows[::-3].astype({"order": str})) == picked & set(rows.index[::-3])
        begin(traffic=0.5)
        assert canary_rows(rows) > picked

        scoring = Predictor.predict
        with pytest.MonkeyPatch.context() as broken:
            calls = iter([lambda *_: 1 / 0, scoring])
            broken.setattr(Predictor, "predict", lambda *given: next(calls)(*given))
            assert not canary_rows(rows)
        until(lambda: compare_trial(workspace, Registry(workspace).state()).tried.failed > len(picked))
        rollback(config)
        until(lambda: status(client)["trial"] is None)
        assert not canary_rows(rows)


@pytest.mark.engine
def test_the_command_runs_two_workers_that_add_up_their_metrics_and_write_their_logs_at_the_end(config, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ["--workers", "2", "--port", address.split(":")[1]]
    command = [sys.executable, "-m", "mlcore", "serve", config.origin.file, *options]

    def have_started():
        return (tmp_path / f"{Path(sys.executable).name}.log").read_text().count("startup complete") == 2

    with server(command, tmp_path, have_started) as process:
        try:
            until(listens(address))
            with httpx.Client(base_url=f"http://{address}", headers={"connection": "close"}, timeout=120) as client:
                for row in records(ROWS.assign(date=str(DAY)))[:40]:
                    answers(predict(client, [row]))
                until(lambda: 'mlcore_requests_total{status="200"} 40.0' in client.get("/metrics").text)
        finally:
            process.terminate()
            process.wait()
    assert process.returncode == 0
    assert sum(map(len, ScoreLog(Workspace.of(config)).read(DAY))) == 40
