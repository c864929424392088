"""With `schedule.retrain: when_needed`, ends a run that need not train."""

import logging
from itertools import islice

from mlcore.config import Pipeline
from mlcore.config.events import last_labelled_day
from mlcore.monitoring.changes import changes_since
from mlcore.monitoring.history import RECENT_DAYS, History
from mlcore.monitoring.retraining import Decision, LiveModel, decide
from mlcore.pipeline.targets import IN_THE_STORE, align_targets, targets_behind
from mlcore.records.monitoring import MonitoredDay
from mlcore.records.registry import Version
from mlcore.records.run import RunResult
from mlcore.records.validation import Validated
from mlcore.registry.announcements import promotion_to_report
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.registry.targets.serving_folder import model_location
from mlcore.report import write_report
from mlcore.runs.run import Run

log = logging.getLogger(__name__)


def may_skip(config: Pipeline) -> bool:
    return config.schedule.retrain == "when_needed"


def decide_on_training(run: Run) -> None:
    """A run that is skipped has its result when this returns."""
    registry = Registry(run.workspace)
    state = registry.state()
    decision = _decision(run, state)
    log.info("decide: %s. %s", "retraining" if decision.retrain else "skipped", decision.reason)
    if decision.retrain:
        # An earlier try of this task may have skipped.
        if (earlier := run.result()) and earlier.status == "skipped":
            (run.folder / "result.json").delete()
        return
    _align_targets(run, registry, state)
    result = _skipped(run, state.versions[state.served[0]], decision.reason)
    write_report(run, result)
    result.write(run.folder / "result.json")


def _align_targets(run: Run, registry: Registry, state: State) -> None:
    """As publish would have. A server's client and password may exist only where that runs, so from any other place a
    server is called only if it is known to be behind."""
    config = run.config
    is_elsewhere = config.placement("decide") != config.placement("publish")
    needed = dict.fromkeys([*IN_THE_STORE, *targets_behind(config, registry, state)])
    align_targets(config, registry, needed if is_elsewhere else None)


def _decision(run: Run, state: State) -> Decision:
    plan, config, live = run.plan, run.config, state.live_version
    if not plan.promote or plan.skip_gate:
        return Decision(True, "A backfill, a run that may not promote and one that skips the gate always train.")
    model, changes = None, []
    days = History(run.workspace).days(last=plan.date, most=RECENT_DAYS)
    if live:
        if promotion_to_report(run, state, live.number, claim=False):
            return Decision(True, f"The run that made version {live.number} live did not end.")
        model = LiveModel(live.number, live.date, live.metrics.get(live.metric))
        changes = list(islice(changes_since(run, live), 1)) or _unscored(run, live, days)
    return decide(plan.date, model, days, config.schedule.max_age_days, config.monitor, changes)


def _unscored(run: Run, live: Version, days: list[MonitoredDay]) -> list[str]:
    """Training goes on while the monitor fails, or nothing would notice decay."""
    partitions = run.output("validate", Validated).value.partitions
    newest = last_labelled_day(run.config, run.plan.date)
    has_rows = any(newest in each.days for each in partitions if each.role == "data")
    has_served = (newest - live.date).days >= max(run.config.schedule.lag_days, 1)
    scored = any(day.date == newest and day.metrics for day in days)
    return [f"The served model has no score for {newest}."] if has_rows and has_served and not scored else []


def _skipped(run: Run, live: Version, reason: str) -> RunResult:
    validated = run.output("validate", Validated).value
    return RunResult(
        date=run.plan.date,
        status="skipped",
        reason=reason,
        version=live.number,
        went_live=False,
        baseline=None,
        base_model=None,
        trained_through=live.trained_through,
        partitions=[],
        left_out=[each.date for each in validated.left_out],
        rows={},
        metrics=live.metrics,
        evaluation="",
        stages=run.stages(),
        model_path=str(model_location(run.workspace, live)),
        report_path=run.report.url,
    )
