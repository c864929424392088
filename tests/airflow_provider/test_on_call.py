"""The person on call, in a browser. Airflow runs under the FAB auth manager, in an environment without TensorFlow."""

import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import mlcore
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.registry.log import Registry
from mlcore.storage.workspace import Workspace
from mlcore.validation.acceptances import Acceptance
from mlcore_airflow.local import LocalAirflow
from mlcore_airflow.local.api import Api
from mlcore_airflow.local.server import USERNAME
from tests.airflow_provider.projects import DAY, YESTERDAY, write_project
from tests.light_environment import airflow_alone

pytestmark = pytest.mark.integration

WAIT_MS = 120_000
PIPELINE = "/mlcore/dags/shop/shop/"
DAG = """
from mlcore_airflow import retraining_dag

dag = retraining_dag("pipeline.yaml", is_paused_upon_creation=False)
"""
FAB = {
    "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
    "AIRFLOW__FAB__AUTH_RATE_LIMITED": "False",
}


class FabAirflow(LocalAirflow):
    def _migrate(self):
        super()._migrate()
        for name, role in ((USERNAME, "Admin"), ("reader", "Viewer")):
            user = ["-u", name, "-r", role, "-p", self.password, "-e", f"{name}@example.com", "-f", name, "-l", role]
            subprocess.run([*self.command, "users", "create", *user], env=self.environment, check=True)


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

    running = FabAirflow(folder / "home", folder / "dags", settings=FAB)
    running.command = [airflow_alone(folder, "apache-airflow", "apache-airflow-providers-fab<3.13"), "-m", "airflow"]
    with running:
        running.api.wait_for_dag("shop")
        running.workspace, running.first = Workspace.of(config), first
        yield running


@pytest.fixture
def page(airflow):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(base_url=airflow.url).new_page()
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
    models.get_by_role("button", name=label).click()
    models.get_by_role("link", name="All models").wait_for()


def test_a_stopped_day_is_accepted_and_its_model_rolled_back_and_every_page_is_true(airflow, page, tmp_path):
    api, first = airflow.api, airflow.first
    assert not api.wait_for_run("shop", api.trigger("shop"))
    page.goto("/plugin/models")
    models = page.frame_locator("iframe")
    stopped = rf"stopped in validate.*'size'.*mlcore accept \S+pipeline.yaml.*Version {first} is still served"
    expect(models.locator("article")).to_contain_text(re.compile(stopped, re.DOTALL))
    page.screenshot(path=tmp_path / "stopped.png")

    confirm(models, "Accept the day and run again", "Sizes are in grams")
    [rerun] = [each for each in api.runs("shop") if each["conf"].get("accept")]
    assert api.wait_for_run("shop", rerun["dag_run_id"])
    second = api.result("shop", rerun["dag_run_id"], "publish")["version"]
    folder = airflow.workspace.home / "validation/acceptances"
    [acceptance] = [Acceptance.read(folder / name) for name in folder.children()]
    assert (acceptance.by, acceptance.reason) == (USERNAME, "Sizes are in grams")

    page.goto("/plugin/models")
    expect(models.locator(".headline")).to_have_text([str(second), f"Version {second} is live"])
    confirm(models, "Roll back", "They were <b>not</b>")
    expect(models.locator(".headline")).to_have_text([str(first), f"Version {second} was withdrawn and is not served"])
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

    page.set_viewport_size({"width": 390, "height": 800})
    page.get_by_text("Recent runs", exact=True).click()
    expect(page.locator(".runs .badge")).to_have_text(["Rolled back", "Failed", "Live"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.screenshot(path=tmp_path / "narrow.png", full_page=True)
    page.get_by_role("link", name="Report of the live model").click()
    expect(page.locator("h1")).to_have_text(f"Version {first} is live")


def test_a_run_that_fails_before_its_plan_has_its_reason_behind_its_report_link(airflow):
    api, day = airflow.api, YESTERDAY - 30 * DAY
    run_id = api.trigger("shop", date=str(day))
    assert not api.wait_for_run("shop", run_id)
    for path in ("", "report"):
        assert str(day) in api.send("GET", PIPELINE + path, params={"run_id": run_id}).text


def test_only_a_person_who_may_trigger_can_act_and_only_from_the_confirmation(airflow):
    admin, reader = airflow.api, Api(airflow.url, "reader", airflow.password)
    pin = f"{PIPELINE}actions/pin"
    form = {"token": re.search(r'name="token" value="(.*?)"', admin.send("GET", pin).text)[1], "reason": "Sales"}

    seen = reader.send("GET", PIPELINE)
    assert (seen.status_code, "/actions/" in seen.text) == (200, False)
    assert [reader.send(method, pin, data=form).status_code for method in ("GET", "POST")] == [403, 403]
    assert admin.send("POST", pin, data={"reason": "Sales"}).status_code == 403
    assert Registry(airflow.workspace).state().pin is None

    assert [admin.send("POST", pin, data=form).status_code for _ in range(2)] == [303, 303]
    assert Registry(airflow.workspace).state().pin.by == USERNAME
