"""Builds the retraining DAG of a pipeline file, with its documentation."""

import datetime as dt
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, BaseOperator, chain

from mlcore.config import Pipeline
from mlcore.pipeline.stages.decide import may_skip
from mlcore.pipeline.stages.predict import days_ahead
from mlcore.pipeline.stages.table import stages_of
from mlcore_airflow.form import trigger_params
from mlcore_airflow.notices import Notifiers
from mlcore_airflow.operators.approval import ApproveModelOperator
from mlcore_airflow.operators.monitoring import DecideOperator, MonitorOperator
from mlcore_airflow.operators.planning import PlanOperator, WaitForDataSensor
from mlcore_airflow.operators.scoring import ScoreDayOperator, WaitForRowsSensor
from mlcore_airflow.operators.stages import STAGE_OPERATORS, RetentionOperator
from mlcore_airflow.pipelines import PipelineSource, load_pipeline
from mlcore_airflow.timetable import DayTimetable

_TASK_DEFAULTS = {"retries": 2, "retry_delay": dt.timedelta(minutes=1)}
_FEATURES_SHOWN = 50


def retraining_dag(
    config: PipelineSource,
    *,
    on_promotion: Notifiers = None,
    on_rejection: Notifiers = None,
    on_anomaly: Notifiers = None,
    on_decay: Notifiers = None,
    gcp_conn_id: str | None = None,
    aws_conn_id: str | None = None,
    **dag_options: Any,
) -> DAG:
    """The DAG that retrains a pipeline every night, on demand, and over past days.

    :param config: The pipeline file. A relative path starts at the calling file's folder.
    :param on_promotion: Notifiers to call when a model goes live.
    :param on_rejection: Notifiers to call when the gate rejects a model.
    :param on_anomaly: Notifiers to call when bad data stops a run, or a day's scoring.
    :param on_decay: Notifiers to call when the monitor raises an alert.
    :param gcp_conn_id: The Airflow connection that holds the key for Cloud Storage.
    :param aws_conn_id: The Airflow connection that holds the key and the endpoint for S3.
    :param dag_options: Passed to `DAG`. `params` and `default_args` are added to mlcore's own.
    """
    pipeline = load_pipeline(config)
    options: dict[str, Any] = {
        "dag_id": pipeline.name,
        "description": summarize(pipeline),
        "doc_md": describe(pipeline),
        "schedule": DayTimetable(pipeline.schedule) if pipeline.schedule.cron else None,
        "catchup": False,
        **dag_options,
        "params": {**trigger_params(), **(dag_options.get("params") or {})},
        "default_args": {**_TASK_DEFAULTS, **(dag_options.get("default_args") or {})},
    }
    connections = {"gcp_conn_id": gcp_conn_id, "aws_conn_id": aws_conn_id}
    shared: dict[str, Any] = {"config": pipeline, **{name: value for name, value in connections.items() if value}}
    notifiers: dict[str, dict[str, Any]] = {
        "validate": {"on_anomaly": on_anomaly},
        "publish": {"on_promotion": on_promotion, "on_rejection": on_rejection},
    }
    with DAG(**options) as dag:
        tasks: list[BaseOperator] = [WaitForDataSensor(**shared), PlanOperator(**shared)]
        for stage in stages_of(pipeline):
            if stage == "publish" and pipeline.gate.approval:
                tasks.append(ApproveModelOperator(**shared))
            if stage == "publish" and _worker_of(pipeline, "evaluate") != _worker_of(pipeline, "publish"):
                tasks.append(STAGE_OPERATORS["rejudge"](**shared))
            tasks.append(STAGE_OPERATORS[stage](**shared, **notifiers.get(stage, {})))
        # A teardown also runs after a failure, and leaves the DAG run's state to the task before it.
        retention = RetentionOperator(**shared).as_teardown()
        chain(*tasks, retention)
        # On a branch of its own: after publish, its success would hide a failed run.
        validate, transform, monitor = *tasks[2:4], MonitorOperator(**shared, on_decay=on_decay)
        chain(validate, monitor, retention)
        if may_skip(pipeline):
            chain(monitor, DecideOperator(**shared), transform)
        if pipeline.predict.output:
            predict = ScoreDayOperator(**shared, on_anomaly=on_anomaly)
            # The morning's scores do not wait for a person.
            approval = [place for place, task in enumerate(tasks) if isinstance(task, ApproveModelOperator)]
            last = tasks[approval[0] - 1] if approval else tasks[-1]
            chain(last, predict, retention)
            # The last tasks decide whether a DAG run has failed, so this one stands for the training.
            chain(tasks[-1], EmptyOperator(task_id="trained"))
            if days_ahead(pipeline) > 0 and not pipeline.data.each:
                chain(WaitForRowsSensor(**shared), predict)
    return dag


def _worker_of(pipeline: Pipeline, stage: str) -> dict[str, Any]:
    return pipeline.placement(stage).model_dump(include={"queue", "executor", "executor_config"})


def summarize(pipeline: Pipeline) -> str:
    return f"A {pipeline.task} model of {', '.join(pipeline.label)}, retrained by mlcore."[:500]


def describe(pipeline: Pipeline) -> str:
    """Markdown for the DAG's page."""
    sections = {
        "Data": _data(pipeline),
        "Features": _features(pipeline),
        "Going live": _release(pipeline),
        "When a run fails": [
            "The reason is the last line of the failed task's log. **Run report** on any task has the details.",
            "If the files were wrong, correct them and clear `plan` with its downstream tasks.",
            "If the data has really changed, trigger the day again with **Accept the day's anomalies**.",
        ],
    }
    lead = f"A {pipeline.task} model of {_listed(pipeline.label)}. The **Models** page shows what is live."
    parts = [f"### {title}\n\n" + "\n".join(f"- {line}" for line in lines) for title, lines in sections.items()]
    return "\n\n".join([lead, *parts])


def _data(pipeline: Pipeline) -> list[str]:
    schedule = pipeline.schedule
    end = "the last day whose outcomes are known" if pipeline.outcome else "the run's date"
    window = f"the {pipeline.data.window_days} days that end on {end}" if pipeline.has_days else "all rows"
    starts = f"Runs at {_code(schedule.cron)} in {_code(schedule.timezone)}" if schedule.cron else "Runs on demand"
    lag = {0: "the same day", 1: "the day before"}.get(schedule.lag_days, f"the day {schedule.lag_days} days before")
    return [
        f"Reads {_code(pipeline.data.origin)}: {window}.",
        f"{starts}, for {lag}, and waits up to {schedule.wait_hours:g} hours for its files.",
        f"Stores everything under {_code(f'{pipeline.root}/{pipeline.name}')}.",
    ]


def _features(pipeline: Pipeline) -> list[str]:
    by_type: dict[str, list[str]] = {}
    for name, feature in pipeline.features.items():
        by_type.setdefault(feature.type, []).append(name)
    return [f"{kind.capitalize()}: {_listed(names)}" for kind, names in by_type.items()]


def _release(pipeline: Pipeline) -> list[str]:
    gate = pipeline.gate
    lines = [f"{_code(metric)} must be at least {limit:g}." for metric, limit in gate.min.items()]
    lines += [f"{_code(metric)} must be at most {limit:g}." for metric, limit in gate.max.items()]
    slices = f", overall and for each value of {_listed(gate.slices)}" if gate.slices else ""
    lines.append(f"The model is compared with the live one on the same test rows{slices}.")
    if gate.approval:
        lines.append(f"A person must approve it within {gate.approval.timeout_hours:g} hours.")
    lines.append(f"A rejected model is recorded, and the run {'fails' if gate.on_reject == 'fail' else 'succeeds'}.")
    lines.append("A backfill only records its models, unless `promote` is set.")
    return lines


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _FEATURES_SHOWN} more" if len(names) > _FEATURES_SHOWN else ""
    return ", ".join(map(_code, names[:_FEATURES_SHOWN])) + more


def _code(text: str) -> str:
    """A code span, inside which Markdown shows any text as it is."""
    fence = "`" * (text.count("`") + 1)
    return f"{fence} {' '.join(text.split())} {fence}"
