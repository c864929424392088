"""Runs a DAG's operators one by one, with a stand-in for the context that Airflow would give them."""

import copy
import datetime as dt
from collections import defaultdict
from types import SimpleNamespace
from unittest.mock import patch

from airflow.sdk.bases.operator import ExecutorSafeguard

from mlcore.pipeline import launchers
from mlcore.pipeline.stages.runner import run_here


def _here_unless_placed(start):
    """A stage without a place of its own runs in this process, which has TensorFlow already."""

    def started(run, name, **options):
        if name == "snapshot" or launchers.runs_elsewhere(run.config, name):
            return start(run, name, **options)
        return SimpleNamespace(wait=lambda: run_here(run, name))

    return started


class DagRun:
    def __init__(self, dag, run_id="manual__1", conf=None, **fields):
        defaults = {"run_type": "manual", "run_after": dt.datetime.now(dt.UTC), "logical_date": None}
        self.dag = dag
        self.run_id = run_id
        self.fields = SimpleNamespace(**{**defaults, "partition_key": None, "conf": conf or {}, **fields})
        self.xcom = {}
        self.outlet_events = defaultdict(SimpleNamespace)
        self.asset_events = {}
        self.tasks = {}
        self.instance = {}

    def context(self, task=None):
        return {
            "dag": self.dag,
            "task": task,
            "dag_run": self.fields,
            "run_id": self.run_id,
            "params": {**self.dag.params.dump(), **self.fields.conf},
            "outlet_events": self.outlet_events,
            "triggering_asset_events": self.asset_events,
            "task_instance": SimpleNamespace(id=self.run_id),
            "ti": SimpleNamespace(
                xcom_pull=lambda task_ids: self.xcom.get(task_ids),
                xcom_push=self.xcom.__setitem__,
                get_first_reschedule_date=lambda context: self.fields.run_after,
                **self.instance,
            ),
        }

    def execute(self, *task_ids):
        """Returns what the last of the tasks returned. `tasks` keeps each one's running copy."""
        for task_id in task_ids:
            task = self.tasks[task_id] = copy.copy(self.dag.get_task(task_id))
            token = ExecutorSafeguard.tracker.set(task)
            try:
                with patch.object(launchers, "start", _here_unless_placed(launchers.start)):
                    self.xcom[task_id] = task.execute(context=self.context(task))
            finally:
                ExecutorSafeguard.tracker.reset(token)
        return self.xcom[task_ids[-1]]
