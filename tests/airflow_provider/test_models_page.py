import datetime as dt
import re
import shutil

import pytest

import mlcore
from mlcore.config import load_config
from mlcore.errors import DataError
from mlcore.monitoring.history import History
from mlcore.pipeline.commands.intervene import rollback
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.targets import TARGETS
from mlcore.records.monitoring import Alert, Monitored, MonitoredDay
from mlcore.records.registry import LogEntry
from mlcore.records.run import Failure
from mlcore.registry.log import Registry
from mlcore.runs.run import latest_run
from mlcore.storage.workspace import Workspace
from mlcore_airflow.ui.actions import actions_for
from mlcore_airflow.ui.catalog import DagRun, Listing
from mlcore_airflow.ui.chart import chart_of
from mlcore_airflow.ui.overview import read_overview, settings_of
from mlcore_airflow.ui.pages import models_page
from tests.airflow_provider.projects import DAY, SCRIPT, YESTERDAY, window_of
from tests.registry.targets import pointer_target


def listing(config, run_id=None, state=None, paused=False, **fields):
    runs = [DagRun(run_id, state, dt.datetime.now(dt.UTC), **fields)] if run_id else []
    return Listing("shop", Workspace.of(config), runs, paused)


def test_the_page_follows_promotions_and_a_rollback(project):
    config = load_config(project)
    first, second = (mlcore.run(config, day, skip_gate=True).version for day in (YESTERDAY - DAY, YESTERDAY))
    shop = listing(config, latest_run(config).plan.run_id, "success")
    overview = read_overview(shop)
    assert (overview.live.number, overview.last.kind) == (second, "live")
    assert {day.status for day in map(overview.days.get, window_of(YESTERDAY))} == {"trained"}

    now = dt.datetime.now(dt.UTC)
    Registry(shop.workspace).change(lambda state: LogEntry(time=now, withdrawn=[second]))
    overview = read_overview(shop)
    assert (overview.live.number, overview.live_since, overview.last.kind) == (first, now, "withdrawn")
    points = chart_of(overview).points
    assert [point.kind for point in points] == ["live", "withdrawn"]
    assert all(0 <= point.x <= 100 and 0 <= point.y <= 100 for point in points)
    assert len(set(re.findall(r'href="[^"]*/001/report"', models_page([shop])))) == 2


def test_a_broken_day_and_a_missing_one_are_marked_and_the_reason_stays_text(untrained):
    shutil.rmtree(untrained.parent / f"data/{YESTERDAY - DAY}")
    config = load_config(untrained)
    run = plan(config, run_id="night")
    failure = Failure(
        stage="validate", error="DataError", message=f'"{SCRIPT}', retryable=False, exit_status=DataError.exit_status
    )
    failure.write(run.folder / "failure.json")

    shop = listing(config, "night", "failed")
    assert {date: day.status for date, day in read_overview(shop).days.items()} == {
        YESTERDAY - DAY: "missing",
        YESTERDAY: "left out",
    }
    page = models_page([shop])
    assert SCRIPT not in page
    assert "&#34;&lt;script&gt;" in page


@pytest.mark.parametrize(("state", "kind"), [("running", "unfinished"), ("failed", "failed")])
def test_a_night_that_got_no_plan_is_not_passed_over(untrained, state, kind):
    config = load_config(untrained)
    plan(config, run_id="the night before")
    last = read_overview(listing(config, "night", state)).last
    assert (last.run_id, last.kind) == ("night", kind)


def test_an_unreadable_store_does_not_hide_the_others(untrained, tmp_path):
    damaged = load_config(untrained, root=tmp_path / "damaged")
    (Workspace.of(damaged).registry / "log/00000001.json").write_bytes(b"{")
    page = models_page([listing(damaged), listing(load_config(untrained))])
    assert "The store cannot be read" in page
    assert "Nothing is served" in page


@pytest.mark.parametrize(
    ("state", "fields", "words"),
    [
        ("queued", {"paused": True}, "The DAG is paused, so the run cannot go on"),
        ("running", {"task": "wait_for_data"}, "It waits for its data."),
        ("running", {"task": "approve", "awaits_approval": True}, "/dags/shop/runs/night/required_actions"),
        ("failed", {"task": "plan", "failure": "There are no files."}, "There are no files."),
    ],
)
def test_the_page_says_what_only_airflow_knows(untrained, state, fields, words):
    assert words in models_page([listing(load_config(untrained), "night", state, **fields)])


def test_a_run_from_the_command_line_is_the_last_run_and_a_backfill_is_not(project):
    config = load_config(project)
    shop = listing(config, "night", "failed")
    mlcore.run(config, YESTERDAY, skip_gate=True)
    mlcore.run(config, YESTERDAY, skip_gate=True)
    mlcore.run(config, YESTERDAY - DAY, promote=False)
    last = read_overview(shop).last
    assert (last.date, last.dag_run, last.headline) == (YESTERDAY, None, "Its model is live")


def test_many_pipelines_get_a_line_each_with_trouble_first(untrained, tmp_path):
    configs = [load_config(untrained, [f"name=shop{index}"]) for index in range(5)]
    page = models_page([listing(each, "night", "failed" if each.name == "shop3" else "running") for each in configs])
    assert re.findall(r">(shop\d) <small>", page) == ["shop3", "shop0", "shop1", "shop2", "shop4"]
    assert "<article" not in page


def test_the_chart_leads_with_the_served_scores_and_an_alert_is_trouble(project):
    config = load_config(project)
    version = mlcore.run(config, YESTERDAY - DAY).version
    day = MonitoredDay(date=YESTERDAY, version=version, metrics={"auc": 0.61}, metric="auc", direction="max")
    alert = Alert(kind="limit", date=YESTERDAY, since=YESTERDAY, version=version, message="The auc is too low.")
    History(Workspace.of(config)).store_latest(Monitored(date=YESTERDAY, days=[day], alerts=[alert]))
    page = models_page([listing(config)])
    for words in (
        "Model alert",
        "The auc is too low.",
        "Daily auc of the served model",
        f"0.6100, served by {version}",
    ):
        assert words in page


def test_an_alert_on_age_ends_when_another_version_is_live(project):
    config = load_config(project)
    old = mlcore.run(config, YESTERDAY - DAY).version
    mlcore.run(config, YESTERDAY, skip_gate=True)
    alert = Alert(kind="age", date=YESTERDAY, since=YESTERDAY, version=old, message="It is old.")
    History(Workspace.of(config)).store_latest(Monitored(date=YESTERDAY, days=[], alerts=[alert]))
    assert read_overview(listing(config)).alerts == []


def test_an_experiment_hides_no_failed_night_and_does_not_choose_the_targets_of_a_rollback(project):
    night = plan(load_config(project, ["publish.mlflow.tracking_uri=http://127.0.0.1:1"]), run_id="night")
    shop = listing(night.config, "night", "failed")
    plan(load_config(project))
    mlcore.run(project, promote=False)
    last = read_overview(shop).last
    assert (last.run_id, last.kind) == ("night", "failed")
    assert settings_of(shop).publish == night.config.publish


def test_a_target_that_missed_a_rollback_is_trouble_until_it_is_updated(project, monkeypatch):
    monkeypatch.setitem(TARGETS, "pointer", pointer_target)
    config = load_config(project)
    first, _ = (mlcore.run(config, day, skip_gate=True).version for day in (YESTERDAY - DAY, YESTERDAY))
    shop, home = listing(config), Workspace.of(config).home
    (home / "down").write_bytes(b"")
    with pytest.raises(mlcore.MlcoreError, match="No answer"):
        rollback(config)
    page = models_page([shop], may_act=lambda _: True)
    assert all(each in page for each in ("Target behind", "pointer may still serve", "actions/update-targets"))
    (home / "down").delete()
    actions_for(shop, read_overview(shop))["update-targets"].perform("ana", "It is back")
    assert (int((home / "pointer").read_bytes()), read_overview(shop).targets_behind) == (first, [])
