"""Runs stages in order, and stores how each ended."""

import datetime as dt
import errno
import logging
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mlcore.config import Pipeline
from mlcore.errors import MlcoreError, OutdatedVerdictError, StorageError
from mlcore.pipeline import launchers
from mlcore.pipeline.stages.monitor import monitor_run
from mlcore.pipeline.stages.publish import outcome
from mlcore.pipeline.stages.rejudge import on_current_verdict
from mlcore.pipeline.stages.table import STAGES, stages_before
from mlcore.records.evaluation import Evaluation
from mlcore.records.registry import Published
from mlcore.records.run import RunResult, StageRecord
from mlcore.records.training import Exported, Trained, Transformed
from mlcore.records.validation import Validated
from mlcore.registry.log import Registry
from mlcore.report import write_report
from mlcore.runs.run import Run
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)


def run_night(run: Run) -> RunResult:
    """All that a DAG run does after its plan, but for retention."""
    try:
        if run.stage("validate") is None:
            run_stage(run, "validate")
    except MlcoreError:
        _monitor_beside(run)
        raise
    _monitor_beside(run)
    if STAGES["decide"].applies(run.config):
        run_stage(run, "decide")
    if run.result() is None:
        run_stage(run, "publish")
    result = run.result()
    assert result, "publish stores a result or raises"
    return result


def run_monitor(config: Pipeline, date: dt.date) -> None:
    if Registry(Workspace.of(config)).length():
        with monitor_run(config, date, f"local-{uuid.uuid4().hex[:12]}") as run:
            run_stage(run, "monitor")


def _monitor_beside(run: Run) -> None:
    """A served model that cannot be scored must not keep its successor from being trained."""
    try:
        run_monitor(run.config, run.plan.date)
    except MlcoreError as error:
        log.error("The served model could not be monitored. %s", error)


def run_stage(run: Run, name: str, *, here: bool = False) -> None:
    """Run a stage, after those earlier ones that this run has not done.

    Each goes where its settings place it, unless `here` says that this process is already that place.
    """
    for stage in [*(stage for stage in stages_before(run.config, name) if run.stage(stage) is None), name]:
        # A process that was started for publish leaves the judging to its starter, unless that belongs here too.
        if stage == "publish" and (not here or _share_a_place(run, "publish", "rejudge")):
            on_current_verdict(lambda: _place(run, "publish", here), lambda: _place(run, "rejudge", here))
        else:
            _place(run, stage, here)


def _share_a_place(run: Run, one: str, other: str) -> bool:
    return run.config.placement(one).launcher_settings == run.config.placement(other).launcher_settings


def _place(run: Run, stage: str, here: bool) -> None:
    if launchers.runs_elsewhere(run.config, stage) and not here:
        launchers.start(run, stage, on_line=lambda line: log.info("%s", line)).wait()
    else:
        with _failure_recorded(run, stage):
            _execute(run, stage)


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
def _failure_recorded(run: Run, stage: str) -> Iterator[None]:
    run.forget_failure()
    try:
        yield
    except Exception as cause:
        error = _as_mlcore_error(cause, stage)
        # The store may be the very thing that failed.
        with suppress(StorageError):
            run.record_failure(error, stage)
            if stage != "monitor" and not isinstance(error, OutdatedVerdictError):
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
        date=run.plan.date,
        status=published.status,
        reason=published.reason,
        version=published.version,
        went_live=published.went_live,
        announced=published.announced,
        baseline=evaluation.value.baseline,
        base_model=trained.base_model,
        steps=max((each.step for each in trained.checkpoints), default=0),
        trained_through=run.output("export", Exported).value.trained_through,
        partitions=sorted(day for day in days if first and last and first <= day <= last),
        left_out=[each.date for each in validated.left_out],
        rows=transformed.rows,
        metrics=evaluation.value.metrics,
        evaluation=evaluation.key,
        stages={name: record for name in ("plan", *STAGES) if (record := run.stage(name))},
        model_path=published.model_path,
        report_path=run.report.url,
    )
