"""One real Airflow, through a night and a backfill. The runs are made once, and each test looks at a part of them.

`test_in_use.py` has the runs that a person starts.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import httpx
import pandas as pd
import psutil
import pytest

from mlcore.cli.drafting import write_example
from mlcore.config import load_config
from mlcore.data.sources.databases import database_at
from mlcore.data.sources.databases.database import Query
from mlcore.errors import ConfigError
from mlcore.runs.run import latest_run
from mlcore_airflow import trigger_params
from mlcore_airflow.local import Api, LocalAirflow
from mlcore_airflow.local.api import run_path
from tests.airflow_provider.projects import DAY, YESTERDAY, change, processes_in, window_of
from tests.postgres import postgres

__all__ = ["postgres"]

pytestmark = pytest.mark.integration
EARLIER = YESTERDAY - DAY
DAGS = """
from airflow.sdk import DAG
from mlcore_airflow import PredictOperator, live_model, retraining_dag

dag = retraining_dag("pipeline.yaml", gcp_conn_id="bucket")
with DAG("consumer", schedule=[live_model("shop")]):
    scored = "scored-{{ dag_run.run_after | ts_nodash }}.csv"
    PredictOperator(config="pipeline.yaml", input_path="data/*/rows.csv", output_path=scored)
"""
PATHS = ("", "report?run_id=any", "runs/any/001/report", "cards/1", "actions/pin")
ROUTES = ["/mlcore/", *(f"/mlcore/dags/shop/shop/{path}" for path in PATHS)]


def orders_in(postgres, folder):
    """The event example, with its log and its scores in PostgreSQL."""
    file = write_example("orders", folder)
    for day in sorted(folder.glob("data/*.csv")):
        postgres.load("orders", pd.read_csv(day, parse_dates=["ordered_at"]), day.stem)
    log = {"query": "select * from orders where day = :date", "connection": "shop", "time_column": "ordered_at"}
    change(
        file, events={"orders": log}, predict={"output": {"connection": postgres.url, "table": "churn"}, "reasons": 2}
    )


@pytest.fixture(scope="module")
def airflow(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scheduler")
    dags = shutil.copytree(prepared, folder / "dags")
    change(dags / "pipeline.yaml", schedule={"wait_hours": 0.0005})
    (dags / "dag.py").write_text(DAGS)
    users = {"AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,roleless:"}
    with LocalAirflow(folder / "home", dags, settings=users) as running:
        running.api.request("POST", "connections", json={"connection_id": "bucket", "conn_type": "generic"})
        running.config = load_config(dags / "pipeline.yaml")
        yield running
    assert not processes_in(running.home)


@pytest.fixture(scope="module")
def runs(airflow):
    api = airflow.api

    def ended(run_id):
        succeeded = api.wait_for_run("shop", run_id)
        return SimpleNamespace(id=run_id, succeeded=succeeded, tasks=api.tasks("shop", run_id))

    api.unpause("consumer")
    api.wait_for_dag("shop")
    # Created while nothing runs, since SQLite lets only one writer in at a time.
    form = {name: field.value for name, field in trigger_params().items()}
    api.backfill("shop", EARLIER, EARLIER, dag_run_conf=form)
    [backfill] = api.runs("shop", run_type="backfill")
    api.unpause("shop")
    started = {
        "backfill": backfill["dag_run_id"],
        "missing_day": api.trigger("shop", date="2020-01-01"),
        "bad_form": api.trigger("shop", overrides=["select.metric='{{ 7 * 7 }}'"]),
    }
    [nightly] = api.wait_until(lambda: api.runs("shop", run_type="scheduled"), "the nightly run")
    return {name: ended(run_id) for name, run_id in {"scheduled": nightly["dag_run_id"], **started}.items()}


@pytest.mark.parametrize(("kind", "day", "status"), [("scheduled", YESTERDAY, "live"), ("backfill", EARLIER, "passed")])
def test_each_kind_of_run_reads_its_own_window(airflow, runs, kind, day, status):
    assert {name: task["state"] for name, task in runs[kind].tasks.items()} == dict.fromkeys(
        runs[kind].tasks, "success"
    )
    result = latest_run(airflow.config, run_id=runs[kind].id).result()
    assert (result.date, result.partitions, result.status) == (day, window_of(day), status)


def test_only_the_run_that_changed_the_live_model_starts_the_consumer(airflow, runs):
    events = airflow.api.request("GET", "assets/events")["asset_events"]
    [event] = [each for each in events if each["source_dag_id"] == "shop"]
    published = airflow.api.result("shop", runs["scheduled"].id, "publish")
    assert (event["source_run_id"], event["extra"]["version"]) == (runs["scheduled"].id, published["version"])
    [consumer] = airflow.api.runs("consumer")
    assert airflow.api.wait_for_run("consumer", consumer["dag_run_id"])
    scored = airflow.api.result("consumer", consumer["dag_run_id"], "predict")
    assert scored["version"] == published["version"]
    assert "probability" in Path(scored["output"]).read_text().partition("\n")[0]


@pytest.mark.parametrize(
    ("kind", "task", "reason"),
    [("missing_day", "wait_for_data", "data/2020-01-01"), ("bad_form", "plan", "{{ 7 * 7 }}")],
)
def test_bad_input_fails_the_run_without_a_retry_and_ends_the_log_with_the_reason(airflow, runs, kind, task, reason):
    run = runs[kind]
    assert (run.tasks[task]["state"], run.tasks[task]["try_number"]) == ("failed", 1)
    assert reason in airflow.api.log("shop", run.id, task)[-1]
    assert (run.tasks["retention"]["state"], run.succeeded) == ("success", False)


def test_every_task_links_to_the_report(airflow, runs):
    run = runs["scheduled"]
    tasks = f"{run_path('shop', run.id)}/taskInstances"
    [link] = {airflow.api.request("GET", f"{tasks}/{task}/links")["extra_links"]["Run report"] for task in run.tasks}
    response = airflow.api.send("GET", link.removeprefix(airflow.url))
    stored = latest_run(airflow.config, run_id=run.id).report.read_bytes()
    assert response.content.partition(b"</header>")[2] == stored.partition(b"</header>")[2]
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    assert "sandbox" in response.headers["Content-Security-Policy"]


def test_the_models_page_shows_what_is_live(airflow, runs):
    version = airflow.api.result("shop", runs["scheduled"].id, "publish")["version"]
    assert f'<p class="headline">{version}</p>' in airflow.api.send("GET", "/mlcore/").text


@pytest.mark.engine
def test_the_event_example_goes_from_postgresql_back_to_postgresql_however_training_ends(postgres, airflow, tmp_path):
    # Moved in when it is whole, since Airflow may parse it at any moment.
    orders_in(postgres, tmp_path / "orders")
    folder = (tmp_path / "orders").rename(airflow.config.origin.file.with_name("orders"))
    api, config = airflow.api, load_config(folder / "pipeline.yaml")
    api.request("POST", "connections", json={"connection_id": "shop", "conn_type": "generic", "host": postgres.url})
    api.wait_for_dag("orders")
    api.backfill("orders", EARLIER, EARLIER)
    api.unpause("orders")
    for kind, day, status in [("backfill", EARLIER, "passed"), ("scheduled", YESTERDAY, "live")]:
        [run] = api.wait_until(lambda kind=kind: api.runs("orders", run_type=kind), f"the {kind} run")
        assert api.wait_for_run("orders", run["dag_run_id"])
        result = latest_run(config, run_id=run["dag_run_id"]).result()
        assert (result.date, result.partitions[-1], result.status) == (day, day - 13 * DAY, status)

    def scores():
        query = Query.on("select * from churn where date = :date order by customer", YESTERDAY + DAY)
        return database_at(postgres.url).read(query, lambda tables: [*tables][-1].to_pandas())

    served = scores()
    assert (set(served.version), served.customer.is_unique) == ({result.version}, True)
    assert {*served.reason_1, *served.reason_2} == {"orders", "spend"}
    postgres.execute("update churn set probability = -1")
    failed = api.trigger("orders", overrides=["select.metric=unknown"])
    assert not api.wait_for_run("orders", failed)
    assert scores().equals(served)
    of_run = {"source_dag_id": "orders", "source_run_id": failed}
    [event] = api.request("GET", "assets/events", params=of_run)["asset_events"]
    told = {"date": str(YESTERDAY + DAY), "version": result.version, "rows": len(served), "output": "churn"}
    assert event["extra"] == told
    written = [*airflow.home.glob("logs/**/*.log"), *Path(config.root).rglob("*.json")]
    assert [file for file in written if b"s3cret" in file.read_bytes()] == []


def test_every_route_refuses_without_a_login(airflow):
    from mlcore_airflow.ui.routes import app

    assert len(app.routes) == len(ROUTES) + 1
    with httpx.Client(base_url=airflow.url, trust_env=False, timeout=120) as stranger:
        assert [stranger.get(route).status_code for route in ROUTES] == [401] * len(ROUTES)
        assert stranger.post(ROUTES[-1]).status_code == 401
    assert {airflow.api.send("POST", route).status_code for route in ROUTES[:-1]} == {405}


def test_a_login_that_may_not_read_the_dag_sees_nothing_of_it(airflow):
    passwords = json.loads((airflow.home / "passwords.json").read_text())
    roleless = Api(airflow.url, "roleless", passwords["roleless"])
    page, *reports = (roleless.send("GET", route) for route in ROUTES)
    assert "No pipelines yet" in page.text
    assert [report.status_code for report in reports] == [403] * len(PATHS)


def test_no_route_reads_outside_the_root(airflow, runs, tmp_path):
    (tmp_path / "report.html").write_text("outside")
    linked = Path(latest_run(airflow.config).workspace.runs.url, "linked")
    linked.mkdir()
    (linked / "001").symlink_to(tmp_path)
    for path in ("runs/linked/001/report", "runs/%2E%2E/%2E%2E/report", f"report?run_id=../../../../{tmp_path}"):
        assert airflow.api.send("GET", f"/mlcore/dags/shop/shop/{path}").status_code in (404, 422)
    assert airflow.api.send("GET", "/mlcore/dags/consumer/shop/report?run_id=any").status_code == 404


def test_airflow_listens_on_loopback_only(airflow):
    sockets = [each for process in processes_in(airflow.home) for each in process.net_connections()]
    assert {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN} == {("127.0.0.1", airflow.port)}


def test_a_home_or_a_port_in_use_is_refused(airflow, tmp_path):
    with pytest.raises(ConfigError, match="already running"), LocalAirflow(airflow.home, tmp_path):
        pass
    with pytest.raises(ConfigError, match="another --port"):
        LocalAirflow(tmp_path, tmp_path, port=airflow.port)
