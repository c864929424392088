import datetime as dt
import re

import pytest
from airflow.providers.standard.operators import hitl
from airflow.sdk.exceptions import TaskAwaitingInput

from mlcore.errors import DataError, MlcoreError
from mlcore.monitoring.history import History
from mlcore.pipeline.commands.intervene import accept_day, pin, promote, rollback, unpin
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.targets import TARGETS
from mlcore.records.monitoring import Alert, Monitored, MonitoredDay, Traffic, TrialTraffic, VersionScore
from mlcore.serving.score_log import ScoredDay, ScoredDays, ScoreLog
from mlcore.storage import locate
from mlcore.storage.workspace import Workspace
from mlcore_airflow import retraining_dag
from mlcore_airflow.operators.planning import reference_to
from mlcore_airflow.ui.catalog import DagRun, Listing
from mlcore_airflow.ui.chart import chart_of
from mlcore_airflow.ui.pages import models_page
from tests.airflow_provider import contexts
from tests.airflow_provider.on_call import OnCall, header_of, now, text_of
from tests.airflow_provider.projects import SCRIPT
from tests.registry.nights import day, version
from tests.registry.targets import pointer_target

A, B = version(1), version(2)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    return OnCall(tmp_path, str(tmp_path / "root")).replace_heavy_stages(monkeypatch)


def monitored(shop, days=(), alerts=()):
    History(shop.workspace).store_latest(Monitored(date=day(9), days=days, alerts=alerts))


def served(number, by, auc, **fields):
    return MonitoredDay(date=day(number), version=by, metrics={"auc": auc}, metric="auc", direction="max", **fields)


def test_the_page_follows_promotions_and_a_rollback(shop):
    shop.night(1), shop.night(2)
    assert shop.troubles() == {"OK": f"Version {B} is live."}
    rollback(shop.config())
    points = chart_of(shop.overview()).points
    assert [point.kind for point in points] == ["live", "withdrawn"]
    assert all(0 <= point.x <= 100 and 0 <= point.y <= 100 for point in points)
    assert len(set(re.findall(r'href="[^"]*/001/report"', shop.html()))) == 2


def test_a_broken_day_and_a_missing_one_are_marked_and_the_reason_stays_text(shop):
    shop.write_day(1), shop.write_day(3)
    plan(shop.config(), day(3)).record_failure(DataError(f'"{SCRIPT} `a{SCRIPT}`'), "validate")
    assert {date: each.status for date, each in shop.overview().days.items()} == {day(2): "missing", day(3): "left out"}
    page = shop.html()
    assert SCRIPT not in page
    assert "&#34;&lt;script&gt;alert(1)&lt;/script&gt; <code>a&lt;script&gt;" in page


@pytest.mark.parametrize(("state", "kind"), [("running", "unfinished"), ("failed", "failed")])
def test_a_night_that_got_no_plan_is_not_passed_over(shop, state, kind):
    shop.night(1)
    shop.in_airflow("night", state)
    overview = shop.overview()
    assert (overview.last.run_id, [each.kind for each in overview.runs]) == ("night", [kind, "live"])


def test_an_unreadable_store_does_not_hide_the_others(shop, tmp_path):
    damaged = Workspace(locate(tmp_path / "damaged"))
    (damaged.registry / "log/00000001.json").write_bytes(b"{")
    page = models_page([Listing("damaged", damaged), shop.listing()])
    assert "The store cannot be read" in page
    assert "Nothing is served" in page


@pytest.mark.parametrize(
    ("state", "fields", "words"),
    [
        ("queued", {}, "It waits for a worker"),
        ("running", {"task": "wait_for_data", "reason": "No data/a.csv."}, "It waits for its data. No data/a.csv."),
        ("running", {"task": "approve", "awaits_approval": True}, "/dags/p/runs/night/required_actions"),
        ("failed", {"task": "plan", "reason": "There are no files."}, "There are no files."),
        ("queued", {"by": "ana", "conf": {"accept": True, "accept_reason": "Grams"}}, "ana started it to accept"),
    ],
)
def test_the_page_says_what_only_airflow_knows(shop, state, fields, words):
    shop.in_airflow("night", state, **fields)
    assert words in shop.html()
    assert "OK" not in shop.troubles()


def test_a_paused_dag_is_said_to_hold_its_run(shop):
    shop.in_airflow("night", "queued")
    assert "The DAG is paused, so the run cannot go on" in shop.page(paused=True)


def test_a_run_that_is_cleared_from_its_plan_leaves_its_failure_behind(shop):
    shop.stopped(1, run_id="night")
    shop.in_airflow("night", "running", task="plan", is_before_plan=True)
    assert ("Run failed" in shop.troubles(), "accept" in shop.actions()) == (False, False)


@pytest.mark.parametrize(
    ("number", "options"), [(1, {}), (3, {}), (4, {"promote": False})], ids=["older", "goes live", "experiment"]
)
def test_a_failed_night_and_its_remedy_stand_until_that_day_or_a_later_one_is_run(shop, number, options):
    shop.night(2)
    shop.in_airflow("night", "failed")
    shop.stopped(4, run_id="night")
    shop.in_airflow("manual", "queued", conf={"date": str(day(number)), "promote": options.get("promote", "auto")})
    assert "Sizes have grown" in shop.troubles()["Run failed"]
    shop.night(number, run_id="manual", **options)
    shop.in_airflow("manual", "success")
    assert "Sizes have grown" in shop.troubles()["Run failed"]
    assert re.search(rf"mlcore accept.*Accept the day and run again A run since then, for {day(number)}", shop.page())

    shop.night(4)
    assert (list(shop.troubles()), "accept" in shop.actions()) == (["OK"], False)


def test_a_long_backfill_does_not_push_the_failed_night_out(shop):
    shop.in_airflow("night", "failed")
    shop.stopped(3, run_id="night")
    for _ in range(16):
        plan(shop.config(), day(3), promote=False)
    assert "Run failed" in shop.troubles()


def test_a_mistyped_form_is_listed_and_a_mistyped_year_does_not_outlast_the_next_night(shop):
    shop.in_airflow("typo", "failed", conf={"date": "2999-01-01"}, task="plan", reason="It is in the future.")
    assert "It is in the future." in shop.troubles()["Run failed"]
    shop.night((shop.config().schedule.default_date() - day(0)).days)
    assert list(shop.troubles()) == ["OK"]
    assert re.search("Recent runs.* Failed 2999-01-01 .*It is in the future", text_of(shop.html()))


def test_many_pipelines_get_a_line_each_with_trouble_first(tmp_path):
    def listing(index):
        runs = [DagRun("night", "failed" if index == 3 else "running", now())]
        return Listing("all", Workspace(locate(tmp_path / f"shop{index}")), runs)

    page = models_page([listing(index) for index in range(5)])
    assert re.findall(r">(shop\d) <small>", page) == ["shop3", "shop0", "shop1", "shop2", "shop4"]
    assert "<article" not in page


def test_served_scores_can_be_read_without_hovering_and_an_alert_is_trouble(shop):
    shop.night(1)
    alert = Alert(kind="limit", date=day(3), since=day(3), version=A, message="The auc is too low.")
    monitored(shop, [served(2, A, 0.72), served(3, A, 0.61)], [alert])
    assert shop.troubles() == {"Model alert": "The auc is too low."}
    assert f"{day(3)} {A} 0.6100 {day(2)} {A} 0.7200" in text_of(shop.html())


def test_the_alerts_of_another_version_are_gone_or_name_it(shop):
    shop.night(1), shop.night(2)
    alerts = [Alert(kind=kind, date=day(3), since=day(3), version=B, message=f"<{kind}>") for kind in ("decay", "age")]
    monitored(shop, [served(3, B, 0.5)], alerts)
    shop.night(3)
    assert f"raised while version {B} was live. <decay>" in shop.page()
    assert "<age>" not in shop.page()
    rollback(shop.config(), A)
    assert not re.search("<decay>|Model alert|it served with", shop.page())


def test_a_card_shows_the_pin_that_stands(shop):
    config = shop.config()
    shop.night(1)
    pin(config, reason="Lifted since", by="ana"), unpin(config)
    shop.night(2)
    pin(config, reason="Sales week", by="bo")
    rollback(config)
    for shown in (header_of(shop.card(A)), shop.page()):
        assert re.search(r"Pinned by bo on .* UTC\. Sales week\.", shown)
        assert "Lifted since" not in shown
    assert text_of(shop.card(A)).endswith(f"The pin of bo came along from version {B}: Sales week.")


@pytest.mark.parametrize("badge", ["Model rejected", "Run failed"])
def test_a_rollback_after_a_bad_night_says_who_when_and_why_and_which_version_was_at_fault(shop, badge):
    first, _ = shop.night(1), shop.night(2)
    shop.night(3, passes=False) if badge == "Model rejected" else shop.stopped(3)
    rollback(shop.config(), reason="Prices are off", by="ana")
    assert list(shop.troubles()) == [badge, "Rolled back"]
    told = rf"Made live by ana on {now():%Y-%m}.* UTC\. Version {B} was rolled back: Prices are off\."
    for shown in (shop.troubles()["Rolled back"], shop.page(), header_of(first.report), header_of(shop.card(A))):
        assert re.search(told, shown)
    assert f"Version {A} is now served" in shop.page()


def test_a_refusal_stands_out_until_the_version_is_approved(shop):
    shop.night(1)
    refused = shop.night(2, answer=(False, "ana", "Recall fell"))
    assert re.search("Refused by ana on .* Recall fell", shop.troubles()["Model refused"])
    assert 'class="verdict bad"' in refused.report.read_bytes().decode()
    assert "Refused by ana. Recall fell." in shop.actions()[f"promote-{B}"].effect

    shop.prepare(2, run_id="again").withhold("it has no approval.")
    shop.in_airflow("again", "running", awaits_approval=True)
    assert re.search(f"Version {B}: Refused by ana", shop.troubles()["Needs approval"])

    shop.in_airflow("again", "success")
    shop.night(2, answer=(True, "bo", "It is noise"), run_id="again")
    assert header_of(refused.report).startswith("live")
    assert not re.search("[Nn]ot served", header_of(refused.report) + text_of(shop.html()))
    history = re.findall(r"UTC ((?:Passed|Refused|Approved|Went)[\w ]*)\.", text_of(shop.card(B)).split("History")[1])
    assert history == ["Passed", "Refused by ana", "Passed", "Approved by bo", "Went live"]


def test_the_next_approver_is_told_of_a_refusal(shop, monkeypatch):
    shop.night(1), shop.night(2, answer=(False, "ana", "Recall *fell*"))
    asked, run = {}, contexts.DagRun(retraining_dag(shop.config("gate.approval={}")))
    monkeypatch.setattr(hitl, "upsert_hitl_detail", lambda **request: asked.update(request))
    run.xcom["plan"] = reference_to(shop.prepare(2))
    with pytest.raises(TaskAwaitingInput):
        run.execute("approve")
    assert re.search(rf"Version {B}\\: Refused by ana on .* Recall \\\*fell", asked["body"])


def test_after_an_unpin_the_pages_give_the_next_step_and_not_the_pin(shop):
    shop.night(1)
    pin(shop.config(), reason="Sales week")
    held = shop.night(2)
    assert all("Sales week" in shown for shown in (header_of(held.report), shop.troubles()["Not served"]))
    unpin(shop.config())
    for shown in (header_of(held.report), text_of(shop.html())):
        assert ("Sales week" in shown, "promote it or run its day again" in shown) == (False, True)


def test_an_approver_is_told_of_a_pin_that_came_meanwhile(shop):
    shop.night(1)
    shop.prepare(2, run_id="night").withhold("it has no approval.")
    shop.in_airflow("night", "running", awaits_approval=True)
    pin(shop.config(), reason="Sales week", by="ana")
    assert "An approval will only record the model: ana pinned" in shop.page()


def test_an_accepted_day_shows_the_name_and_the_reason(shop):
    shop.stopped(3, began=2)
    assert (
        f"The data of {day(2)} is taken as real, and a new run starts for {day(3)}" in shop.actions()["accept"].effect
    )
    accept_day(shop.config(), day(2), reason="In grams", by="ana")
    told = rf"ana accepted the data of {day(2)} on .* UTC: In grams\."
    assert re.search(told, shop.troubles()["Run failed"])
    rerun = shop.night(3)
    assert all(re.search(told, shown) for shown in (shop.page(), text_of(rerun.report)))


def test_the_mornings_scoring_is_shown_as_it_stands_now(shop):
    output = "predict.output=scores/{date}.csv", "predict.key=[x]"
    shop.night(1, *output), shop.night(2, *output)
    assert f"{day(2)} has not been scored yet" in shop.page()
    done = ScoredDay(date=day(2), time=now(), status="done", version=B, rows=1200, output="churn")
    ScoredDays(shop.workspace).store(done)
    assert f"{day(2)} is scored Version {B} scored 1,200 rows into churn" in shop.page()
    rollback(shop.config())
    assert "That version has been rolled back" in shop.page()
    ScoredDays(shop.workspace).store(ScoredDay(date=day(3), time=now(), status="stopped", reason="Ids have changed."))
    assert shop.troubles()["Scoring stopped"] == f"{day(3)}: Ids have changed."


def test_a_task_that_fails_beside_a_good_training_is_trouble(shop):
    shop.night(1, run_id="night")
    shop.in_airflow("night", "failed", failures={"wait_for_rows": "No rows have come."})
    assert shop.troubles() == {"Task failed": "wait_for_rows: No rows have come."}


def test_a_trial_is_compared_with_the_live_version_and_ended_from_the_page(shop):
    shop.night(1), shop.night(2, promote=False), shop.night(3, passes=False, promote=False)
    assert [name for name in shop.actions() if name.startswith("promote")] == [f"promote-{B}"]
    shop.actions()[f"promote-{B}"].perform("ana", "Try it", traffic=0.1)
    assert shop.troubles() == {"Trial running": f"Version {B} answers 10% of the online traffic."}
    assert "No traffic yet" in shop.page()

    trial = shop.state().trial
    counts = {A: Traffic(rows=900, total=450, calls=9, seconds=0.018), B: Traffic(rows=100, failed=3, total=20)}
    TrialTraffic(versions=counts).write(ScoreLog(shop.workspace).trial_counts(trial) / "server.json")
    scores = [
        VersionScore(version=each, trial=trial.position, rows=50, score=auc) for each, auc in ((A, 0.7), (B, 0.8))
    ]
    monitored(shop, [served(3, A, 0.7, versions=scores)])
    compared = "Rows scored 900 100 Rows failed 0 3 Mean output 0.5000 0.2000 Time a call 2.0 ms"
    assert f"{compared} Rows with outcomes 50 50 auc, higher is better 0.7000 0.8000" in shop.page()

    ending = shop.actions()["end-trial"]
    ending.perform("ana", "It fails"), ending.perform("ana", "It fails")
    assert (shop.state().trial, shop.state().live, "Rollout" in shop.page()) == (None, A, False)


def test_a_promoted_versions_card_says_who_chose_it_and_why(shop):
    shop.night(1), shop.night(2, promote=False)
    promote(shop.config(), B, reason="The canary did well", by="ana")
    assert re.search(r"Made live by ana on .* The canary did well\.", header_of(shop.card(B)))


def test_an_experiment_does_not_choose_the_targets_of_a_rollback(shop):
    shop.write_day(1)
    night = plan(shop.config("publish.mlflow.tracking_uri=http://127.0.0.1:1"), day(1), run_id="night")
    shop.in_airflow("night", "failed")
    shop.night(1, promote=False)
    assert shop.overview().config.publish == night.config.publish


def test_a_target_that_missed_a_rollback_is_trouble_until_it_is_updated(shop, monkeypatch):
    monkeypatch.setitem(TARGETS, "pointer", pointer_target)
    shop.night(1), shop.night(2)
    home = shop.workspace.home
    (home / "down").write_bytes(b"")
    with pytest.raises(MlcoreError, match="No answer"):
        rollback(shop.config())
    assert all(each in shop.html() for each in ("Target behind", "pointer may still serve", "actions/update-targets"))
    (home / "down").delete()
    shop.actions()["update-targets"].perform("ana", "It is back")
    assert (int((home / "pointer").read_bytes()), shop.overview().targets_behind) == (A, [])


def test_a_cards_history_is_in_order_although_an_approval_is_logged_late(shop):
    shop.night(1)
    run = shop.prepare(2)
    shop.night(2, promote=False)
    shop.finish(run, answer=(True, "ana", ""), answered=now() - dt.timedelta(hours=3))
    times = re.findall(r"\d{4}-\d\d-\d\d \d\d:\d\d", text_of(shop.card(B)).split("History")[1])
    assert (times, len(set(times)) > 1) == (sorted(times), True)
