"""Runs stages in order, and stores how each ended."""

import datetime as dt
import errno
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import cast

from mlcore.config import Pipeline
from mlcore.errors import MlcoreError, StorageError
from mlcore.pipeline import launchers
from mlcore.pipeline.stages.decide import may_skip
from mlcore.pipeline.stages.plan import code_of
from mlcore.pipeline.stages.publish import outcome
from mlcore.pipeline.stages.table import STAGES, STEPS, stages_before
from mlcore.records.data import last_day_of
from mlcore.records.evaluation import Evaluation
from mlcore.records.registry import Published
from mlcore.records.run import RunResult, StageRecord
from mlcore.records.training import Trained, Transformed
from mlcore.records.validation import Validated
from mlcore.registry.candidate import reason_to_rejudge, served_output
from mlcore.registry.log import Registry
from mlcore.report import write_report
from mlcore.runs.run import BaseRun, Run, standalone_run
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)
Launch = Callable[[BaseRun, str], None]
"""Takes one stage or step to its end, in some place."""


def run_here(run: BaseRun, name: str) -> None:
    with failure_recorded(run, name):
        if name in STEPS:
            STEPS[name](run)
        else:
            _execute(cast(Run, run), name)


def run_where_placed(run: BaseRun, name: str) -> None:
    if launchers.runs_elsewhere(run.config, name):
        launchers.start(run, name, on_line=lambda line: log.info("%s", line)).wait()
    else:
        run_here(run, name)


def run_stage(run: Run, name: str, launch: Launch = run_where_placed) -> None:
    """Run a stage, after those earlier ones that this run has not done."""
    for earlier in stages_before(run.config, name):
        if run.stage(earlier) is None and STAGES[earlier].is_due(run):
            launch(run, earlier)
    if (
        name == "publish"
        and _is_judged_elsewhere(run.config)
        and reason_to_rejudge(run, Registry(run.workspace).state())
    ):
        launch(run, "rejudge")
    (launch if STAGES[name].is_due(run) else run_here)(run, name)


def run_monitor(config: Pipeline, date: dt.date, run_id: str | None = None, launch: Launch = run_where_placed) -> None:
    """Apart from the night's run, which may fail before it has a plan, and must not fail because of the monitor."""
    if Registry(Workspace.of(config)).state().was_live:
        with standalone_run(f"monitor-{run_id or uuid.uuid4().hex[:12]}", config, date, code_of(config)) as run:
            launch(run, "monitor")


def run_night(run: Run) -> RunResult:
    """All that a DAG run does after its plan, but for retention."""
    try:
        if run.stage("validate") is None:
            run_stage(run, "validate")
    except MlcoreError:
        _monitor_beside(run)
        raise
    _monitor_beside(run)
    if may_skip(run.config):
        run_where_placed(run, "decide")
    if run.result() is None:
        run_stage(run, "publish")
    result = run.result()
    assert result, "publish stores a result or raises"
    return result


def _monitor_beside(run: Run) -> None:
    """A served model that cannot be scored must not keep its successor from being trained."""
    try:
        run_monitor(run.config, run.date)
    except MlcoreError as error:
        log.error("The served model could not be monitored. %s", error)


def _is_judged_elsewhere(config: Pipeline) -> bool:
    return config.placement("rejudge").launcher_settings != config.placement("publish").launcher_settings


def _execute(run: Run, name: str) -> None:
    started = time.perf_counter()
    output = STAGES[name].function(run)
    if output is None:
        return
    record = StageRecord(key=output.key, seconds=round(time.perf_counter() - started, 3), cached=output.cached)
    run.record_stage(name, record)
    log.info("%s: %s", name, "unchanged" if record.cached else f"done in {record.seconds:.1f} s")
    if name == "publish":
        _finish(run, output.value)
    # A run may wait for an approval after evaluate, and the approver wants the report.
    elif name == "evaluate" and run.config.gate.approval:
        _report(run)


def _finish(run: Run, expected: Published) -> None:
    """The result is stored last. So a run that is killed while it draws leaves its promotion for the next to report."""
    result = _result(run, expected)
    _report(run, result)
    published = outcome(run, claim=True)
    (result if published == expected else _result(run, published)).write(run.folder / "result.json")
    if published != expected:
        _report(run)


@contextmanager
def failure_recorded(run: BaseRun, stage: str) -> Iterator[None]:
    run.forget_failure()
    try:
        yield
    except Exception as cause:
        error = _as_mlcore_error(cause, stage)
        # The store may be the very thing that failed.
        with suppress(StorageError):
            run.record_failure(error, stage)
            if isinstance(run, Run):
                _report(run)
        if error is cause:
            raise
        raise error from cause


def _as_mlcore_error(cause: Exception, stage: str) -> MlcoreError:
    if isinstance(cause, MlcoreError):
        return cause
    # Beam and TensorFlow pass on only the text of the system's error.
    quotes_disk = any(os.strerror(code) in str(cause) for code in (errno.ENOSPC, errno.EDQUOT, errno.EROFS))
    refused = type(cause).__name__ in ("ResourceExhaustedError", "PermissionDeniedError")
    if isinstance(cause, OSError) or quotes_disk or refused:
        return StorageError(f"{stage} failed: {cause}. Check free space, memory and permissions, then run again.")
    log.error("%s failed unexpectedly", stage, exc_info=cause)
    return MlcoreError(f"{stage} failed: {type(cause).__name__}: {cause}")


def _report(run: Run, result: RunResult | None = None) -> None:
    """A run's outcome stands even if its report cannot be drawn."""
    try:
        write_report(run, result)
    except Exception:
        log.exception("The report could not be written")
    else:
        log.info("report: %s", run.report)


def _result(run: Run, published: Published) -> RunResult:
    validated = run.output("validate", Validated).value
    evaluation = run.workspace.outputs("evaluate", Evaluation).find(published.evaluation)
    assert evaluation, "publish names the evaluation that it read"
    days = {day for partition in validated.partitions for day in partition.days}
    transformed = run.output("transform", Transformed).value
    trained = run.output("train", Trained).value
    first, last = transformed.rule.first_day, transformed.rule.last_day
    return RunResult(
        **dict(published),
        date=run.plan.date,
        baseline=evaluation.value.baseline,
        base_model=trained.base_model,
        steps=max((each.step for each in trained.checkpoints), default=0),
        trained_through=last_day_of(served_output(run).value.trained_rows),
        partitions=sorted(day for day in days if first and last and first <= day <= last),
        left_out=[each.date for each in validated.left_out],
        rows=transformed.rows,
        metrics=evaluation.value.metrics,
        stages=run.stages(),
        report_path=run.report.url,
    )
