"""Asks Airflow's database which pipelines there are and how their DAG runs stand, without running any DAG file."""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from airflow import models
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select
from sqlalchemy.orm import Session

from mlcore.storage import locate
from mlcore.storage.workspace import Workspace
from mlcore_airflow.credentials import storage_credentials
from mlcore_airflow.operators.base import REASON_KEY
from mlcore_airflow.pipelines import TAG

_RUNS_READ = 30
_ASKING = ("awaiting_input", "deferred")
_BESIDE_TRAINING = ("MonitorOperator", "WaitForRowsSensor", "ScoreDayOperator", "RetentionOperator")


@dataclass(frozen=True)
class DagRun:
    run_id: str
    state: str
    time: dt.datetime
    is_backfill: bool = False
    conf: Mapping[str, Any] = field(default_factory=dict)
    by: str | None = None
    logical_date: dt.datetime | None = None
    task: str | None = None
    """The task on the model's way that failed, runs, or waits."""
    reason: str = ""
    """What that task said."""
    is_before_plan: bool = False
    awaits_approval: bool = False
    failures: Mapping[str, str] = field(default_factory=dict)
    """What each task said that has failed."""


@dataclass(frozen=True)
class Listing:
    """A pipeline, as one DAG runs it."""

    dag_id: str
    workspace: Workspace
    runs: Sequence[DagRun] = ()
    """Newest first."""
    paused: bool = False
    gcp_conn_id: str | None = None
    aws_conn_id: str | None = None

    @property
    def name(self) -> str:
        return self.workspace.home.name

    def run(self, run_id: str) -> DagRun | None:
        return next((each for each in self.runs if each.run_id == run_id), None)

    def credentials(self) -> AbstractContextManager[Mapping[str, str]]:
        return storage_credentials(self.gcp_conn_id, self.aws_conn_id)


def listings(dag_ids: Collection[str], run_id: str | None = None) -> list[Listing]:
    """The pipelines of these DAGs, with their recent runs or else the one that is named."""
    found = []
    with create_session(scoped=False) as session:
        dag = models.DagModel
        tagged = select(dag.dag_id, dag.is_paused).join(models.DagTag).where(models.DagTag.name == TAG, ~dag.is_stale)
        for dag_id, paused in session.execute(tagged.where(dag.dag_id.in_(dag_ids)).order_by(dag.dag_id)).all():
            stored, runs = SerializedDagModel.get(dag_id, session=session), _runs(session, dag_id, run_id)
            for task in stored.dag.tasks if stored else []:
                if home := getattr(task, "mlcore_workspace", None):
                    gcp, aws = (getattr(task, name, None) for name in ("gcp_conn_id", "aws_conn_id"))
                    found.append(Listing(dag_id, Workspace(locate(home)), runs, paused, gcp, aws))
    return found


def _runs(session: Session, dag_id: str, run_id: str | None) -> list[DagRun]:
    run, task = models.DagRun, models.TaskInstance
    query = select(run.run_id, run.state, run.run_after, run.run_type == "backfill", run.conf)
    query = query.add_columns(run.triggering_user_name, run.logical_date).where(run.dag_id == dag_id)
    query = query.where(run.run_id == run_id) if run_id else query
    # Backfills come last, so that a long one does not push last night out.
    rows = session.execute(query.order_by(run.run_type == "backfill", run.run_after.desc()).limit(_RUNS_READ))
    runs = [DagRun(*row[:4], row.conf or {}, *row[5:]) for row in rows]
    if not (unsettled := [each.run_id for each in runs if each.state != "success"]):
        return runs
    active = select(task.run_id, task.task_id, task.state, task.operator).order_by(task.start_date)
    active = active.where(task.dag_id == dag_id, task.run_id.in_(unsettled))
    tasks = session.execute(active.where(task.state.not_in(("success", "skipped", "upstream_failed", "removed")))).all()
    xcoms = select(XComModel).where(XComModel.dag_id == dag_id, XComModel.run_id.in_(unsettled))
    said = {
        (each.run_id, each.task_id): str(XComModel.deserialize_value(each))
        for each in session.scalars(xcoms.where(XComModel.key == REASON_KEY))
    }

    def with_tasks(run: DagRun) -> DagRun:
        own = [each for each in tasks if each.run_id == run.run_id]
        reasons = {each.task_id: said.get((run.run_id, each.task_id), "") for each in own}
        first = next((each for each in own if each.operator not in _BESIDE_TRAINING), None)
        return replace(
            run,
            task=first and first.task_id,
            reason=reasons[first.task_id] if first else "",
            is_before_plan=first is not None and first.operator in ("WaitForDataSensor", "PlanOperator"),
            awaits_approval=any(each.operator == "ApproveModelOperator" and each.state in _ASKING for each in own),
            failures={each.task_id: reasons[each.task_id] for each in own if each.state == "failed"},
        )

    return list(map(with_tasks, runs))
