import datetime as dt
import json
import shutil
import sys
from types import SimpleNamespace

import pytest
from airflow.providers.standard.operators import hitl
from airflow.sdk import DAG, BaseNotifier, TaskGroup
from airflow.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowRescheduleException,
    TaskAwaitingInput,
)
from airflow.utils.file import list_py_file_paths

import mlcore
from mlcore.config import load_config
from mlcore.pipeline import launchers
from mlcore.pipeline.commands.intervene import rollback
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.registry.history import history_of
from mlcore.registry.log import Registry
from mlcore.runs.run import latest_run
from mlcore.storage.gcs_client import KEY
from mlcore.storage.workspace import Workspace
from mlcore_airflow import PlanOperator, PredictOperator, ValidateOperator, live_model, retraining_dag
from mlcore_airflow.links import VertexJobLink
from tests.airflow_provider.contexts import DagRun
from tests.airflow_provider.projects import DAY, SCRIPT, YESTERDAY, change, write_day

pytestmark = pytest.mark.usefixtures("models_loaded_once")


class Message(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, sent):
        super().__init__()
        self.text = "{{ mlcore.message }}"
        self.sent = sent

    def notify(self, context):
        self.sent.append(self.text)


def evaluated(file, dag=None, **options):
    """A DAG run that has reached the gate. Its stages run in this process, which is quicker."""
    run = DagRun(dag or retraining_dag(file), **options)
    run.execute("plan")
    run_stage(latest_run(load_config(file), run_id=run.run_id), "evaluate")
    return run


def test_a_missing_day_is_waited_for_and_then_named(untrained):
    day = YESTERDAY - DAY
    shutil.rmtree(untrained.parent / f"data/{day}")
    dag, conf = retraining_dag(untrained), {"date": str(day)}
    with pytest.raises(AirflowRescheduleException):
        DagRun(dag, conf=conf).execute("wait_for_data")
    with pytest.raises(AirflowFailException, match=f"data/{day}"):
        DagRun(dag, conf=conf, run_after=dt.datetime.now(dt.UTC) - DAY).execute("wait_for_data")


def test_a_run_never_sees_a_later_day(untrained):
    DagRun(retraining_dag(untrained), conf={"date": str(YESTERDAY - 2 * DAY)}).execute("wait_for_data", "plan")
    assert latest_run(load_config(untrained)).plan.partitions[-1].date == YESTERDAY - 2 * DAY


def test_a_future_day_is_refused_without_waiting(untrained):
    with pytest.raises(AirflowFailException, match="in the future"):
        DagRun(retraining_dag(untrained), conf={"date": "2999-01-01"}).execute("wait_for_data", "plan")


def test_operators_wired_by_hand_find_their_plan(project):
    with DAG("by_hand") as dag:
        with TaskGroup("model"):
            PlanOperator(config=project, task_id="decide") >> ValidateOperator(config=project)
        ValidateOperator(config=project, task_id="alone")
    reference = DagRun(dag).execute("model.decide", "model.validate")
    assert (reference["date"], reference["cached"]) == (str(YESTERDAY), True)
    assert len(json.dumps(reference)) < 300
    with pytest.raises(AirflowFailException, match="needs one PlanOperator"):
        DagRun(dag).execute("alone")


def test_airflow_looks_for_no_dags_in_the_store(project):
    assert list_py_file_paths(project.parent), "checkpoints are zip files"
    DagRun(retraining_dag(project)).execute("plan")
    assert list_py_file_paths(project.parent) == []


def test_a_task_links_to_its_vertex_job_while_it_runs(untrained, bucket, monkeypatch):
    vertex = {"project": "shop", "region": "europe-west4", "image": "image"}
    for file in untrained.parent.glob("data/*/*"):
        (bucket / str(file.relative_to(untrained.parent))).write_bytes(file.read_bytes())
    change(untrained, data={"path": f"{bucket}/data/{{date}}/*"}, stages={"validate": {"launcher": "vertex", **vertex}})
    run = DagRun(retraining_dag(load_config(untrained, root=bucket.url)))
    shown = []

    def start(*arguments, on_link, **options):
        on_link("https://console.example/job")
        return SimpleNamespace(wait=lambda: shown.append(run.xcom[VertexJobLink().xcom_key]))

    monkeypatch.setattr(launchers, "start", start)
    run.execute("plan", "validate")
    _, link = run.tasks["validate"].operator_extra_links
    assert shown == [link.get_link(run.tasks["validate"], ti_key=None)] == ["https://console.example/job"]


def test_a_process_that_dies_may_be_retried(untrained):
    change(untrained, stages={"validate": {"python": shutil.which("false")}})
    with pytest.raises(AirflowException, match="exit status 1") as raised:
        DagRun(retraining_dag(untrained)).execute("plan", "validate")
    assert not isinstance(raised.value, AirflowFailException)


def test_a_broken_day_notifies_and_is_not_retried(project):
    write_day(project.parent, YESTERDAY, columns=("size", "sold"))
    sent = []
    with pytest.raises(AirflowFailException) as raised:
        DagRun(retraining_dag(project, on_anomaly=Message(sent))).execute("plan", "validate")
    [message] = sent
    assert SCRIPT in str(raised.value)
    reason, _, cure = str(raised.value).rpartition(". ")
    assert (reason in message, "clear `plan`" in cure) == (True, True)
    assert message.endswith("/mlcore/dags/shop/shop/report?run_id=manual__1")


def test_only_a_promotion_sends_the_event_and_a_failing_notifier_stops_nothing(project):
    sent = []
    dag = retraining_dag(project, on_promotion=[lambda context: 1 / 0, Message(sent)])
    recorded = evaluated(project, dag, run_id="backfill", run_type="backfill")
    promoted = evaluated(project, dag, run_id="manual")
    assert recorded.execute("publish")["status"] == "passed"
    assert (recorded.tasks["publish"].outlets, sent) == ([], [])

    version = promoted.execute("publish")["version"]
    assert promoted.tasks["publish"].outlets == [live_model("shop")]
    assert promoted.outlet_events[live_model("shop")].extra["version"] == version

    again = evaluated(project, dag, run_id="again")
    assert (again.execute("publish")["status"], again.tasks["publish"].outlets) == ("live", [])
    assert [message.split(".")[0] for message in sent] == [f"shop: version {version} is live"]


def test_a_rejection_is_recorded_whether_or_not_it_fails_the_run(project):
    change(project, gate={"min": {"auc": 1.0}})
    sent = []
    assert (
        evaluated(project, retraining_dag(project, on_rejection=Message(sent))).execute("publish")["status"]
        == "rejected"
    )

    change(project, gate={"on_reject": "fail"})
    with pytest.raises(AirflowFailException, match=r"was rejected.*auc"):
        evaluated(project, retraining_dag(project, on_rejection=Message(sent)), run_id="again").execute("publish")
    assert latest_run(load_config(project)).result().status == "rejected"
    assert [("was rejected" in message, "auc" in message) for message in sent] == [(True, True)] * 2


@pytest.mark.parametrize(
    ("answer", "status", "reason"),
    [
        ({"chosen_options": ["Approve"], "responded_by_user": {"name": "Ana"}}, "live", ""),
        ({"chosen_options": ["Reject"], "responded_by_user": {"name": "Ana"}}, "passed", "Ana refused it"),
        ({"error": "The timeout has passed.", "error_type": "timeout"}, "passed", "nobody approved it in time"),
        ({"chosen_options": ["Approve"], "responded_by_user": None}, "passed", "nobody approved it in time"),
    ],
)
def test_only_a_person_can_let_the_model_go_live(project, monkeypatch, answer, status, reason):
    change(project, gate={"approval": {"timeout_hours": 2}})
    asked = {}
    monkeypatch.setattr(hitl, "upsert_hitl_detail", lambda **request: asked.update(request))
    run = evaluated(project)
    with pytest.raises(TaskAwaitingInput) as waiting:
        run.execute("approve")
    assert waiting.value.timeout == dt.timedelta(hours=2)
    assert "| auc |" in asked["body"]

    assert list(asked["params"]) == ["reason"]
    run.tasks["approve"].execute_complete(run.context(), {**answer, "params_input": {"reason": "I looked."}})
    result = run.execute("publish")
    assert result["status"] == status
    assert reason in result["reason"]
    event = history_of(Registry(Workspace.of(load_config(project))).state(), result["version"])[1]
    assert (event.kind == "approved", event.reason) == (status == "live", "I looked.")
    assert event.by == (answer.get("responded_by_user") or {}).get("name")


def test_an_approval_that_never_ran_is_no_approval(project):
    change(project, gate={"approval": {}})
    assert evaluated(project).execute("publish")["status"] == "passed"


@pytest.mark.parametrize("conf", [{"promote": False}, {"overrides": ["gate.min.auc=1.0"]}])
def test_nobody_is_asked_about_a_model_that_cannot_go_live(project, conf):
    change(project, gate={"approval": {}})
    assert not evaluated(project, conf=conf).execute("approve", "publish")["went_live"]


def test_a_connection_gives_its_key_to_the_stage(untrained, monkeypatch):
    seen = untrained.with_name("seen")
    python = untrained.with_name("python")
    python.write_text(f'#!/bin/sh\nprintf %s "${KEY}" > "{seen}"\n')
    python.chmod(0o700)
    change(untrained, stages={"validate": {"python": str(python)}})
    monkeypatch.setenv("AIRFLOW_CONN_BUCKET", json.dumps({"conn_type": "google", "extra": {"key_path": "/key.json"}}))
    DagRun(retraining_dag(untrained, gcp_conn_id="bucket")).execute("plan", "validate")
    assert seen.read_text() == "/key.json"


def test_predict_scores_a_shard_and_refuses_a_missing_file(project):
    mlcore.run(project)
    with DAG("score") as dag:
        PredictOperator(config=project, input_path=f"data/{YESTERDAY}/rows.csv", output_path="-scored.csv", shard="0/1")
        PredictOperator(config=project, input_path="absent.csv", output_path="scored.csv", task_id="absent")
    dag.fileloc = str(project.with_name("dag.py"))
    DagRun(dag).execute("predict")
    header, *rows = project.with_name("-scored.csv").read_text().splitlines()
    assert ("probability" in header, len(rows)) == (True, 300)
    with pytest.raises(AirflowFailException, match=r"absent\.csv"):
        DagRun(dag).execute("absent")


def test_a_withdrawn_version_is_neither_announced_nor_offered_for_approval(project):
    mlcore.run(project, YESTERDAY - DAY)
    run = evaluated(project, conf={"skip_gate": True})
    run_stage(latest_run(load_config(project), run_id=run.run_id), "publish")
    rollback(load_config(project))
    assert (run.execute("publish")["status"], run.tasks["publish"].outlets) == ("withdrawn", [])

    change(project, gate={"approval": {}})
    assert evaluated(project, run_id="again", conf={"skip_gate": True}).execute("approve") is None


def test_a_model_is_judged_again_by_the_interpreter_of_evaluate(project):
    calls, python = project.with_name("calls"), project.with_name("python")
    python.write_text(f'#!/bin/sh\necho "$3" >> "{calls}"\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o700)
    earlier = plan(load_config(project), YESTERDAY - DAY)
    change(project, stages={"evaluate": {"python": str(python), "queue": "heavy"}})
    run = evaluated(project)
    assert (run.dag.get_task("publish").upstream_task_ids, run.dag.get_task("rejudge").queue) == ({"rejudge"}, "heavy")
    run_stage(earlier, "publish")
    assert run.execute("publish")["baseline"] == earlier.result().version
    assert calls.read_text().split() == ["evaluate", "rejudge"]


def test_an_aws_connection_gives_its_key_and_endpoint_to_the_stage(untrained, monkeypatch):
    seen, python = untrained.with_name("seen"), untrained.with_name("python")
    python.write_text(f'#!/bin/sh\necho $AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY $AWS_ENDPOINT_URL_S3 > "{seen}"\n')
    python.chmod(0o700)
    change(untrained, stages={"validate": {"python": str(python)}})
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", "aws://id:s3cret@/?endpoint_url=http%3A%2F%2F127.0.0.1%3A1")
    DagRun(retraining_dag(untrained, aws_conn_id="lake")).execute("plan", "validate")
    assert seen.read_text().split() == ["id", "s3cret", "http://127.0.0.1:1"]
