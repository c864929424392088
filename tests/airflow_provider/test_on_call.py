"""The person on call, in a browser. Airflow runs under the FAB auth manager, in an environment without TensorFlow."""

import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

import mlcore
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.registry.log import Registry
from mlcore.storage.workspace import Workspace
from mlcore.validation.acceptances import Acceptance
from mlcore_airflow.local import LocalAirflow
from mlcore_airflow.local.api import Api, run_path
from mlcore_airflow.local.server import USERNAME
from tests.airflow_provider.on_call import OnCall, text_of
from tests.airflow_provider.projects import DAY, YESTERDAY, write_project
from tests.light_environment import add_to, airflow_alone
from tests.registry import nights
from tests.registry.nights import version
from tests.registry.targets.mlflow_server import QUIET, running_mlflow
from tests.stores import s3, seaweed

__all__ = ["s3", "seaweed"]

pytestmark = pytest.mark.integration

WAIT_MS = 120_000
WHITE = "rgb(255, 255, 255)"
PIPELINE = "/mlcore/dags/shop/shop/"
DAG = """
from mlcore_airflow import retraining_dag

dag = retraining_dag("pipeline.yaml", is_paused_upon_creation=False)
"""
LAKE = "/mlcore/dags/p/p/"
LAKE_PIPELINE = yaml.safe_dump({**yaml.safe_load(nights.PIPELINE), "root": "s3://bucket/root"})
LAKE_DAGS = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from mlcore_airflow import live_model, retraining_dag

dag = retraining_dag("pipeline.yaml", aws_conn_id="lake", schedule=None, is_paused_upon_creation=False)
with DAG("consumer", schedule=[live_model("p")], is_paused_upon_creation=False):
    EmptyOperator(task_id="rescore")
"""
FAB = {
    "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
    "AIRFLOW__FAB__AUTH_RATE_LIMITED": "False",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class FabAirflow(LocalAirflow):
    def _migrate(self):
        super()._migrate()
        user = ["-u", USERNAME, "-r", "Admin", "-p", self.password, "-e", "a@example.com", "-f", "A", "-l", "B"]
        subprocess.run([*self.command, "users", "create", *user], env=self.environment, check=True)

    def user(self, name, role, permissions=()):
        """Logged in. With `permissions`, as pairs of an action and a resource, the role is a new one."""
        if permissions:
            actions = [{"action": {"name": action}, "resource": {"name": on}} for action, on in permissions]
            self.api.request("POST", "/auth/fab/v1/roles", json={"name": role, "actions": actions})
        person = {"username": name, "first_name": name, "last_name": role, "email": f"{name}@example.com"}
        person |= {"password": self.password, "roles": [{"name": role}]}
        self.api.request("POST", "/auth/fab/v1/users", json=person)
        return Api(self.url, name, self.password)


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    """One night has gone live, and yesterday's sizes are a thousand times larger."""
    folder = tmp_path_factory.mktemp("on-call")
    (folder / "dags").mkdir()
    settings = {
        "data": {"path": "data/{date}/*.csv", "window_days": 6},
        "gate": {},
        "schedule": {"cron": None, "wait_hours": 0.0001},
        "stages": {"default": {"python": sys.executable}},
    }
    file = write_project(folder / "dags", days=7, **settings)
    newest = file.parent / f"data/{YESTERDAY}/rows.csv"
    pd.read_csv(newest).eval("size = size * 1000").to_csv(newest, index=False)
    file.with_name("dag.py").write_text(DAG)
    config = mlcore.load_config(file)
    first = mlcore.run(config, YESTERDAY - DAY).version
    # The accepted day's stages are cached here, so that Airflow's tasks need not each import TensorFlow.
    rehearsal = plan(config, YESTERDAY, accept=True)
    run_stage(rehearsal, "refit")
    rehearsal.folder.parent.delete()
    (Workspace.of(config).home / "validation/acceptances").delete()

    (folder / "dags/lake").mkdir()
    (folder / "dags/lake/pipeline.yaml").write_text(LAKE_PIPELINE)
    (folder / "dags/lake/dag.py").write_text(LAKE_DAGS)

    running = FabAirflow(folder / "home", folder / "dags", settings=FAB)
    python = airflow_alone(folder, "apache-airflow", "apache-airflow-providers-fab<3.13", "boto3")
    running.command = [python, "-m", "airflow"]
    with running:
        running.api.wait_for_dag("shop")
        running.workspace, running.first = Workspace.of(config), first
        yield running


@pytest.fixture(scope="module")
def lake_connection(airflow, seaweed):
    fields = json.loads(seaweed.connection)
    airflow.api.request(
        "POST", "connections", json={**fields, "connection_id": "lake", "extra": json.dumps(fields["extra"])}
    )
    for name in ("p", "consumer"):
        airflow.api.wait_for_dag(name)


@pytest.fixture
def lake(lake_connection, s3, tmp_path, monkeypatch):
    """An empty store on S3, for made-up nights. Airflow has its key only as a connection."""
    store = OnCall(tmp_path, "s3://bucket/root").replace_heavy_stages(monkeypatch)
    store.workspace.home.delete()
    return store


@pytest.fixture
def page(airflow):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(base_url=airflow.url, color_scheme="null").new_page()
        page.context.set_default_timeout(WAIT_MS)
        expect.set_options(timeout=WAIT_MS)
        page.goto("/auth/login/")
        page.locator("input[name=username]").fill(USERNAME)
        page.locator("input[name=password]").fill(airflow.password)
        page.locator("[type=submit]").click()
        page.get_by_role("link", name="Models").wait_for()
        yield page


def confirm(models, label, reason):
    models.get_by_role("link", name=label).click()
    models.get_by_label("Reason").fill(reason)
    models.get_by_role("button", name=label).dblclick()
    models.get_by_role("link", name="All models").wait_for()


def confirmation(api, address, **fields):
    return {"token": re.search(r'name="token" value="(.*?)"', api.send("GET", address).text)[1], **fields}


def background_of(page, selector):
    page.locator(selector).wait_for()
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


def test_a_stopped_day_is_accepted_and_its_model_rolled_back_and_every_page_is_true(airflow, page, tmp_path):
    api, first = airflow.api, airflow.first
    assert not api.wait_for_run("shop", api.trigger("shop"))
    page.goto("/plugin/models")
    models = page.frame_locator("iframe")
    stopped = rf"stopped in validate.*'size'.*mlcore accept \S+pipeline.yaml.*Version {first} is still served"
    expect(models.locator("article", has_text="shop")).to_contain_text(re.compile(stopped, re.DOTALL))
    page.screenshot(path=tmp_path / "stopped.png")

    confirm(models, "Accept the day and run again", "Sizes are in grams")
    [rerun] = [each for each in api.runs("shop") if each["conf"].get("accept")]
    assert api.wait_for_run("shop", rerun["dag_run_id"])
    second = api.result("shop", rerun["dag_run_id"], "publish")["version"]
    folder = airflow.workspace.home / "validation/acceptances"
    [acceptance] = [Acceptance.read(folder / name) for name in folder.children()]
    assert (acceptance.by, acceptance.reason) == (USERNAME, "Sizes are in grams")

    page.goto("/plugin/models")
    headlines = models.locator("article", has_text="shop").locator(".headline")
    expect(headlines).to_have_text([str(second), f"Version {second} is live"])
    confirm(models, "Roll back", "They were <b>not</b>")
    expect(headlines).to_have_text([str(first), f"Version {second} was withdrawn and is not served"])
    assert airflow.workspace.serving.children() == [str(first)]
    events = api.request("GET", "assets/events", params={"order_by": "timestamp"})["asset_events"]
    assert [event["extra"]["version"] for event in events] == [second, first]
    page.screenshot(path=tmp_path / "rolled-back.png")

    models.get_by_role("link", name="Report of this run").click()
    page.wait_for_url(re.compile("/report$"))
    withdrawn = rf"Live now: {first}.*{second} was withdrawn.*by {USERNAME}.*were <b>not</b>.*This run made it live"
    expect(page.locator("header")).to_contain_text(re.compile(withdrawn, re.DOTALL))
    page.screenshot(path=tmp_path / "report.png")
    page.get_by_role("link", name="Model card").click()
    expect(page.locator("main")).to_contain_text(f"Withdrawn by {USERNAME}. They were <b>not</b>")
    page.screenshot(path=tmp_path / "card.png", full_page=True)
    page.get_by_role("link", name="shop", exact=True).click()

    page.evaluate("localStorage.setItem('theme', 'dark')")
    page.set_viewport_size({"width": 390, "height": 800})
    page.get_by_text("Recent runs", exact=True).click()
    expect(page.locator(".runs .badge")).to_have_text(["Rolled back", "Failed", "Live"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.screenshot(path=tmp_path / "narrow.png", full_page=True)
    expect(page.locator("main")).to_contain_text(re.compile(f"{USERNAME} accepted the data of .*: Sizes are in grams"))
    page.get_by_role("link", name="Report of the live model").click()
    expect(page.locator("h1")).to_have_text(f"Version {first} is live")
    assert background_of(page, "h1") != WHITE
    page.get_by_role("link", name="shop", exact=True).click()
    assert background_of(page, "article") != WHITE
    page.evaluate("localStorage.setItem('theme', 'light')")
    page.get_by_role("link", name="Model card", exact=True).click()
    assert background_of(page, "h1") == WHITE


def test_a_run_that_fails_before_its_plan_has_its_reason_behind_its_report_link(airflow):
    api, day = airflow.api, YESTERDAY - 30 * DAY
    run_id = api.trigger("shop", date=str(day))
    assert not api.wait_for_run("shop", run_id)
    for path in ("", "report"):
        assert str(day) in api.send("GET", PIPELINE + path, params={"run_id": run_id}).text


def test_only_a_person_who_may_trigger_can_act_and_only_from_the_confirmation(airflow):
    admin, reader = airflow.api, airflow.user("reader", "Viewer")
    pin = f"{PIPELINE}actions/pin"
    form = confirmation(admin, pin, reason="Sales")

    seen = reader.send("GET", PIPELINE)
    assert (seen.status_code, "/actions/" in seen.text) == (200, False)
    assert [reader.send(method, pin, data=form).status_code for method in ("GET", "POST")] == [403, 403]
    assert admin.send("POST", pin, data={"reason": "Sales"}).status_code == 403
    assert Registry(airflow.workspace).state().pin is None

    assert [admin.send("POST", pin, data=form).status_code for _ in range(2)] == [303, 303]
    assert admin.send("POST", pin, data={**form, "reason": "Another"}).status_code == 409
    assert [each.by for each in Registry(airflow.workspace).state().history if each.pinned] == [USERNAME]


def test_the_pages_are_drawn_from_s3_and_a_wrong_address_gets_a_page_too(airflow, lake):
    run, api = lake.night(1), airflow.api
    shown = {
        "": f"Version {version(1)} is live",
        f"{lake.workspace.home.relative(run.folder)}/report": "This run made it live",
        f"cards/{version(1)}": "Model card of p",
        **dict.fromkeys(["cards/first", "cards/1", "runs/a b/001/report", "report", "other"], "Nothing here"),
    }
    assert [path for path, words in shown.items() if words not in text_of(api.send("GET", LAKE + path).text)] == []


def test_a_rollback_that_is_sent_twice_at_once_is_done_once_and_starts_the_dag_that_waits(airflow, lake):
    api, address = airflow.api, f"{LAKE}actions/rollback"
    for number in (1, 2, 3):
        lake.night(number)
    form, earlier = confirmation(api, address, reason="Prices are off"), len(api.runs("consumer"))
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: api.send("POST", address, data=form).status_code, range(2))) == [303, 303]
    assert (lake.served(), len(lake.state().rollbacks)) == ([version(1), version(2)], 1)
    api.wait_until(lambda: len(api.runs("consumer")) > earlier, "the consumer to start")
    run_id = api.runs("consumer")[0]["dag_run_id"]
    assert api.wait_for_run("consumer", run_id)
    events = api.request("GET", f"{run_path('consumer', run_id)}/upstreamAssetEvents")["asset_events"]
    assert ([each["extra"]["version"] for each in events], len(api.runs("consumer"))) == ([version(2)], earlier + 1)


def test_a_person_with_rights_to_one_dag_sees_and_acts_on_that_one_alone(airflow, lake):
    lake.night(1), lake.night(2, promote=False)
    reads = [("can_read", "DAG:p"), ("can_read", "DAG:shop")]
    outsider = airflow.user("outsider", "Lake reader", reads[:1])
    operator = airflow.user("operator", "Lake operator", [*reads, ("can_edit", "DAG:p"), ("can_create", "DAG Runs")])

    models = outsider.send("GET", "/mlcore/").text
    assert (LAKE in models, "shop" in models, "/actions/" in models) == (True, False, False)
    paths = ("", f"cards/{airflow.first}", "report?run_id=any", "actions/pin")
    assert {outsider.send("GET", PIPELINE + path).status_code for path in paths} == {403}

    assert set(re.findall(r"/dags/(\w+)/\w+/actions/", operator.send("GET", "/mlcore/").text)) == {"p"}
    address = f"{LAKE}actions/promote-{version(2)}"
    form = confirmation(operator, address, reason="Try it", rollout="share", percent="5")
    assert [each.send("POST", address, data=form).status_code for each in (outsider, operator)] == [403, 303]
    assert operator.send("POST", f"{PIPELINE}actions/unpin", data=form).status_code == 403
    assert (lake.state().trial.traffic, lake.state().live) == (0.05, version(1))

    lake.night(3, "gate.approval={}", answer=(False, "ana", "Recall fell"))
    address = f"{LAKE}actions/promote-{version(3)}"
    assert [each.send("GET", address).status_code for each in (operator, airflow.api)] == [403, 200]


def test_a_run_that_waits_names_its_day_and_path_and_a_mistyped_form_is_listed(airflow, lake):
    api = airflow.api
    lake.night(1)
    waiting, mistyped = api.trigger("p", date="2020-02-02"), api.trigger("p", date="2020-02-01", epoch=3)
    assert not api.wait_for_run("p", mistyped)
    api.wait_until(lambda: api.tasks("p", waiting)["wait_for_data"]["state"] == "up_for_reschedule", "the sensor")
    shown = text_of(api.send("GET", LAKE).text)
    assert re.search(r"It waits for its data. The partition for 2020-02-02 .*/data/2020-02-02/", shown)
    assert re.search(r"Recent runs Failed 2020-02-01 .* no field 'epoch'", shown)
    api.request("PATCH", run_path("p", waiting), json={"state": "failed"})


@pytest.mark.engine
def test_a_rollback_on_the_page_moves_the_alias_in_mlflow(airflow, lake, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    add_to(airflow.command[0], "mlflow-skinny")
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    with running_mlflow(tmp_path) as url:
        for number in (1, 2):
            lake.night(number, f"publish.mlflow.tracking_uri={url}")
        client, address = MlflowClient(url, url), f"{LAKE}actions/rollback"
        assert client.get_model_version_by_alias("p", "live").tags["mlcore.version"] == str(version(2))
        form = confirmation(airflow.api, address, reason="Prices are off")
        assert airflow.api.send("POST", address, data=form).status_code == 303
        assert client.get_model_version_by_alias("p", "live").tags["mlcore.version"] == str(version(1))
