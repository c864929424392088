"""Judges the export again, if the live model or the input files have changed since the gate did."""

import datetime as dt
import importlib.util
import logging

from mlcore.data.sources.partitions import find_partitions
from mlcore.errors import DataError, MlcoreError
from mlcore.pipeline.stages.evaluate import judge
from mlcore.pipeline.stages.refit import why_not_servable
from mlcore.pipeline.stages.validate import validate
from mlcore.records.data import Partition
from mlcore.records.registry import Judgement
from mlcore.records.training import Refitted
from mlcore.records.validation import Validated
from mlcore.registry.candidate import JUDGEMENT, last_judgement, reason_to_rejudge
from mlcore.registry.lineage import source_of
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.runs.run import Run
from mlcore.storage.outputs import Output
from mlcore.validation.acceptances import accepted_in

log = logging.getLogger(__name__)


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
