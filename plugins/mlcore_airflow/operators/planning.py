"""The tasks that decide what a DAG run is about: waiting for its day's files, checking the store, and planning."""

import datetime as dt
from typing import Any

from airflow.sdk import BaseOperator, BaseSensorOperator, Context
from airflow.sdk.exceptions import AirflowSensorTimeout

from mlcore.config import Pipeline
from mlcore.data.sources.partitions import awaited
from mlcore.errors import ConfigError, MlcoreError
from mlcore.pipeline.stages.plan import plan, resolve_date, take_snapshots
from mlcore.registry.log import Registry
from mlcore.runs.run import Run
from mlcore.storage.durable_root import require_durable_root
from mlcore.storage.local import LocalLocation
from mlcore.storage.workspace import Workspace
from mlcore_airflow.form import Request, request_of
from mlcore_airflow.links import ReportLink
from mlcore_airflow.operators.base import REASON_KEY, LaunchingOperator, PipelineOperator
from mlcore_airflow.pipelines import TAG, PipelineSource, load_pipeline

NOT_APPROVED = "it needs a person's approval, and has none."


class WaitForDataSensor(PipelineOperator, BaseSensorOperator):
    """Waits for the rows of the run's day, for at most `schedule.wait_hours`. It holds no worker slot meanwhile."""

    step = "wait_for_data"
    operator_extra_links = (ReportLink(),)

    def __init__(self, *, config: PipelineSource, **kwargs: Any) -> None:
        pipeline = load_pipeline(config)
        timeout = dt.timedelta(hours=pipeline.schedule.wait_hours)
        poll = dt.timedelta(minutes=pipeline.schedule.poll_minutes)
        waiting = {"mode": "reschedule", "timeout": timeout, "poke_interval": min(poll, timeout)}
        super().__init__(config=pipeline, **{**waiting, **kwargs})

    def awaited_day(self, request: Request) -> dt.date:
        return request.date

    def poke(self, context: Context) -> bool:
        request = request_of(context, self.pipeline)
        # Waiting for a future day would only delay the plan's refusal of it.
        if self.awaited_day(request) > request.config.schedule.local_day():
            return True
        if missing := awaited(request.config, self.awaited_day(request)):
            self.log.info("Waiting. %s", missing)
            context["ti"].xcom_push(REASON_KEY, str(missing))
        return missing is None

    def execute(self, context: Context) -> None:
        with self.running():
            require_root_outside_bundle(self.pipeline, context)
            try:
                super().execute(context)
            except AirflowSensorTimeout:
                request = request_of(context, self.pipeline)
                # The day may have only just come.
                if missing := awaited(request.config, self.awaited_day(request)):
                    raise missing from None


class PlanOperator(LaunchingOperator):
    """Resolves the run's day, files, settings and baseline, and stores them for the tasks that follow it."""

    step = "plan"
    # Airflow serializes template fields, which is how the Models page finds the store without running a DAG file.
    template_fields = ("mlcore_workspace", "gcp_conn_id", "aws_conn_id")

    def __init__(self, *, config: PipelineSource, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.mlcore_workspace = Workspace.of(self.pipeline).home.url
        if self.has_dag():
            self.dag.tags.add(TAG)

    def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
        """A path is no template."""

    def execute(self, context: Context) -> dict[str, Any]:
        with self.launching(context) as launch:
            request = request_of(context, self.pipeline)
            require_root_outside_bundle(self.pipeline, context)
            if not request.new_registry:
                require_earlier_versions(self, self.pipeline, context)
            take_snapshots(request.config, resolve_date(request.config, request.date), context["run_id"], launch)
            run = plan(
                request.config,
                request.date,
                run_id=context["run_id"],
                promote=request.promote,
                skip_gate=request.skip_gate,
                accept=request.accept,
                by=getattr(context["dag_run"], "triggering_user_name", None),
                reason=request.accept_reason,
                refresh=False,
                form=request.form,
            )
            if isinstance(run.folder, LocalLocation):
                # The default root lies among the DAG files, where Airflow would parse each checkpoint as a zip of DAGs.
                (run.workspace.home / ".airflowignore").create(b"*\n")
            if run.config.gate.approval and run.plan.promote:
                # Only an approval lifts this, so neither a failure nor a task marked as done can stand in for one.
                run.withhold(NOT_APPROVED)
            return reference_to(run)


def reference_to(run: Run) -> dict[str, Any]:
    """What goes through XCom."""
    folder = run.workspace.home.relative(run.folder)
    return {"pipeline": run.config.name, "date": run.plan.date.isoformat(), "run": folder}


def planned_run(task: PipelineOperator, context: Context) -> Run:
    """The run that the `PlanOperator` upstream of `task` has stored."""
    if run := find_planned_run(task, context):
        return run
    raise MlcoreError("The plan task has stored no plan in this DAG run. Clear that task to plan again.")


def find_planned_run(task: PipelineOperator, context: Context) -> Run | None:
    planners = [
        upstream.task_id
        for upstream in task.get_flat_relatives(upstream=True)
        if isinstance(upstream, PlanOperator) and upstream.pipeline.name == task.pipeline.name
    ]
    if len(planners) != 1:
        raise ConfigError(
            f"{task.task_id} needs one PlanOperator of {task.pipeline.name} upstream, and has {len(planners)}. "
            f"Wire it as `plan >> ... >> {task.task_id}`."
        )
    reference = context["ti"].xcom_pull(task_ids=planners[0])
    return Run.open((Workspace.of(task.pipeline).home / reference["run"]).url) if reference else None


def require_root_outside_bundle(config: Pipeline, context: Context) -> None:
    """Only a bundle that is a plain local folder stays as it is. Airflow keeps all others under their `base_dir`."""
    bundle = getattr(context["ti"], "bundle_instance", None)
    is_replaced = bundle and (bundle.supports_versioning or bundle.path.is_relative_to(bundle.base_dir))
    require_durable_root(config.root, bundle.path if bundle and is_replaced else None)


def require_earlier_versions(planner: BaseOperator, config: Pipeline, context: Context) -> None:
    """A publish task that succeeded has left a version in the registry, and the registry never shrinks."""
    downstream = planner.get_flat_relatives(upstream=False)
    publishers = [task.task_id for task in downstream if getattr(task, "step", None) == "publish"]
    count = getattr(context["ti"], "get_ti_count", None)
    # Counted first, so that a run which publishes meanwhile is no alarm.
    published = count(planner.dag_id, task_ids=publishers, states=["success"]) if count and publishers else 0
    workspace = Workspace.of(config)
    if published and not Registry(workspace).length():
        raise ConfigError(
            f"The registry in {workspace.home} is empty, but earlier runs of {planner.dag_id} have published "
            f"({published} in all). The store was lost or is not mounted, or `root` or `name` has changed, and this "
            "run's model would go live unchecked. Restore the store or correct `root`, then clear this task. To start "
            'afresh, trigger a run with "Start a new registry" (`new_registry`).'
        )
