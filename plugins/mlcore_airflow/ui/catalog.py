"""Asks Airflow's database which pipelines there are and how their DAG runs stand, without running any DAG file."""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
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
from mlcore_airflow.operators.base import FAILURE_KEY
from mlcore_airflow.pipelines import TAG

_RUNS_READ = 30
_ASKING = ("awaiting_input", "deferred")


@dataclass(frozen=True)
class DagRun:
    run_id: str
    state: str
    time: dt.datetime
    is_backfill: bool = False
    conf: Mapping[str, Any] | None = None
    task: str | None = None
    """The task that failed, runs, or waits."""
    awaits_approval: bool = False
    failure: str | None = None
    """What that task said."""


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
    query = query.where(run.dag_id == dag_id)
    query = query.where(run.run_id == run_id) if run_id else query
    # Backfills come last, so that a long one does not push last night out.
    rows = session.execute(query.order_by(run.run_type == "backfill", run.run_after.desc()).limit(_RUNS_READ)).all()
    unsettled = [row.run_id for row in rows if row.state != "success"]
    if not unsettled:
        return [DagRun(*row) for row in rows]
    active = select(task.run_id, task.task_id, task.state.in_(_ASKING) & (task.operator == "ApproveModelOperator"))
    active = active.where(task.dag_id == dag_id, task.run_id.in_(unsettled))
    active = active.where(task.state.not_in(("success", "skipped", "upstream_failed", "removed")))
    tasks = {name: (task_id, asks) for name, task_id, asks in session.execute(active.order_by(task.start_date.desc()))}
    said = select(XComModel).where(XComModel.dag_id == dag_id, XComModel.run_id.in_(unsettled))
    failures: dict[tuple[str, str | None], str] = {
        (each.run_id, each.task_id): str(XComModel.deserialize_value(each))
        for each in session.scalars(said.where(XComModel.key == FAILURE_KEY))
    }
    runs = []
    for name, state, time, is_backfill, conf in rows:
        task_id, asks = tasks.get(name, (None, False))
        runs.append(DagRun(name, state, time, is_backfill, conf, task_id, bool(asks), failures.get((name, task_id))))
    return runs
