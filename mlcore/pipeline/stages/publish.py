"""Records the version and, if it goes live, has every target serve it.

If the live model or the input files have changed since the gate judged the export, it is judged again first.
"""

import datetime as dt
import importlib.util
import logging

from mlcore.data.sources.partitions import find_partitions
from mlcore.errors import DataError, MlcoreError
from mlcore.pipeline.stages.evaluate import judge
from mlcore.pipeline.stages.refit import why_not_servable
from mlcore.pipeline.stages.validate import validate
from mlcore.pipeline.targets import align_targets
from mlcore.records.data import Partition
from mlcore.records.registry import Judgement, LogEntry, Published
from mlcore.records.training import Refitted
from mlcore.records.validation import Validated
from mlcore.registry.announcements import promotion_to_report
from mlcore.registry.candidate import (
    JUDGEMENT,
    candidate,
    current_verdict,
    last_judgement,
    reason_run_cannot_serve,
    reason_to_rejudge,
)
from mlcore.registry.lineage import source_of
from mlcore.registry.log import Registry
from mlcore.registry.promotion import entry_for
from mlcore.registry.state import State
from mlcore.registry.targets.serving_folder import model_location
from mlcore.runs.run import Run
from mlcore.storage.outputs import Output
from mlcore.validation.acceptances import accepted_in

log = logging.getLogger(__name__)


def publish(run: Run) -> Output[Published]:
    registry = Registry(run.workspace)
    connected = run.config.placement("publish").launcher_settings.takes_secrets

    def decide(state: State) -> LogEntry | None:
        # The entry is appended only if the log is still in this state, so the verdict is on the model that it replaces.
        bring_verdict_up_to_date(run, state, refresh=connected)
        version = candidate(run, state, current_verdict(run))
        return entry_for(
            state, version, reason_run_cannot_serve(run, state, version) is None, run.plan.created, run.answer()
        )

    _, appended = registry.change(decide)
    align_targets(run.config, registry)
    published = outcome(run, claim=False)
    return Output(key=str(published.version), value=published, files=run.folder, cached=appended is None)


def outcome(run: Run, *, claim: bool) -> Published:
    """What has become of a published model by now. It is read from the log, so that every try says the same.

    `claim` settles that this run, and no other, reports the promotion that it names.
    """
    state, evaluation = Registry(run.workspace).state(), current_verdict(run)
    version = candidate(run, state, evaluation)
    announced = promotion_to_report(run, state, version.number, claim=claim)
    went_live = announced == version.number
    status, recorded = state.status(version.number), state.versions[version.number]
    # The reason may have gone since the version was recorded, as when a pin is lifted.
    why_not = reason_run_cannot_serve(run, state, version) or "Not served. Run again to have it served."
    return Published(
        version=version.number,
        status=status,
        reason=recorded.reason if went_live and status == "live" else f"{version.reason.rstrip('.')}. {why_not}",
        went_live=went_live,
        announced=announced,
        evaluation=recorded.outputs["evaluate"] if went_live else evaluation.key,
        model_path=str(model_location(run.workspace, recorded)),
    )


def rejudge(run: Run) -> None:
    """As a step before publish, it spares publish the work, which may need another machine."""
    bring_verdict_up_to_date(run, Registry(run.workspace).state())


def bring_verdict_up_to_date(run: Run, state: State, *, refresh: bool = False) -> None:
    """`refresh` runs a query again, to see whether its rows have changed."""
    while reason := reason_to_rejudge(run, state, refresh=refresh):
        _judge_again(run, state, reason)


def _judge_again(run: Run, state: State, reason: str) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise MlcoreError(
            f"{reason} Judging it again needs TensorFlow, which is not installed here. The next try does it where "
            "`stages.evaluate` says. If the DAG has a rejudge task, clear that."
        )
    log.info("%s It is judged again.", reason)
    last, (partitions, missing) = last_judgement(run), find_partitions(run.config, run.plan.date, refresh=False)
    sources = list(map(source_of, partitions))
    if sources == list(map(source_of, run.plan.partitions)):
        validated = run.output("validate", Validated)
    else:
        validated = _validate_again(run, partitions, missing)
        _check_the_refit(run, validated)
    verdict, rereads = judge(run, state.live, validated), last.rereads + (sources != last.sources)
    Judgement(evaluation=verdict.key, baseline=state.live, sources=sources, rereads=rereads).write(
        run.folder / JUDGEMENT
    )


def _validate_again(run: Run, partitions: list[Partition], missing: list[dt.date]) -> Output[Validated]:
    """Under the run's own settings and code. The changed plan is not stored, because it is no run of its own."""
    accepted = accepted_in(run.workspace, partitions)
    plan = run.plan.model_copy(update={"partitions": partitions, "missing": missing, "accepted": accepted})
    try:
        return validate(Run(run.folder, plan))
    except DataError as error:
        raise DataError(f"The input files changed during the run, so nothing was published. {error}") from error


def _check_the_refit(run: Run, validated: Output[Validated]) -> None:
    """The gate judges the held-out model, which never saw what the last days held before they changed."""
    from mlcore.data.run_splits import splits_of

    refit = run.find("refit", Refitted)
    if (
        refit
        and not refit.value.fault
        and (fault := why_not_servable(run, refit.files / "model", splits_of(run, validated)))
    ):
        raise DataError(
            "The input files changed during the run, and the refitted model does not suit the new ones, so nothing "
            f"was published. {fault} Run the day again."
        )
