import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

import mlcore
from mlcore_airflow import daily_scores, retraining_dag
from tests.airflow_provider.contexts import DagRun
from tests.airflow_provider.projects import DAY, SCRIPT, YESTERDAY, change, write_day

pytestmark = pytest.mark.usefixtures("models_loaded_once")

PREDICT = {"output": "scores/{date}.csv", "key": "size"}


@pytest.mark.parametrize(("gate", "before"), [({}, "publish"), ({"approval": {}}, "refit")])
def test_scoring_waits_for_training_and_its_own_rows_but_for_no_person(untrained, gate, before):
    change(untrained, predict=PREDICT, gate=gate, schedule={"lag_days": 7})
    dag = retraining_dag(untrained)
    assert dag.get_task("predict").upstream_task_ids == {before, "wait_for_rows"}
    assert dag.get_task("trained").upstream_task_ids == {"publish"}
    sensor = dag.get_task("wait_for_rows")
    assert [sensor.poke(DagRun(dag, conf={"date": str(YESTERDAY - back * DAY)}).context()) for back in (6, 5)] == [
        True,
        False,
    ]


def test_a_stopped_day_is_told_and_accepted_and_a_backfill_leaves_it(project):
    change(project, predict=PREDICT | {"lag_days": 0})
    notices = []
    dag, today = retraining_dag(project, on_anomaly=lambda context: notices.append(context["mlcore"])), YESTERDAY + DAY
    with pytest.raises(AirflowSkipException, match="No version"):
        DagRun(dag).execute("predict")
    live = mlcore.run(project, YESTERDAY).version
    # The project has no verdicts of training, so these mornings are what today is compared with.
    for back in (2, 1):
        DagRun(dag, conf={"date": str(YESTERDAY - back * DAY)}).execute("predict")
    write_day(project.parent, today, ["size", SCRIPT])
    rows = project.parent / f"data/{today}/rows.csv"
    rows.write_text("".join(rows.read_text().splitlines(keepends=True)[:21]))
    with pytest.raises(AirflowFailException, match=f"row count is 20.*pipeline.yaml --date {today}"):
        DagRun(dag).execute("predict")
    assert [each["date"] for each in notices] == [str(today)]

    (run := DagRun(dag, conf={"accept": True})).execute("predict")
    output = str(project.parent / f"scores/{today}.csv")
    told = {"date": str(today), "version": live, "rows": 20, "output": output}
    assert run.outlet_events[daily_scores("shop")].extra == told
    with pytest.raises(AirflowSkipException, match="keeps the scores"):
        DagRun(dag, run_type="backfill").execute("predict")
