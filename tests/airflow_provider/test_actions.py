from types import SimpleNamespace

import pandas as pd
import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException, DagRunTriggerException

import mlcore
import mlcore_airflow as ml
from mlcore.errors import DataError
from mlcore.pipeline.commands.intervene import rollback
from mlcore.pipeline.stages.plan import plan
from mlcore.records.validation import Validated
from mlcore.registry.log import Registry
from mlcore.runs.run import latest_run
from mlcore.storage.workspace import Workspace
from mlcore_airflow.ui import actions, catalog
from mlcore_airflow.ui.overview import read_overview
from tests.airflow_provider.contexts import DagRun
from tests.airflow_provider.projects import DAY, YESTERDAY, write_day, write_project
from tests.data.events import shop


def test_a_rollback_is_recorded_announced_and_not_repeated_by_a_retry(project):
    config = mlcore.load_config(project)
    first, second = (mlcore.run(config, day, skip_gate=True).version for day in (YESTERDAY - DAY, YESTERDAY))
    with DAG("on_call") as dag:
        ml.RollbackOperator(config=config, reason="Prices are off")
        ml.RollbackOperator(config=config, reason="They were right", undo=True, task_id="undo")
        ml.PinOperator(config=config, reason="Sales week")
        ml.UnpinOperator(config=config, reason="It is over")
    run, registry = DagRun(dag, triggering_user_name="ana"), Registry(Workspace.of(config))

    assert run.execute("rollback", "rollback")["version"] == first
    assert run.outlet_events[ml.live_model("shop")].extra["version"] == first
    assert run.execute("undo")["version"] == second
    run.execute("pin", "unpin")
    said = [(entry.by, entry.reason) for entry in registry.state().history if entry.by]
    assert said == [("ana", each) for each in ("Prices are off", "They were right", "Sales week", "It is over")]


def test_a_version_that_was_withdrawn_after_its_event_scores_no_batch(project, monkeypatch):
    monkeypatch.setattr("mlcore_airflow.operators.predict.Process", lambda *_, **__: SimpleNamespace(wait=lambda: 0))
    config = mlcore.load_config(project)
    _, second = (mlcore.run(config, day, skip_gate=True).version for day in (YESTERDAY - DAY, YESTERDAY))
    with DAG("score") as dag:
        ml.PredictOperator(config=config, input_path="rows.csv", output_path="scored.csv")
    run = DagRun(dag)
    run.asset_events[ml.live_model("shop")] = [SimpleNamespace(timestamp=0, extra={"version": second})]
    assert run.execute("predict")["version"] == second
    rollback(config)
    assert run.execute("predict")["version"] is None


def test_a_rollback_to_an_unset_parameter_says_what_is_wrong(untrained):
    with DAG("on_call") as dag:
        ml.RollbackOperator(config=untrained, reason="Prices are off", to="None")
    with pytest.raises(AirflowFailException, match="'None' is no version"):
        DagRun(dag).execute("rollback")


def test_an_accepted_day_is_run_again(untrained):
    with DAG("on_call") as dag:
        ml.AcceptDayOperator(config=untrained, date=str(YESTERDAY), reason="A new shop")
    with pytest.raises(DagRunTriggerException) as trigger:
        DagRun(dag).execute("accept_day")
    assert (trigger.value.trigger_dag_id, trigger.value.conf) == ("shop", {"date": str(YESTERDAY)})
    assert plan(mlcore.load_config(untrained)).plan.accepted == [YESTERDAY]


def test_accepting_a_day_whose_outcomes_had_just_closed_repeats_the_run_that_it_stopped(tmp_path):
    shop.write_days(tmp_path / "orders", shop.made_up(1, days=16, a_day=3))
    config = shop.pipeline(tmp_path)
    plan(config, shop.day(15), promote=False, form={}).record_failure(DataError("Sums have grown."), "validate")
    with DAG("on_call") as dag:
        ml.AcceptDayOperator(config=config, date=str(shop.day(13)), reason="A sale")
    with pytest.raises(DagRunTriggerException) as trigger:
        DagRun(dag).execute("accept_day")
    assert trigger.value.conf == {"date": str(shop.day(15)), "promote": "no"}


@pytest.mark.parametrize(
    ("started", "kept"),
    [
        ({"conf": {"promote": "no", "epochs": 2, "overrides": ["train.seed=7"]}}, {}),
        ({"conf": {"skip_gate": True, "window_days": 5}}, {}),
        ({"conf": {}, "run_type": "backfill"}, {"promote": "no"}),
    ],
)
def test_accepting_a_day_keeps_the_stopped_runs_form_values(untrained, monkeypatch, started, kept):
    config, expected = mlcore.load_config(untrained), {**started["conf"], **kept, "date": str(YESTERDAY)}
    DagRun(ml.retraining_dag(config), **started).execute("plan")
    latest_run(config).record_failure(DataError("Sizes have grown.", day_to_accept=YESTERDAY), "validate")
    with DAG("on_call") as dag:
        ml.AcceptDayOperator(config=config, date=str(YESTERDAY), reason="In grams")
    with pytest.raises(DagRunTriggerException) as trigger:
        DagRun(dag).execute("accept_day")
    assert trigger.value.conf == expected

    triggered = {}
    monkeypatch.setattr(actions, "trigger_dag", lambda _, **options: triggered.update(options["conf"]))
    in_airflow = catalog.DagRun("manual__1", "failed", latest_run(config).plan.created, conf={"own": "value"})
    listing = catalog.Listing("shop", Workspace.of(config), [in_airflow])
    button = actions.actions_for(listing, read_overview(listing))["accept"]
    button.perform("ana", "In grams")
    accepting = {"accept": True, "accept_date": str(YESTERDAY), "accept_reason": "In grams"}
    assert triggered == {**expected, "own": "value", **accepting}
    assert ("will not go live" in button.effect) == ("promote" in expected)
    assert ("gate is skipped" in button.effect) == ("skip_gate" in expected)


def test_accepting_takes_the_day_on_which_the_change_began_and_leaves_no_day_out(tmp_path, monkeypatch):
    config = mlcore.load_config(write_project(tmp_path, days=7, data={"path": "data/{date}/*.csv", "window_days": 7}))
    began = YESTERDAY - DAY
    for file in (tmp_path / f"data/{day}/rows.csv" for day in (began, YESTERDAY)):
        pd.read_csv(file).eval("size = size * 1000").to_csv(file, index=False)
    dag, triggered = ml.retraining_dag(config), {}
    with pytest.raises(AirflowFailException, match=f"It began on {began}"):
        DagRun(dag).execute("plan", "validate")

    monkeypatch.setattr(actions, "trigger_dag", lambda _, **options: triggered.update(options))
    listing = catalog.Listing("shop", Workspace.of(config))
    actions.actions_for(listing, read_overview(listing))["accept"].perform("ana", "In grams")
    DagRun(dag, triggered["run_id"], triggered["conf"]).execute("plan", "validate")
    run = latest_run(config)
    assert (run.date, run.plan.accepted, run.output("validate", Validated).value.left_out) == (YESTERDAY, [began], [])

    with DAG("on_call") as on_call:
        ml.AcceptDayOperator(config=config, date=str(began), reason="In grams")
    with pytest.raises(DagRunTriggerException) as trigger:
        DagRun(on_call).execute("accept_day")
    assert trigger.value.conf == {"date": str(YESTERDAY)}
    with pytest.raises(AirflowFailException, match="reads no data of 2001-01-01"):
        DagRun(dag, conf={"accept_date": "2001-01-01"}).execute("plan")


def test_clearing_validate_after_a_correction_says_to_clear_the_plan(tmp_path):
    config = mlcore.load_config(write_project(tmp_path, days=1))
    write_day(tmp_path, YESTERDAY, columns=("size", "sold"))
    run = DagRun(ml.retraining_dag(config))
    with pytest.raises(AirflowFailException, match="is absent"):
        run.execute("plan", "validate")
    write_day(tmp_path, YESTERDAY)
    with pytest.raises(AirflowFailException, match=f"^The files of {YESTERDAY} have changed .* clear `plan`"):
        run.execute("validate")
    report = latest_run(config).report.read_bytes().decode()
    assert ("have changed since" in report, "is absent" in report) == (True, False)
