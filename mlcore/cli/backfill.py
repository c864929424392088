"""`mlcore backfill`."""

import logging
from contextlib import closing
from typing import Annotated

from typer import Exit, Option

from mlcore.cli.command import FirstDay, Invocation, Jobs, LastDay
from mlcore.cli.text import metrics_text, table_text
from mlcore.pipeline.commands.backfill import Night, days_between, run_backfill
from mlcore.records.run import Failure
from mlcore.registry.history import present_status
from mlcore.registry.log import Registry
from mlcore.storage.workspace import Workspace

log = logging.getLogger(__name__)


def backfill(
    cli: Invocation,
    first: FirstDay,
    last: LastDay,
    promote: Annotated[bool, Option("--promote", help="Let models that pass go live.")] = False,
    jobs: Jobs = 1,
) -> None:
    """Retrain for each day of a range. A day that fails does not stop the rest."""
    days, nights = days_between(cli.config, first, last), []
    # Closed at once after Ctrl-C, which ends the workers.
    with closing(run_backfill(cli.config, days, promote, jobs)) as ended:
        for night in ended:
            nights.append(night)
            if isinstance(night.outcome, Failure):
                log.error("%s", night.outcome.message)
            status = getattr(night.outcome, "status", "failed")
            log.info("backfill: day %d of %d, %s: %s\n", len(nights), len(days), night.day, status)
    _show_nights(cli, nights)
    raise Exit(min((each.outcome.exit_status for each in nights if isinstance(each.outcome, Failure)), default=0))


def _show_nights(cli: Invocation, nights: list[Night]) -> None:
    """Each day's status is the present one: a later day may have replaced its model."""
    state, summary, rows = Registry(Workspace.of(cli.config)).state(), [], []
    for day, outcome in ((each.day, each.outcome) for each in nights if each.outcome):
        if isinstance(outcome, Failure):
            summary.append({"date": day, "status": "failed", "reason": outcome.message})
            rows.append([day, "failed", None, outcome.message.splitlines()[0]])
            continue
        status = outcome.status if outcome.status == "skipped" else state.status(outcome.version)
        summary.append({**dict(outcome), "status": status})
        shown = status if status == "skipped" else present_status(state, outcome.version)
        rows.append([day, shown, outcome.version, metrics_text(outcome.metrics)])
    cli.show(summary, table_text(["date", "status", "version", "result"], rows))
