"""A real Airflow as people use it: in a browser, approving models, and clearing tasks."""

import re
import shutil

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from mlcore.config import load_config
from mlcore.runs.run import latest_run
from mlcore_airflow.local import LocalAirflow
from mlcore_airflow.local.api import run_path
from mlcore_airflow.local.server import USERNAME
from tests.airflow_provider.projects import DAY, SCRIPT, YESTERDAY, change, window_of
from tests.gcs_emulator import Emulator
from tests.vertex_emulator import VertexEmulator

pytestmark = pytest.mark.integration

PAGE_SECONDS = 120
DAG = """
from mlcore_airflow import retraining_dag

dag = retraining_dag("pipeline.yaml", dag_id={name!r}, is_paused_upon_creation=False)
"""
PIPELINES = {
    "browsed": {},
    "approved": {"gate": {"approval": {}}},
    "unanswered": {"gate": {"approval": {"timeout_hours": 0.002}}},
    "cleared": {
        "model": {"type": "network", "hidden_units": [8]},
        "train": {"epochs": 1_000_000, "early_stopping": False, "checkpoint_steps": 200},
    },
    "remote": {"stages": {"validate": {"launcher": "vertex", "project": "acme", "region": "us-east1", "image": "a"}}},
}


@pytest.fixture(scope="module")
def airflow(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("in-use")
    configs = {}
    for name, settings in PIPELINES.items():
        file = shutil.copytree(prepared, folder / "dags" / name) / "pipeline.yaml"
        change(file, schedule={"cron": None}, **settings)
        if name == "remote":
            endless = folder / "endless"
            endless.write_text("#!/bin/sh\nexec sleep 600\n")
            endless.chmod(0o755)
            change(file, stages={"default": {"python": str(endless)}})
            file.write_text(f"{file.read_text()}root: gs://bucket/root\n")
        file.with_name("dag.py").write_text(DAG.format(name=name))
        configs[name] = load_config(file)
    settings = {"AIRFLOW__SCHEDULER__TRIGGER_TIMEOUT_CHECK_INTERVAL": "1"}
    with Emulator("bucket") as storage, VertexEmulator() as vertex:
        settings |= {"STORAGE_EMULATOR_HOST": storage.url, "VERTEX_EMULATOR_HOST": vertex.url}
        with LocalAirflow(folder / "home", folder / "dags", settings=settings) as running:
            running.configs, running.vertex = configs, vertex
            for name in PIPELINES:
                running.api.wait_for_dag(name)
            yield running


@pytest.fixture
def page(airflow):
    chromium = shutil.which("chromium")
    assert chromium, "This test needs the system package chromium."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        # An emulated colour scheme would overrule the one that a frame takes from Airflow's page.
        page = browser.new_context(base_url=airflow.url, color_scheme="null").new_page()
        page.context.set_default_timeout(PAGE_SECONDS * 1000)
        yield page


def test_a_person_triggers_a_run_and_reads_its_report_and_the_models_page(airflow, page, tmp_path):
    day = YESTERDAY - DAY
    dialogs = []
    page.context.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    page.goto("/dags/browsed")
    page.locator("input[name=username]").fill(USERNAME)
    page.locator("input[name=password]").fill(airflow.password)
    page.locator("button[type=submit]").click()

    page.get_by_test_id("trigger-dag-button").click()
    page.locator("#element_date").fill(str(day))
    page.get_by_role("button", name="Release").click()
    page.get_by_text("Yes, unless this is a backfill").wait_for()
    page.screenshot(path=tmp_path / "form.png")
    page.get_by_test_id("trigger-dag-submit").click()
    run_id = airflow.api.wait_until(lambda: airflow.api.runs("browsed"), "the run to be created")[0]["dag_run_id"]
    assert airflow.api.wait_for_run("browsed", run_id)
    result = airflow.api.result("browsed", run_id, "publish")
    assert (result["date"], result["status"]) == (str(day), "live")
    assert latest_run(airflow.configs["browsed"]).result().partitions == window_of(day)

    page.goto(f"/{run_path('browsed', run_id).replace('dagRuns', 'runs')}/tasks/train/details")
    page.get_by_role("link", name="Run report").click()
    page.wait_for_url(re.compile("/report"))
    page.screenshot(path=tmp_path / "report.png")
    report = page.locator("main:has(header)").inner_text()
    assert str(result["version"]) in report
    assert SCRIPT in report

    page.go_back()
    page.get_by_role("link", name="Models").click()
    models = page.frame_locator("iframe")
    models.get_by_role("link", name="in browsed").click()
    card = models.locator("article")
    # The card is there as soon as the browser has parsed its heading, which can be before the rest.
    went_live = re.compile(rf"Version {result['version']} is live.*This run made it live", re.DOTALL)
    expect(card).to_contain_text(went_live, use_inner_text=True, timeout=PAGE_SECONDS * 1000)
    page.screenshot(path=tmp_path / "models.png")
    page.evaluate("localStorage.setItem('theme', 'dark')")
    page.reload()
    is_dark = "matchMedia('(prefers-color-scheme: dark)').matches"
    airflow.api.wait_until(lambda: card.evaluate(is_dark), "the Models page to follow Airflow's theme", PAGE_SECONDS)
    page.screenshot(path=tmp_path / "models-dark.png")
    card.get_by_role("link", name="Report of the live model").click()
    page.get_by_text(SCRIPT).first.wait_for(state="attached")
    assert dialogs == []


def test_a_model_goes_live_when_approved_and_is_only_recorded_when_nobody_answers(airflow):
    api = airflow.api
    approved, unanswered = api.trigger("approved"), api.trigger("unanswered")
    api.wait_until(lambda: api.tasks("approved", approved)["approve"]["state"] == "awaiting_input", "the question")
    question = f"{run_path('approved', approved)}/taskInstances/approve/-1/hitlDetails"
    body = api.request("GET", question)["body"]
    assert "| auc |" in body
    report = re.search(r"\[Open the report\]\((.*?)\)", body)[1].removeprefix(airflow.url)
    assert "Approve or refuse" in api.send("GET", report).text
    assert "Needs approval" in api.send("GET", "/mlcore/").text
    # If the answer comes before the scheduler has seen the task pause, Airflow retries the task and asks again.
    paused, log = "TaskInstance Finished: dag_id=approved, task_id=approve,", airflow.home / "logs/scheduler.log"
    api.wait_until(lambda: paused in log.read_text(), "the scheduler to see the pause")
    api.request("PATCH", question, json={"chosen_options": ["Approve"]})

    assert api.wait_for_run("approved", approved)
    assert api.result("approved", approved, "publish")["status"] == "live"
    assert latest_run(airflow.configs["approved"]).result().partitions == window_of(YESTERDAY)
    assert f"Approved by {USERNAME}" in api.send("GET", report).text
    assert api.wait_for_run("unanswered", unanswered)
    result = api.result("unanswered", unanswered, "publish")
    assert (result["status"], "nobody approved it in time" in result["reason"]) == ("passed", True)


@pytest.mark.engine
def test_clearing_a_training_ends_its_process_and_the_next_try_resumes(airflow):
    api, config = airflow.api, airflow.configs["cleared"]
    run_id = api.trigger("cleared")
    api.wait_until(lambda: api.tasks("cleared", run_id)["train"]["state"] == "running", "training to start")
    folder = latest_run(config).folder.url

    def trainers():
        return [each for each in psutil.process_iter(["cmdline"]) if (each.info["cmdline"] or [])[-1:] == [folder]]

    def logged(pattern):
        return any(re.search(pattern, line, re.IGNORECASE) for line in api.log("cleared", run_id, "train"))

    api.wait_until(lambda: logged(r"step 400\b"), "two checkpoints")
    first_try = trainers()
    assert len(first_try) == 1
    api.request("POST", "dags/cleared/clearTaskInstances", json={
        "dag_run_id": run_id, "task_ids": ["train"], "dry_run": False, "only_failed": False,
    })  # fmt: skip
    api.wait_until(lambda: not set(first_try) & set(trainers()), "the process to end", seconds=120)
    api.wait_until(lambda: api.tasks("cleared", run_id)["train"]["try_number"] == 2, "the second try")
    api.wait_until(lambda: logged("resum"), "training to resume")

    api.request("PATCH", run_path("cleared", run_id), json={"state": "failed"})
    api.wait_until(lambda: not trainers(), "the process to end", seconds=120)
    assert latest_run(config).stage("train") is None


@pytest.mark.engine
def test_a_remote_job_outlives_an_evicted_task_and_ends_with_a_cleared_one(airflow):
    api, jobs = airflow.api, airflow.vertex.jobs
    run_id = api.trigger("remote")

    def task():
        return api.tasks("remote", run_id)["validate"]

    def wait_for_log(words):
        api.wait_until(lambda: task()["state"] == "running", "the task to start")
        api.wait_until(lambda: any(words in line for line in api.log("remote", run_id, "validate")), words)

    def clear():
        body = {"dag_run_id": run_id, "task_ids": ["validate"], "dry_run": False, "only_failed": False}
        api.request("POST", "dags/remote/clearTaskInstances", json=body)

    wait_for_log("Vertex AI: running")
    psutil.Process(task()["pid"]).terminate()
    api.wait_until(lambda: task()["state"] == "up_for_retry", "the task to end")
    clear()
    wait_for_log("Its log is at")
    assert [job.cancelled for job in jobs] == [False]

    clear()
    api.wait_until(lambda: jobs[0].cancelled, "the job to be cancelled", seconds=120)
    api.request("PATCH", run_path("remote", run_id), json={"state": "failed"})
